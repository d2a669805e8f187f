import random
import shutil
from itertools import count

import numpy as np
import pytest

from emofeat.flows import extract_here
from emofeat.pipeline import DamagedError, open_store
from emofeat.pipeline.care import collect_garbage, verify
from emofeat.pipeline.importing import import_features
from emofeat.pipeline.store.shards import Result
from tests.support.cared_for import (
    SPECS,
    assert_whole,
    contents,
    damage,
    flip,
    killed_at,
    people,
    run,
    shards_of,
)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def clips(tmp_path, root):
    run(root, made := people(tmp_path), unit=3)
    return made


def test_a_real_extraction_recomputes_only_the_damaged_clip(tmp_path, root):
    clips = people(tmp_path, each=2)
    extract_here(clips, root, features=["mfcc"], workers=1)
    before = {id: clip["mfcc"].values for id, clip in open_store(root).items()}
    damage(open_store(root), "bertram_0", "mfcc")
    with pytest.raises(DamagedError):
        open_store(root)["bertram_0"]["mfcc"]
    for _ in range(2):  # it stays a fault until it is repaired
        report = verify(root)
        assert len(report.faults) == 1 and [loss.clips for loss in report.losses] == [["bertram_0"]]
    assert extract_here(clips, root, features=["mfcc"], workers=1).computed == 1
    assert not verify(root).faults
    for id, clip in open_store(root).items():
        np.testing.assert_allclose(clip["mfcc"].values, before[id], atol=1e-4)


def test_any_flipped_byte_is_found_and_costs_one_clip_at_most(root, clips):
    chance, costs = random.Random(1), set()
    for _ in range(40):
        path = max(shards_of(root, "looks"), key=lambda path: path.stat().st_size)
        size = path.stat().st_size
        flip(path, chance.choice([chance.randrange(size), -chance.randrange(1, 400)]), 0x10)
        report = verify(root)
        assert [fault.path for fault in report.faults] == [str(path)]
        computed = run(root, clips)
        assert computed == {(id, "looks") for loss in report.losses for id in loss.clips}
        costs.add(len(computed))
        assert_whole(root)
        assert not collect_garbage(root, yes=True).damaged
    assert costs == {0, 1} and not verify(root).faults


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (cut, 1),
        (lambda path: flip(path, 0), 0),
        (lambda path: path.write_bytes(b""), 3),
        (lambda path: path.unlink(), 3),
        (lambda path: shutil.rmtree(path.parent), 6),
        (lambda path: (path.parent / "spec.json").unlink(), 0),
    ],
)
def test_each_kind_of_harm_is_repaired(root, clips, harm, lost):
    harm(shards_of(root, "looks")[0])
    before = contents(root)
    assert verify(root, repair=False).faults and contents(root) == before
    report = verify(root)
    assert sum(fault.lost for fault in report.faults) == lost and not report.never_extracted
    assert len(run(root, clips)) == lost
    assert_whole(root)
    assert not verify(root).faults


def test_what_was_never_extracted_is_no_fault(root, clips, tmp_path):
    run(root, clips + people(tmp_path, ["carl"]), {"words": SPECS["words"]})
    report = verify(root)
    assert (report.faults, report.never_extracted) == ([], {"talks/looks": 3})


def test_a_good_second_copy_replaces_a_damaged_first_even_after_gc(root, clips):
    dataset = open_store(root)
    clip = dataset["annabel_0"]
    feature, key = clip.locate("looks")
    dataset.store.shards(feature.key).write(feature, {key: Result(clip["looks"])})
    damage(dataset, "annabel_0", "looks")
    assert collect_garbage(root, yes=True).damaged
    assert [fault.lost for fault in verify(root).faults] == [0]
    assert_whole(root)


def test_lost_upstream_values_are_reported_once(root, clips):
    shards_of(root, "tracks")[0].unlink()
    assert [len(verify(root).faults) for _ in range(2)] == [1, 0]


def test_an_imported_feature_must_be_imported_again(root, clips, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("id,x,y\n" + "".join(f"{c.id},{n}.25,7.5\n" for n, c in enumerate(clips)))
    import_features(table, "aus", root)
    damage(open_store(root), "annabel_1", "aus")
    assert [(loss.clips, loss.imported) for loss in verify(root).losses] == [(["annabel_1"], True)]
    import_features(table, "aus", root)
    assert not verify(root).faults


def test_a_damaged_receipt_or_table_costs_no_values(root, clips):
    next(root.glob("receipts/looks*/*.json")).write_text("{")
    assert not verify(root).faults
    (root / "datasets/talks/versions/00000001/version.json").write_text("{")
    assert len(verify(root).faults) == 1 and len(shards_of(root, "looks")) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_repair_loses_nothing_more(root, clips, tmp_path):
    cut(shards_of(root, "looks")[0])
    for step in count():
        copy = shutil.copytree(root, tmp_path / str(step))
        died = killed_at(step, lambda copy=copy: verify(copy))
        assert [len(loss.clips) for loss in verify(copy).losses] == [1]
        assert len(run(copy, clips)) == 1
        assert_whole(copy)
        if not died:
            break
    assert step > 4
