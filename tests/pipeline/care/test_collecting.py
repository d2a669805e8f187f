import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from emofeat.data_manifests import InputError
from emofeat.pipeline import Store, StoredDataset, digests, open_store
from emofeat.pipeline.care import collecting, compacting, list_store, verify
from emofeat.pipeline.store import leases
from tests.support.cared_for import Looks, assert_whole, contents, killed_at, people, run, shards_of

collect_garbage = partial(collecting.collect_garbage, keep_days=0)
NEW = {"looks": Looks(setting=1)}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def clips(tmp_path, root, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", -1)
    run(root, made := people(tmp_path))
    return made


def stored(root):
    return sorted((f.key.partition("-")[0], f.clips, f.shards) for f in list_store(root).features)


def test_it_shows_then_deletes_just_what_it_showed(root, clips):
    run(root, clips[1:], NEW)
    before, reader = contents(root), open_store(root)
    assert_whole(reader)
    shown = collect_garbage(root)
    assert contents(root) == before and (shown.memo_entries, len(shown.files["version"])) == (1, 1)
    done = collect_garbage(root, yes=True)
    assert done.features == shown.features and done.bytes == shown.bytes > 0
    assert stored(root) == [("looks", 5, 1), ("tracks", 5, 1), ("words", 5, 1)]
    assert all(f.provenance == [{"device": "cpu"}] for f in list_store(root).features)
    assert_whole(reader)
    assert not verify(root).faults and not run(root, clips[1:], NEW)
    assert not collect_garbage(root, yes=True).features


def test_joined_shards_stay_under_the_limit(root, clips, monkeypatch):
    monkeypatch.setattr(compacting, "SHARD_CLIPS", 4)
    monkeypatch.setattr(compacting, "SMALL", 0.6)
    collect_garbage(root, yes=True)
    assert stored(root) == [("looks", 6, 2), ("tracks", 6, 2), ("words", 6, 2)]
    assert_whole(root)


def test_a_pin_holds_until_the_user_lets_go(root, clips, tmp_path):
    pin = open_store(root).pin(tmp_path / "moved-run")
    snapshot = json.loads(pin.read_text())
    run(root, clips[3:], NEW)
    assert len(collect_garbage(root, yes=True).orphaned_pins) == 1
    (tmp_path / "moved-run").mkdir()
    collect_garbage(root, yes=True, release_pins=True)
    assert_whole(StoredDataset.from_snapshot(Store(root), snapshot), [c.id for c in clips])
    (tmp_path / "moved-run").rmdir()
    collect_garbage(root, yes=True, release_pins=True)
    assert stored(root) == [("looks", 3, 1), ("tracks", 3, 1), ("words", 3, 1)]


@pytest.mark.parametrize("file", ["pins/a.json", "datasets/talks/versions/00000001/version.json"])
def test_nothing_is_deleted_while_a_record_is_unreadable(root, clips, file):
    (root / "pins").mkdir()
    (root / file).write_text("{")
    before = contents(root)
    with pytest.raises(InputError, match="damaged"):
        collect_garbage(root, yes=True)
    assert contents(root) == before


def test_only_stale_leftovers_of_the_store_itself_go(root, clips):
    folder = shards_of(root, "looks")[0].parent
    old, fresh, mine = folder / ".old.tmp", folder / ".fresh.tmp", root / "mine" / ".a.tmp"
    dead, far = root / "leases" / "dead.json", root / "leases" / "far.json"
    mine.parent.mkdir()
    for path in (old, fresh, mine, dead, far):
        path.write_text(json.dumps({"keys": [], "machine": "another", "pid": 1}))
    for path in (old, mine, dead):
        os.utime(path, (0, 0))
    collect_garbage(root, yes=True)
    assert [p.exists() for p in (old, dead, fresh, mine, far)] == [False, False, True, True, True]


def test_the_memo_forgets_deleted_files_but_not_unmounted_ones(root, clips, tmp_path):
    (tmp_path / "disk").mkdir()
    run(root, clips + people(tmp_path / "disk", ["carl"]))
    shutil.rmtree(tmp_path / "disk")
    Path(clips[0].path).unlink()
    assert collect_garbage(root, yes=True).memo_entries == 1
    assert len(json.loads((root / "digests.json").read_text())) == 8


def test_unpublished_work_of_a_running_extraction_stays(root, clips, tmp_path):
    reports = []
    more = clips + people(tmp_path, ["carl"])
    run(root, more, before_publishing=lambda: reports.append(collect_garbage(root, yes=True)))
    assert len(reports[0].in_use) == 3
    assert_whole(open_store(root), [clip.id for clip in more])


def test_an_extraction_that_starts_as_gc_deletes_waits_and_recomputes(root, clips, monkeypatch):
    run(root, clips, NEW)
    remove, started = compacting.remove_shard, []
    with ThreadPoolExecutor() as pool:

        def removing(*arguments):
            if not started:  # gc has judged the old setting unused, and now it is wanted again
                started.append(pool.submit(run, root, clips))
                while not leases.running(Store(root)):
                    time.sleep(0.005)
                time.sleep(0.2)
                assert not started[0].done()
            remove(*arguments)

        monkeypatch.setattr(compacting, "remove_shard", removing)
        collect_garbage(root, yes=True)
        assert started[0].result() == {(clip.id, "looks") for clip in clips}
    assert_whole(root)


def test_a_run_that_ends_while_gc_looks_is_seen(root, clips, monkeypatch):
    planned, go, look = threading.Event(), threading.Event(), collecting.find_references
    with ThreadPoolExecutor() as pool:
        ran = pool.submit(
            run, root, clips, NEW, before_publishing=lambda: planned.set() or go.wait()
        )
        planned.wait()
        monkeypatch.setattr(
            collecting,
            "find_references",
            lambda s, **how: (look(s, **how), go.set(), ran.result())[0],
        )
        collect_garbage(root, yes=True)
    assert_whole(root)


def test_a_gc_that_slept_past_its_claim_deletes_no_shard(root, clips, monkeypatch):
    run(root, clips, NEW)
    look, now = collecting.find_references, time.time

    def sleepy(store, **how):
        monkeypatch.setattr(time, "time", lambda: now() + leases.EXPIRY_SECONDS)
        return look(store, **how)

    monkeypatch.setattr(collecting, "find_references", sleepy)
    before = shards_of(root, "*")
    with pytest.raises(InputError, match="stood still"):
        collect_garbage(root, yes=True)
    assert set(before) <= set(shards_of(root, "*"))


def test_two_collectors_a_writer_a_verifier_and_a_reader_at_once(root, clips, tmp_path):
    more, over = people(tmp_path, ["carl"], 10), threading.Event()

    def repeat(call):
        while not over.wait(0.03):
            call()

    def verified():
        assert not verify(root).faults

    fixed = open_store(root)
    calls = [lambda: collect_garbage(root, yes=True)] * 2
    calls += [verified, lambda: assert_whole(fixed), lambda: assert_whole(root)]
    with ThreadPoolExecutor(len(calls)) as pool:
        others = [pool.submit(repeat, call) for call in calls]
        try:
            for number in range(len(more)):
                assert len(run(root, [*clips, more[number]])) == 3
                time.sleep(0.1)
        finally:
            over.set()
        for other in others:
            other.result()
    collect_garbage(root, yes=True)
    assert stored(root) == [("looks", 7, 1), ("tracks", 7, 1), ("words", 7, 1)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_killed_at_every_step(root, clips, tmp_path):
    run(root, clips[1:], NEW, unit=3)
    for step in count():
        copy = shutil.copytree(root, tmp_path / str(step))
        died = killed_at(step, lambda copy=copy: collect_garbage(copy, yes=True))
        assert_whole(copy)
        assert not verify(copy, repair=False).faults
        assert not run(copy, clips[1:], NEW)  # and it does not wait for the dead claim
        collect_garbage(copy, yes=True)
        assert stored(copy) == [("looks", 5, 1), ("tracks", 5, 1), ("words", 5, 1)]
        if not died:
            break
    assert step > 20
