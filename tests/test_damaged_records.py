"""A wrong type anywhere in a JSON file that has no checksum gives a message or is ignored."""

import json
import random
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem

import pytest

from emofeat.data_manifests import InputError, read_sources
from emofeat.flows import predicting
from emofeat.flows.predicting import predict
from emofeat.models import train
from emofeat.pipeline import digests, open_store
from emofeat.pipeline.care import collect_garbage, drop, list_store, verify
from tests.support import extraction, recordings
from tests.support.cared_for import assert_whole, contents, extract, people

WRONG = [None, True, 7, -0.5, "x", [], [7], [[]], {}, {"x": []}]


def positions(tree, above=()):
    """Of a list, only the first item."""
    yield above
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree[:1])):
            yield from positions(tree[key], (*above, key))


def damaged_copies(text):
    """For every position, a copy with a value of another type there."""
    seeded = random.Random(0)
    for position in positions([json.loads(text)]):
        if position:
            parent = reduce(getitem, position[:-1], top := [json.loads(text)])
            wrong = [value for value in WRONG if type(value) is not type(parent[position[-1]])]
            parent[position[-1]] = seeded.choice(wrong)
            yield json.dumps(top[0])


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", -1)
    monkeypatch.setattr("os.fsync", lambda _: None)
    clips = [replace(clip, start=0.0, extra={"corpus": "a"}) for clip in people(tmp_path, each=1)]
    gone = replace(clips[0], id="gone", path=str(tmp_path / "gone.wav"))
    extract([*clips, gone], root := tmp_path / "store")
    open_store(root).pin(tmp_path)
    return root, clips


def damaged_stores(root, pattern):
    (path,) = root.glob(pattern)
    before = contents(root)
    for text in damaged_copies(path.read_text()):
        shutil.rmtree(root)
        for file, data in (before | {path: text.encode()}).items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        yield path


@pytest.mark.parametrize("pattern", ["digests.json", "runs/*.json"])
def test_damaged_digests_and_run_records_are_ignored(store, pattern):
    root, clips = store
    for _ in damaged_stores(root, pattern):
        assert list_store(root).faults == []
        assert extract(clips, root).computed == 0
        assert not collect_garbage(root, yes=True).features
        drop(root, speakers=["annabel"], yes=True)
        assert_whole(root, ["bertram_0"])


def test_a_damaged_pin_is_reported_and_stops_deletions(store):
    root, refused = store[0], 0
    for path in damaged_stores(root, "pins/*.json"):
        if list_store(root).faults:
            refused += 1
            assert [fault.path for fault in verify(root).faults] == [str(path)]
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                collect_garbage(root, yes=True)
        else:
            assert not collect_garbage(root, yes=True).features
            drop(root, speakers=["annabel"], yes=True)
            assert_whole(root, ["bertram_0"])
    assert refused > 30


def test_a_damaged_bundle_predicts_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(
        predicting.Predictor, "_in_own_pool", lambda _, plan, __: extraction.in_this_process(plan)
    )
    rows = ["path,label,speaker,dialogue,turn"]
    for n in range(16):
        recordings.write(tmp_path / f"{n}.wav", sound=recordings.words(0.4, 120 + 99 * (n % 2) + n))
        rows.append(f"{n}.wav,{'ab'[n % 2]},s{n // 4},d{n // 4},{n % 4}")
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    (new := tmp_path / "new.csv").write_text("\n".join(rows[:3]))
    extraction.run(
        read_sources([tmp_path / "clips.csv"]).clips, store := tmp_path / "store", ["mfcc"]
    )
    run = train(store, tmp_path / "run", model="linear", context="past", where="label=a,b")
    path, answered = run.path / "bundle/bundle.json", []
    for text in damaged_copies(path.read_text()):
        path.write_text(text)
        with suppress(InputError):
            answered += predict(run, ["0"], store=store).clips
            answered += predict(run, [new]).clips
    assert {clip.id for clip in answered} == {"0", "1"}
    assert all(set(clip.scores) == {"a", "b"} for clip in answered)
