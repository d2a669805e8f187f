import json
import shutil
from dataclasses import replace
from itertools import count
from random import Random

import pytest

from emofeat.data_manifests import Clip, InputError
from emofeat.flows import extract_here
from emofeat.pipeline import Store, StoredDataset, digests, open_store
from emofeat.pipeline.care import drop, list_store, log, restore, verify
from tests.support.cared_for import (
    SPECS,
    Looks,
    assert_whole,
    contents,
    damage,
    killed_at,
    people,
    rows_for,
    run,
    shards_of,
    write_wav,
)

BERTRAM = ["bertram_0", "bertram_1", "bertram_2"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", -1)
    return tmp_path / "store"


def traces(root, name="talks", prefix="annabel"):
    """The bytes of everything that the dataset now has of some clips."""
    found, dataset = {prefix.encode()}, open_store(root, name)
    for clip in (clip for id, clip in dataset.items() if id.startswith(prefix)):
        found.add(clip.digests.video.encode())
        for feature_name, feature in dataset.features.items():
            key = clip.locate(feature_name)[1]
            found.add(key.encode())
            for values in (rows_for(kept, key).values for kept in (feature.key, *feature.kept)):
                found.add(values[0].encode() if values.dtype.kind == "U" else values.tobytes())
    return found


def left(root, needles):
    files = contents(root).items()
    return {n for n in needles for path, data in files if n in data or n in path.name.encode()}


def long_history(tmp_path, root):
    """Annabel under old settings, cuts and versions, in a pin, and in a second dataset."""
    clips, needles = people(tmp_path), set()
    run(root, clips, unit=6)
    needles |= traces(root)
    open_store(root).pin(tmp_path / "run")
    clips[0] = replace(clips[0], start=0.1, text="annabel, corrected")
    write_wav(clips[1].path, "recorded again")
    run(root, clips, SPECS | {"looks": Looks(setting=1)}, unit=6)
    needles |= traces(root)
    clips[0] = replace(clips[0], start=0.05)
    run(root, [*clips, Clip("annabel_lost", str(tmp_path / "annabel.wav"), speaker="annabel")])
    run(root, [Clip(f"anon{n}", clips[n].path) for n in (2, 3)], {"looks": Looks()}, "anonymous")
    return needles | traces(root) | {b"anon2"}


@pytest.mark.parametrize("keep_untraced", [False, True])
def test_no_byte_of_a_speaker_stays(tmp_path, root, keep_untraced):
    needles = long_history(tmp_path, root)
    assert left(root, needles) == needles
    damage(open_store(root, "talks"), "annabel_2", "looks")
    verify(root)
    (root / ".killed.tmp").write_text("annabel")
    before = contents(root)
    shown = drop(root, speakers=["annabel"], keep_untraced=keep_untraced)
    assert contents(root) == before
    report = drop(root, speakers=["annabel"], keep_untraced=keep_untraced, yes=True)
    assert replace(shown, deleted=True) == report and not report.untraced
    assert not left(root, needles)
    assert report.clips["anonymous"] == ["anon2"] and report.runs == [str(tmp_path / "run")]
    assert_whole(open_store(root, "talks"), BERTRAM)
    assert_whole(open_store(root, "anonymous"), ["anon3"])
    pin = json.loads(next(root.glob("pins/*.json")).read_text())
    assert_whole(StoredDataset.from_snapshot(Store(root), pin), BERTRAM)
    assert not verify(root).faults
    assert not run(root, people(tmp_path)[3:], SPECS | {"looks": Looks(setting=1)})


def test_a_real_extraction_with_a_failed_clip(tmp_path, root):
    clips = people(tmp_path, each=2)
    (tmp_path / "annabel_1.wav").write_bytes(b"not a recording")
    assert len(extract_here(clips, root, features=["mfcc"], workers=1).failed) == 1
    before = {id: clip["mfcc"].values.tobytes() for id, clip in open_store(root).items()}
    assert b"annabel_1" in next(root.glob("runs/*.json")).read_bytes()
    drop(root, speakers=["annabel"], yes=True)
    assert not left(root, {b"annabel", before.pop("annabel_0")[:64]})
    assert {id: clip["mfcc"].values.tobytes() for id, clip in open_store(root).items()} == before


def test_a_speaker_who_already_left_the_manifest(tmp_path, root):
    run(root, clips := people(tmp_path))
    needles = traces(root)
    run(root, clips[3:])
    drop(root, speakers=["annabel"], yes=True)
    assert not left(root, needles)
    assert_whole(open_store(root), BERTRAM)


def test_values_of_an_interrupted_run_go_unless_spared(tmp_path, root):
    run(root, clips := people(tmp_path))
    with pytest.raises(ZeroDivisionError):
        run(root, [replace(clips[0], end=0.1)], before_publishing=lambda: 1 / 0)
    assert drop(root, clips=["annabel_0"], keep_untraced=True).untraced == 0
    assert drop(root, clips=["annabel_0"], yes=True).untraced == 2
    assert [feature.clips for feature in list_store(root).features] == [5, 5, 5]


def test_unreadable_shards_and_specs_hide_nothing(tmp_path, root):
    run(root, clips := people(tmp_path), unit=6)
    needles, [shard] = traces(root), shards_of(root, "looks")
    run(root, clips, SPECS | {"looks": Looks(setting=1)})
    shard.write_bytes(b"\0" + shard.read_bytes()[1:])
    (shard.parent / "spec.json").unlink()
    drop(root, speakers=["annabel"], yes=True)
    assert not left(root, needles) and not run(root, clips[3:])


def test_others_keep_what_they_share(tmp_path, root):
    write_wav(path := str(tmp_path / "dialogue.wav"))
    spans = {"a": (0, 2, "annabel"), "b": (1.5, 3, "bertram"), "c": (3, 4, "bertram")}
    turns = [Clip(i, path, None, a, b, speaker=s, text="Yes.") for i, (a, b, s) in spans.items()]
    run(root, turns)
    assert drop(root, speakers=["annabel"], yes=True).overlapping == {"talks": ["b"]}
    assert_whole(open_store(root), "bc")


def test_a_corrected_speaker_is_not_dropped_by_the_old_name(tmp_path, root):
    run(root, clips := people(tmp_path))
    open_store(root).pin(tmp_path)
    run(root, [replace(clips[0], speaker="bertram"), *clips[1:]])
    drop(root, speakers=["annabel"], yes=True)
    assert_whole(open_store(root), ["annabel_0", *BERTRAM])


def test_mistakes_drop_nothing(tmp_path, root):
    run(root, people(tmp_path))
    run(root, [replace(c, speaker="annabel") for c in people(tmp_path, ["x"])], name="other")
    before = contents(root)
    for asked, message in [
        ({"speakers": ["bertram", "anabel"]}, "Did you mean 'annabel'"),
        ({"speakers": ["annabel"]}, "no recording in common"),
        ({"clips": ["x_0"], "dataset": "talks"}, "no clip 'x_0'"),
        ({"clips": ["x_0"], "dataset": "talk"}, "no dataset 'talk'"),
        ({"features": ["look"], "dataset": "talks"}, "Did you mean 'looks'"),
        ({"features": ["looks"]}, "several datasets"),
        ({"dataset": "talks"}, "Say what to drop"),
        ({"dataset": "..", "whole_dataset": True}, "no dataset"),
    ]:
        with pytest.raises(InputError, match=message):
            drop(root, **asked, yes=True)
    assert contents(root) == before
    assert drop(root, speakers=["annabel"], dataset="other", yes=True).datasets == ["other"]
    assert len(open_store(root)) == 6


def test_nothing_brings_them_back(tmp_path, root):
    run(root, clips := people(tmp_path))
    trainer, needles = open_store(root), traces(root)
    with pytest.raises(InputError, match="is running"):
        run(root, clips, before_publishing=lambda: drop(root, speakers=["annabel"], yes=True))
    drop(root, speakers=["annabel"], yes=True)
    trainer.pin(tmp_path / "run")
    assert not left(root, needles)


def test_a_feature_or_a_dataset_goes_but_for_what_others_use(tmp_path, root):
    run(root, clips := people(tmp_path))
    run(root, clips[3:], name="some")
    needles = traces(root)
    report = drop(root, features=["words"], dataset="talks", yes=True)
    assert list(report.values.values()) == [3] and list(open_store(root, "talks").features) == [
        "looks"
    ]
    drop(root, dataset="talks", whole_dataset=True, yes=True)
    assert not left(root, needles) and not (root / "datasets" / "talks").exists()
    assert_whole(open_store(root), BERTRAM)
    assert not verify(root).faults


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_drop_is_finished_by_the_next(tmp_path, root):
    needles = long_history(tmp_path, root)
    for step in count():
        copy = shutil.copytree(root, tmp_path / str(step))
        died = killed_at(step, lambda copy=copy: drop(copy, speakers=["annabel"], yes=True))
        if left(copy, needles):
            drop(copy, speakers=["annabel"], yes=True)
        assert not left(copy, needles)
        assert_whole(open_store(copy, "talks"), BERTRAM)
        if not died:
            break
    assert step > 20


def test_a_speaker_is_one_corpuss(tmp_path, root):
    clips = [replace(c, speaker="03", extra={"corpus": c.speaker[0]}) for c in people(tmp_path)]
    run(root, clips)
    with pytest.raises(InputError, match="Name one of: a/03, b/03"):
        drop(root, speakers=["03"], yes=True)
    assert list_store(root).datasets[0].speakers == 2
    drop(root, speakers=["a/03"], yes=True)
    assert_whole(open_store(root), BERTRAM)


def test_no_version_brings_back_a_person_or_a_feature(tmp_path, root):
    needles = long_history(tmp_path, root)
    drop(root, speakers=["annabel"], yes=True)
    drop(root, features=["words"], dataset="talks", yes=True)
    for entry in log(root, "talks"):
        restore(root, entry.version, "talks")
        assert_whole(open_store(root, "talks"), BERTRAM)
        assert list(open_store(root, "talks").features) == ["looks"]
    assert not left(root, needles)


@pytest.mark.parametrize(("one", "other"), [("Ann", "ann"), ("07", "7")])
def test_every_spelling_of_a_speaker_is_erased(tmp_path, root, one, other):
    clips = people(tmp_path)
    spelled = [
        replace(c, speaker=name) for c, name in zip(clips, (one, other, other), strict=False)
    ]
    run(root, [*spelled, *clips[3:]])
    needles = traces(root)
    run(root, [*spelled[:2], *clips[3:]])
    drop(root, speakers=[one], yes=True)
    assert (log(root)[-1].command, log(root)[-1].changes) == ("drop", {"erased": 3})
    for entry in log(root):
        restore(root, entry.version)
        assert_whole(root, BERTRAM)
    assert not left(root, needles)


def test_overlaps_are_found_among_many_segments(tmp_path, root):
    write_wav(path := str(tmp_path / "dialogue.wav"))
    random = Random(0)
    spans = sorted({(a := random.randrange(300), a + random.randint(1, 9)) for _ in range(60)})
    turns = [Clip(f"{a}-{b}", path, None, a, b, speaker=random.choice("ab")) for a, b in spans]
    run(root, turns, unit=60)
    theirs, others = ([turn for turn in turns if turn.speaker == name] for name in "ab")
    expected = [o.id for o in others if any(t.start < o.end and o.start < t.end for t in theirs)]
    assert 0 < len(expected) < len(others)
    assert drop(root, speakers=["a"]).overlapping == {"talks": expected}
