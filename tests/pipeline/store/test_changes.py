"""Ordinary series of commands that must not cost a dataset anything."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from emofeat.data_manifests import Clip, InputError, write_manifest
from emofeat.flows import forecast
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.pipeline import open_store
from emofeat.pipeline.care import collect_garbage, export, list_store, log, restore, verify
from emofeat.pipeline.importing import import_features
from emofeat.pipeline.running.units import UnitReport
from tests.support.cared_for import (
    SPECS,
    Looks,
    Tracks,
    assert_whole,
    compute,
    contents,
    extract,
    killed_at,
    shards_of,
    write_wav,
)

OTHER = {"looks": Looks(setting=1)}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_wav(path, str(path))
    return list(names)


def held(dataset=None):
    """Each id's file, once all values have been checked and `gc` has had its chance."""
    collect_garbage("store", yes=True, keep_days=0)
    assert_whole(opened := open_store("store", dataset))
    return {id: str(Path(clip.record.path).relative_to(Path.cwd())) for id, clip in opened.items()}


def at_once(*runs):
    """All are planned before any publishes."""
    barrier = threading.Barrier(len(runs))

    def run(sources):
        def together(plan, request):
            barrier.wait(10)
            return compute(plan)

        return run_extraction(Request(sources, "store", device="cpu"), together, dict(SPECS))

    with ThreadPoolExecutor(len(runs)) as pool:
        return [future.exception() for future in [pool.submit(run, sources) for sources in runs]]


def test_four_commands_each_add_a_file_at_once():
    record(*(f"rec/{n}.wav" for n in range(5)))
    extract("rec", "store")
    assert at_once(*(record(f"rec/new{n}.wav") for n in range(4))) == [None] * 4
    assert len(held()) == 9


def test_a_subfolder_that_is_empty_for_one_run():
    record("rec/a/1.wav", "rec/b/2.wav", "rec/b/3.wav")
    extract("rec", "store")
    Path("rec/b").rename("unmounted")
    Path("rec/b").mkdir()
    report = extract("rec", "store")
    assert (report.missing, report.removed, len(held())) == (["2", "3"], [], 3)
    assert forecast("rec", "store", features=["mfcc"], prune=True).removed == ["2", "3"]
    assert extract("rec", "store", prune=True).removed == ["2", "3"]
    collect_garbage("store", yes=True)
    restore("store", 1)
    assert len(held()) == 3


def test_one_more_file_with_other_settings_is_refused_before_any_work():
    record("rec/1.wav", "rec/2.wav")
    extract("rec", "store", OTHER)
    before = shards_of(Path("store"), "*")
    with pytest.raises(InputError, match=r"'looks' with other settings.*2 clips.*Leave out"):
        extract(record("rec/3.wav"), "store")
    assert shards_of(Path("store"), "*") == before
    extract("rec", "store")
    assert open_store("store").features["looks"].recipe["setting"] == 0 and len(held()) == 3


def test_a_new_setting_while_the_media_are_unmounted():
    write_manifest(
        [Clip(n, p) for n, p in zip("ab", record("m/a.wav", "m/b.wav"), strict=True)], "c.csv"
    )
    extract("c.csv", "store")
    shutil.rmtree("m")
    with pytest.raises(InputError, match="does not reach"):
        extract("c.csv", "store", OTHER)
    assert len(extract("c.csv", "store").failed) == len(held()) == 2


def test_a_new_setting_that_fails_for_a_clip_leaves_the_name_where_it_was():
    record("rec/1.wav", "rec/2.wav")
    extract("rec", "store")

    def failing(plan, request):
        compute(replace(plan, jobs=[job for job in plan.jobs if job.clip.id == "1"]))
        return UnitReport({"2": "damaged"})

    assert run_extraction(Request("rec", "store"), failing, dict(OTHER)).stranded == {
        "looks": ["2"]
    }
    assert open_store("store").features["looks"].recipe["setting"] == 0 and len(held()) == 2


def test_other_months_are_added():
    record(*(f"rec/{month}/{month}.wav" for month in ("jan", "feb", "mar", "apr")))
    extract(["rec/jan", "rec/feb"], "store")
    assert extract(["rec/mar", "rec/apr"], "store", prune=True).missing == []
    assert list(held()) == ["jan", "feb", "mar", "apr"]


def test_a_namesake_that_shares_one_file_is_refused():
    record("A/clips/1.wav", "A/clips/2.wav", "B/clips/3.wav")
    shutil.copy("A/clips/1.wav", "B/clips")
    extract("A/clips", "store")
    with pytest.raises(InputError, match="holds other recordings"):
        extract("B/clips", "store")
    extract("B/clips", "store", dataset="clips")
    assert held() == {"1": "B/clips/1.wav", "2": "A/clips/2.wav", "3": "B/clips/3.wav"}


def test_of_two_namesakes_at_once_one_is_refused():
    record("A/clips/1.wav", "B/clips/2.wav")
    (error,) = filter(None, at_once("A/clips", "B/clips"))
    assert "holds other recordings" in str(error) and len(held()) == 1


def test_loose_files_of_one_name_are_two_clips():
    for path in record("mon/take0.wav", "tue/take0.wav") * 2:
        extract(path, "store", dataset="takes")
    assert held() == {"take0": "mon/take0.wav", "tue/take0": "tue/take0.wav"}


@pytest.mark.parametrize("manifest", ["good/clips.csv", "bad/clips.csv"])
def test_a_manifest_whose_paths_are_all_wrong(manifest):
    write_manifest([Clip("a", *record("good/a.wav"))], "good/clips.csv")
    extract("good/clips.csv", "store")
    write_manifest([Clip("b", "nowhere/b.wav")], manifest)
    with pytest.raises(InputError, match=r"other recordings|Correct its paths"):
        extract(manifest, "store")
    assert held() == {"a": "good/a.wav"}


