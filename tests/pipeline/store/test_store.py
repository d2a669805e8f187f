import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from emofeat.data_manifests import InputError
from emofeat.pipeline import DamagedError, NotStoredError, Rows, Store, care, open_store
from emofeat.pipeline.graph.keys import Digests, clip_key
from emofeat.pipeline.store import feature_shards as store_module
from emofeat.pipeline.store.shards import Result
from emofeat.pipeline.store.versions import migrate
from tests.support.cared_for import SPECS, Followed, assert_whole, contents, people, run, shards_of

FORMAT_1 = Path(__file__).parent / "format1"
DOCS = Path(__file__).parents[3] / "docs" / "store.md"


def test_format_1_opens_whole():
    clips = open_store(FORMAT_1)
    ann, bob = clips["ann_1"], clips["bob_1"]
    assert (bob.record.speaker, bob.record.start, bob.record.face) == ("bob", 1.5, "left")
    rows = ann["embedding"]
    assert rows.values.tolist() == [[0, 1], [2, 3], [4, 5]] and rows.values.dtype == np.float16
    assert (rows.end.tolist(), rows.valid.tolist()) == ([0.5, 1, 1.5], [True, False, True])
    assert rows.columns == ("x", "y") and bob["embedding"].reason == "no face"
    assert [clip["words"].values.tolist() for clip in (ann, bob)] == [["Hello."], ["Ça", "va?"]]
    assert not care.verify(FORMAT_1, repair=False).faults


def test_clip_keys_stay_as_they_are():
    clips = open_store(FORMAT_1)
    assert [clip.locate(name)[1] for name in clips.features for clip in clips.values()] == [
        "584f78529f72cd756a6d46bce237fb6c",
        "e4d047a070ec044d9ee38273be37f054",
        "fa6b8d65e1a11d783ab2bb010ca6db93",
        "f9aea989b89b1fabe6a6a359340c3e90",
    ]
    reads = ("audio", "face", "frame_labels", "id", "text", "video")
    key = clip_key(reads, clips["bob_1"].record, Digests("b" * 64, "c" * 64, "d" * 64))
    assert key == "73d4bc1c73bd99195d48409504d5b4c8"


def test_verify_gives_receipts_to_shards_that_have_none(tmp_path):
    root = shutil.copytree(FORMAT_1, tmp_path / "store")
    assert not care.verify(root).faults
    shards_of(root, "made_up")[0].unlink()
    assert [loss.clips for loss in care.verify(root).losses] == [["ann_1", "bob_1"]]


def test_the_h5py_code_in_the_docs_reads_a_store(tmp_path):
    scope = {}
    exec(re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[-1], scope)
    first, second, third, *others = people(tmp_path)
    chosen = replace(first, face="speaker"), replace(second, face="speaker", channel=1, end=0.1)
    clips = [*chosen, replace(third, face="left"), *others]
    run(tmp_path / "store", clips, SPECS | {"followed": Followed()})
    migrate(Store(shutil.copytree(FORMAT_1, tmp_path / "old")))
    for root in (tmp_path / "old", tmp_path / "store"):
        dataset = open_store(root)
        for id, clip in dataset.items():
            for name, rows in clip.items():
                found = scope["read"](root, dataset.name, id, name)
                if found["values"].dtype.kind == "S":
                    found["values"] = np.char.decode(found["values"], "utf-8")
                for field, value in found.items():
                    np.testing.assert_array_equal(value, getattr(rows, field))


CALLS = [
    open_store,
    care.list_store,
    care.verify,
    lambda root: care.collect_garbage(root, yes=True),
    lambda root: care.drop(root, clips=["ann_1"], yes=True),
    lambda root: care.export(root, root.parent / "out.h5"),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("marker", "message"),
    [(None, "not an emofeat"), ("[]", "not an emofeat"), ('{"emofeat_store": 3}', "Upgrade")],
)
def test_other_folders_and_newer_formats_are_left_alone(tmp_path, call, marker, message):
    root = shutil.copytree(FORMAT_1, tmp_path / "store")
    (root / "format.json").write_text(marker) if marker else (root / "format.json").unlink()
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        call(root)
    assert contents(tmp_path) == before


def test_gone_is_not_the_same_as_never_extracted(tmp_path):
    root, clips = tmp_path / "store", people(tmp_path)
    run(root, clips[:2])
    run(root, clips, {"words": SPECS["words"]})
    shutil.rmtree(shards_of(root, "looks")[0].parent)
    with pytest.raises(DamagedError, match="was stored and is gone"):
        open_store(root)[clips[0].id].get("looks")
    with pytest.raises(NotStoredError):
        open_store(root)[clips[2].id]["looks"]


def test_the_first_of_two_copies_wins_before_and_after_gc(tmp_path):
    root = tmp_path / "store"
    run(root, people(tmp_path))
    dataset = open_store(root)
    feature, key = dataset.feature("looks"), dataset["annabel_0"].locate("looks")[1]
    other = Result(Rows.of(np.zeros((3, 8), "f4"), 0, 1))
    dataset.store.shards(feature.key).write(feature, {key: other})
    assert_whole(root)
    assert sum(f.clips for f in care.collect_garbage(root, yes=True).features) == 1
    assert_whole(root)


def test_a_listing_that_compaction_tore_is_taken_again(tmp_path, monkeypatch):
    root = tmp_path / "store"
    run(root, people(tmp_path))
    whole, torn = store_module.visible, iter([True])
    monkeypatch.setattr(store_module, "visible", lambda *a: whole(*a)[next(torn, 0) :])
    assert_whole(root)


def test_hidden_twins_from_macos_are_no_shards(tmp_path):
    root = tmp_path / "store"
    run(root, people(tmp_path))
    for path in contents(root):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert_whole(root)
    assert not care.verify(root).faults and len(Store(root).feature_keys()) == 3
