"""The rules of a copy, between folders and through an S3 server on loopback."""

import json
import threading
from dataclasses import replace

import numpy as np
import pytest

from emofeat.data_manifests import InputError
from emofeat.models import train
from emofeat.pipeline import Store, care, open_store
from emofeat.pipeline.care.dropping.people import Erasure
from emofeat.pipeline.importing import import_features
from emofeat.pipeline.store import leases
from emofeat.pipeline.store.changes import newest_contents
from emofeat.pipeline.store.versions import History
from tests.support.cared_for import SPECS, Looks, assert_whole, contents, people, run, write_wav
from tests.support.made_up_tasks import clips_of, two_bit_store
from tests.support.stores import set_dataset


def made(folder, clips=None):
    return two_bit_store(folder, clips).store.root


def test_there_and_back(elsewhere, command, tmp_path):
    home, back = made(tmp_path / "home"), tmp_path / "back"
    for pair in ((home, elsewhere), (elsewhere, back)):
        first, second = (json.loads(command("store", "copy", *pair, "--json")[1]) for _ in range(2))
        assert (first["shards"], first["datasets"]) == (2, {"made-up": {"clips": 96, "added": 96}})
        assert (second["bytes"], second["datasets"]) == (0, {"made-up": {"clips": 96}})
    assert command("store", "verify", "--store", back)[0] == 0
    assert len(care.log(back)) == 1
    one, other = (train(s, tmp_path / f"{s.name}-run", model="linear") for s in (home, back))
    assert one.metrics == other.metrics


def test_two_halves_merge_and_the_later_labels_win(elsewhere, tmp_path):
    clips = clips_of()
    care.copy(made(tmp_path / "a", clips[:50]), elsewhere)
    relabelled = [replace(clips[49], label="new"), *clips[50:]]
    report = care.copy(made(tmp_path / "b", relabelled), elsewhere)
    assert report.datasets == {"made-up": {"clips": 96, "added": 46, "relabelled": 1}}
    care.copy(elsewhere, tmp_path / "both")
    both = open_store(tmp_path / "both")
    assert (
        all(len(clip["face"]) for clip in both.values())
        and both[clips[49].id].record.label == "new"
    )


def test_other_datasets_clips_stay_at_home(tmp_path):
    store = Store(made(tmp_path / "home"))
    _, newest = newest_contents(History(store, "made-up"))
    set_dataset(store, "few", newest.members[:5], newest.features)
    care.copy(store.root, tmp_path / "away", ["few"])
    away = open_store(tmp_path / "away")
    assert len(away.store.shards(away.features["face"].key).index) == len(away) == 5


def pulled(store, folder):
    care.copy(store, folder)
    return open_store(folder)


def imported(root, folder, **values):
    folder.mkdir()
    for id, value in values.items():
        np.save(folder / f"{id}.npy", np.array(value, np.float32))
    import_features(folder, "emb", root)


def test_two_sites_with_different_people_at_one_path_are_refused(elsewhere, tmp_path):
    run(tmp_path / "a", clips := people(tmp_path), name="z")
    care.copy(tmp_path / "a", elsewhere)
    write_wav(clips[0].path, "somebody else")
    run(tmp_path / "b", clips, name="z")
    run(tmp_path / "b", clips, name="copied first")
    with pytest.raises(InputError, match=r"different content under 1 id \(annabel_0\)"):
        care.copy(tmp_path / "b", elsewhere)
    assert pulled(elsewhere, tmp_path / "c")["annabel_0"].digests == (
        open_store(tmp_path / "a")["annabel_0"].digests
    )


