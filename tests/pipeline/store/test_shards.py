import pickle
import random

import h5py
import numpy as np
import pytest

from emofeat.pipeline import DamagedError, Rows
from emofeat.pipeline.store.shards import Result, Shard, write_shard
from tests.support.cared_for import flip

NUMBERS = {
    "a" * 32: Rows.of(np.arange(6, dtype="f2").reshape(3, 2), [0, 1, 2], [1, 2, 3], [1, 0, 1]),
    "b" * 32: Rows.empty("no face"),
    "c" * 32: Rows.of(np.ones((1, 2), "f2"), 0.5, 0.75),
}
TEXTS = {"a" * 32: Rows.of(["Ça", "", "va très bien"], 0, 1), "b" * 32: Rows.of(["x"], 1, 2)}


def written(tmp_path, rows):
    folder = tmp_path / "features" / "kind-0"
    return write_shard(folder, {key: Result(r) for key, r in rows.items()}, {"device": "cpu"})


def plain(rows):
    return [
        array.tolist() for array in (rows.values, rows.start, rows.end, rows.valid)
    ], rows.reason


@pytest.mark.parametrize("rows", [NUMBERS, TEXTS, {"a" * 32: Rows.empty("no audio")}])
def test_rows_come_back_as_written(tmp_path, rows):
    shard = pickle.loads(pickle.dumps(Shard(written(tmp_path, rows))))
    assert shard.clips == list(rows) and shard.provenance() == {"device": "cpu"}
    assert [plain(shard.read(at)) for at in range(len(rows))] == [*map(plain, rows.values())]


def test_h5py_sees_the_same_values(tmp_path):
    with h5py.File(written(tmp_path, NUMBERS)) as file:
        assert file["values"][()].tolist() == [[0, 1], [2, 3], [4, 5], [1, 1]]


def test_mixed_types_do_not_read_as_damage(tmp_path):
    narrow = Rows(np.ones((1, 2), "f2"), np.zeros(1, "f4"), np.ones(1, "f4"), np.ones(1, bool))
    shard = Shard(written(tmp_path, {"a": narrow, "b": Rows.of(np.ones((1, 2), "f4"), 0, 1)}))
    assert plain(shard.read(0)) == plain(narrow)


@pytest.mark.parametrize("rows", [NUMBERS, TEXTS])
def test_no_flipped_byte_reaches_a_reader(tmp_path, rows):
    path, bits, raised = written(tmp_path, rows), random.Random(0), 0
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole)
        flip(path, position, bits.randrange(1, 256))
        try:
            shard = Shard(path)
            # The index is trusted without the rows: a clip must not pass for absent, or empty.
            assert shard.clips == list(rows)
            for at, expected in enumerate(rows.values()):
                assert (shard.length(at), shard.reason(at)) == (len(expected), expected.reason)
                assert plain(shard.read(at)) == plain(expected)
        except DamagedError:
            raised += 1
    assert raised > 1000


def test_a_shard_that_is_compacted_while_it_opens_is_gone_and_not_damaged(tmp_path, monkeypatch):
    def opening(path, *_, **__):
        path.unlink()
        raise OSError("Unable to synchronously open file (can't retrieve stat info for file)")

    path = written(tmp_path, NUMBERS)
    monkeypatch.setattr(h5py, "File", opening)
    with pytest.raises(FileNotFoundError):
        Shard(path)


def test_a_shard_that_is_cut_short_raises(tmp_path):
    path = written(tmp_path, NUMBERS)
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(DamagedError) as caught:
            Shard(path).read(2)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