def test_an_id_stays_with_its_recording_and_its_imports():
    record("rec/happy/t0.wav")
    extract("rec", "store")
    Path("units.csv").write_text("id,AU1\nt0,7\n")
    import_features("units.csv", "units", "store")
    record("rec/sad/t0.wav")
    extract("rec", "store")
    Path("rec/happy/t0.wav").rename("rec/happy/renamed.wav")
    record("rec/happy/t0.wav")
    write_wav("rec/happy/t0.wav", "another recording")
    extract("rec", "store")
    dataset = open_store("store")
    assert {id: Path(clip.record.path).name for id, clip in dataset.items()} == {
        "t0": "renamed.wav",
        "happy/t0": "t0.wav",
        "sad/t0": "t0.wav",
    }
    assert dataset["t0"]["units"].values.tolist() == [[7]]


def test_a_pruned_id_goes_to_no_other_recording():
    record("rec/a/t0.wav", "rec/other.wav")
    extract("rec", "store")
    Path("rec/a/t0.wav").rename("away.wav")
    extract("rec", "store", prune=True)
    held()
    record("rec/b/t0.wav")
    extract("rec", "store")
    Path("away.wav").rename("rec/back.wav")
    extract("rec", "store")
    assert held() == {"b/t0": "rec/b/t0.wav", "t0": "rec/back.wav", "other": "rec/other.wav"}


def test_another_manifest_cannot_take_an_id():
    for name in "ab":
        write_manifest([Clip("001", *record(f"{name}.wav"))], f"{name}.csv")
    extract("a.csv", "store", dataset="both")
    with pytest.raises(InputError, match="'001' belongs to the recording"):
        extract("b.csv", "store", dataset="both")


def test_rows_leave_with_their_manifest_also_once_it_has_moved():
    clips = [
        Clip(Path(p).stem, p) for p in record("old/a.wav", "old/b.wav", "old/c.wav", "old/d.wav")
    ]
    write_manifest(clips, "old/clips.csv")
    extract("old/clips.csv", "store")
    extract(record("loose.wav"), "store", dataset="clips")
    write_manifest(clips[:3], "old/clips.csv")
    Path("old").rename("new")
    report = extract("new/clips.csv", "store")
    assert (report.removed, report.computed) == (["d"], 0)
    assert list(held().values()) == ["new/a.wav", "new/b.wav", "new/c.wav", "loose.wav"]


def test_an_import_of_some_clips_takes_nothing_from_the_others():
    extract(record("rec/a.wav", "rec/b.wav"), "store")
    for text in ("id,x\na,1\nb,2\n", "id,x\nb,3\n"):
        Path("t.csv").write_text(text)
        import_features("t.csv", "x", "store")
    assert [clip["x"].values.item() for clip in open_store("store").values()] == [1, 3]
    Path("t.csv").write_text("id,y\nb,3\n")
    with pytest.raises(InputError, match="1 clip that would lose it"):
        import_features("t.csv", "x", "store")


def test_an_upgrade_recomputes_what_it_can_reach_and_keeps_the_rest(monkeypatch):
    extract(record("rec/a.wav", "rec/b.wav"), "store")
    Path("rec/b.wav").rename("away.wav")
    monkeypatch.setattr(Tracks, "version", 2)
    assert extract(record("rec/c.wav"), "store").computed == 2
    assert len(held()) == 3 and list_store("store").datasets[0].outdated == {"looks": 1}
    assert export("store", "all.h5").not_extracted == verify("store").never_extracted == {}
    Path("away.wav").rename("rec/b.wav")
    assert extract("rec/c.wav", "store").computed == 1
    assert len(held()) == 3 and list_store("store").datasets[0].outdated == {}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_while_publishing_leaves_the_old_version_or_the_new():
    record("rec/a.wav")
    extract("rec", "base", {"looks": Looks(), "more": Looks(setting=2)})
    record("rec/b.wav")
    for step in count():
        shutil.rmtree("store", ignore_errors=True)
        shutil.copytree("base", "store")
        new = {"looks": Looks(setting=1), "more": Looks(setting=3)}
        died = killed_at(step, lambda new=new: extract("rec", "store", new))
        settings = [feature.recipe["setting"] for feature in open_store("store").features.values()]
        assert (len(held()), settings) in ((1, [0, 2]), (2, [1, 3]))
        if not died:
            break


def test_a_damaged_version_is_noticed_and_an_earlier_one_restored():
    extract(record("rec/a.wav"), "store")
    extract(record("rec/b.wav"), "store")
    path = Path("store/datasets/rec/versions/00000002/version.json")
    path.write_text(path.read_text().replace("looks", "books"))
    with pytest.raises(InputError, match="checksum does not match"):
        open_store("store")
    assert [entry.command for entry in log("store")][1] == "damaged" and verify("store").faults
    restore("store", 1)
    path.unlink()
    assert list(held()) == ["a"]


def test_nightly_runs_keep_few_shards_and_share_their_tables(monkeypatch):
    monkeypatch.setattr("emofeat.pipeline.store.clip_tables.ROWS_IN_A_PART", 4)
    for night in range(30):
        extract(record(f"rec/{night}.wav"), "store")
    assert len(shards_of(Path("store"), "looks")) <= 9
    rows = sum(data.count(b".wav") for data in contents(Path("store/datasets")).values())
    assert rows < 30 * 6 and len(held()) == 30