@pytest.mark.parametrize(
    "change", [{"end": 0.1}, {"channel": 0}, {"audio_track": 0}, {"face": "left"}, {"text": "No."}]
)
def test_a_refused_copy_writes_nothing_for_any_dataset(change, tmp_path):
    run(tmp_path / "a", clips := people(tmp_path), name="z")
    run(tmp_path / "b", [replace(clips[0], **change)], name="z")
    run(tmp_path / "b", people(tmp_path, ["cleo"]), name="copied first")
    before = contents(tmp_path / "a")
    with pytest.raises(InputError, match="different content"):
        care.copy(tmp_path / "b", tmp_path / "a")
    assert contents(tmp_path / "a") == before


def test_labels_are_taken_and_reported_but_never_erased(command, tmp_path):
    one, other = people(tmp_path, each=1)
    run(tmp_path / "a", [replace(c, label="sad", extra={"age": "30"}) for c in (one, other)])
    run(tmp_path / "b", [replace(one, label="happy", speaker=None, extra={"site": "b"}), other])
    assert "labels: annabel_0." in command("store", "copy", tmp_path / "b", tmp_path / "a")[1]
    assert [clip.record for clip in open_store(tmp_path / "a").values()] == [
        replace(one, label="happy", extra={"age": "30", "site": "b"}),
        replace(other, label="sad", extra={"age": "30"}),
    ]
    assert care.log(tmp_path / "a")[-1].changes == {"relabelled": 1}


def test_other_settings_are_refused(tmp_path):
    run(tmp_path / "a", clips := people(tmp_path))
    run(tmp_path / "b", clips, SPECS | {"looks": Looks(setting=1)})
    before = contents(tmp_path / "a")
    with pytest.raises(InputError, match=r"the source changes looks\.setting from 0 to 1"):
        care.copy(tmp_path / "b", tmp_path / "a")
    assert contents(tmp_path / "a") == before


def test_an_older_version_never_replaces_a_newer_one(tmp_path, monkeypatch):
    old, new = tmp_path / "old", tmp_path / "new"
    run(old, clips := people(tmp_path))
    monkeypatch.setattr(Looks, "version", Looks.version + 1)
    run(new, clips[:4])
    keys = [open_store(store).features["looks"].key for store in (new, old)]
    assert not care.copy(old, new).updated
    assert len(Store(new).shards(keys[1]).index) == 2
    assert care.copy(old, new).shards == 0
    assert care.copy(new, old).updated == ["talks/looks"]
    for store in (old, new):
        assert_whole(dataset := open_store(store))
        used = [clip.locate("looks")[0].key for clip in dataset.values()]
        assert used == [keys[0]] * 4 + [keys[1]] * 2


def test_imports_merge_clip_by_clip(elsewhere, tmp_path):
    clips = people(tmp_path)
    for name, values in {"a": {"annabel_0": [1, 2]}, "b": {"bertram_0": [3, 4]}}.items():
        run(tmp_path / name, clips)
        imported(tmp_path / name, tmp_path / f"{name}-npy", annabel_1=[5, 6], **values)
        report = care.copy(tmp_path / name, elsewhere)
    assert report.updated == ["talks/emb"]
    assert not care.copy(tmp_path / "b", elsewhere).updated
    both = pulled(elsewhere, tmp_path / "a")
    found = [both[id]["emb"].values.tolist() for id in ("annabel_0", "bertram_0", "annabel_1")]
    assert found == [[[1, 2]], [[3, 4]], [[5, 6]]]
    assert not care.verify(tmp_path / "a").faults


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"annabel_0": [1, 3]}, r"differ for 1 clip \(annabel_0\).*drop --feature emb"),
        ({"bertram_0": [1, 2, 3]}, "columns, width or modality"),
    ],
)
def test_imports_that_disagree_are_refused(values, message, tmp_path):
    for name, given in {"a": {"annabel_0": [1, 2]}, "b": values}.items():
        run(tmp_path / name, people(tmp_path))
        imported(tmp_path / name, tmp_path / f"{name}-npy", **given)
    with pytest.raises(InputError, match=message):
        care.copy(tmp_path / "b", tmp_path / "a")
    care.drop(tmp_path / "a", features=["emb"], yes=True)
    assert care.log(tmp_path / "a")[-1].command == "drop --feature emb"
    [(id, expected)] = values.items()
    assert pulled(tmp_path / "b", tmp_path / "a")[id]["emb"].values.tolist() == [expected]


def mentions(root, word):
    return [path for path, data in contents(root).items() if word.encode() in data]


def test_a_row_that_left_the_manifest_is_not_sent(tmp_path):
    run(tmp_path / "a", clips := people(tmp_path), unit=6)
    transcript = open_store(tmp_path / "a")["annabel_0"]["words"].values[0]
    run(tmp_path / "a", clips[1:])
    assert_whole(pulled(tmp_path / "a", tmp_path / "b"), [clip.id for clip in clips[1:]])
    for word in ("annabel_0", transcript):
        assert mentions(tmp_path / "a", word) and not mentions(tmp_path / "b", word)


def test_a_copy_that_starts_during_a_drop_reads_the_dataset_afterwards(tmp_path, monkeypatch):
    run(tmp_path / "a", people(tmp_path))
    copying = threading.Thread(target=care.copy, args=(tmp_path / "a", tmp_path / "b"))
    waiting, wait, erase = threading.Event(), leases._wait_for_claims, Erasure.run

    def erase_once_the_copy_waits(*arguments):
        monkeypatch.setattr(leases, "_wait_for_claims", lambda store: (waiting.set(), wait(store)))
        copying.start()
        assert waiting.wait(30)
        erase(*arguments)

    monkeypatch.setattr(Erasure, "run", erase_once_the_copy_waits)
    care.drop(tmp_path / "a", speakers=["annabel"], yes=True)
    copying.join()
    assert len(open_store(tmp_path / "b")) == 3 and not mentions(tmp_path / "b", "annabel")


def test_a_pull_does_not_undo_a_drop(elsewhere, command, tmp_path):
    run(home := tmp_path / "home", people(tmp_path))
    care.copy(home, elsewhere)
    care.drop(home, speakers=["annabel"], yes=True)
    assert "Left out 3 clips" in command("store", "copy", elsewhere, home)[1]
    assert not mentions(home, "annabel")
    report = care.copy(home, elsewhere)
    assert report.still_held == {"talks": ["annabel_0", "annabel_1", "annabel_2"]}
    assert len(pulled(elsewhere, tmp_path / "new")) == 3


def test_an_erasure_is_copied_from_a_store_that_it_has_emptied(elsewhere, tmp_path):
    run(home := tmp_path / "home", people(tmp_path, ["annabel"], each=1))
    care.copy(home, elsewhere)
    care.drop(elsewhere, speakers=["annabel"], yes=True)
    assert care.copy(home, elsewhere).datasets == {"talks": {"clips": 0}}
    assert care.copy(elsewhere, home).still_held == {"talks": ["annabel_0"]}


def test_extract_stores_an_erased_clip_again_and_copies_still_leave_it_out(tmp_path):
    run(home := tmp_path / "home", clips := people(tmp_path))
    care.drop(home, speakers=["annabel"], yes=True)
    run(home, clips)
    [(file, count)] = care.copy(home, tmp_path / "away").left_out.items()
    assert (len(open_store(home)), len(open_store(tmp_path / "away")), count) == (6, 3, 3)
    for store in (home, tmp_path / "away"):
        (store / "erased" / file).unlink()
    assert_whole(pulled(home, tmp_path / "away"), [clip.id for clip in (*clips[3:], *clips[:3])])


def test_a_damaged_erasure_stops_a_copy(tmp_path):
    run(home := tmp_path / "home", people(tmp_path))
    care.drop(home, speakers=["annabel"], yes=True)
    next(home.glob("erased/*")).write_text("[]")
    with pytest.raises(InputError, match="could bring erased clips back"):
        care.copy(home, tmp_path / "away")
