import csv
import json

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from emofeat.data_manifests import Clip, InputError
from emofeat.pipeline import DamagedError, Rows
from emofeat.pipeline.care import export, formats
from tests.support.cared_for import (
    contents,
    damage,
    drop_while_waiting,
    extract,
    killed_at,
    people,
    shards_of,
)
from tests.support.processes import until
from tests.support.stores import make_store

IDS = ["plain", "../../up", "/etc/x", "a/b", "a_b", "Aa", "aa", "CON", "..", "é" * 300, "x.npy"]
GRID = {
    id: Rows.of(np.full((n % 3 + 1, 2, 3), n + 0.5, "f2"), n, n + 1, n % 2)
    for n, id in enumerate(IDS[2:])
} | {IDS[0]: Rows.empty("no face")}
WORDS = {id: Rows.of(["Ça", "=" + "va" * n], [0, 1], [1, 2]) for n, id in enumerate(IDS)}
FEATURES = {"grid": GRID, "words": WORDS, "none": dict.fromkeys(IDS, Rows.empty("no audio"))}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "BATCH_BYTES", 200)
    clips = [Clip(id, id, label="=1+1", valence=0.5, extra={"a/b": "x"}) for id in IDS]
    return make_store(tmp_path / "store", clips, FEATURES, columns={"grid": ("x", "y", "z")})


def from_hdf5(path, name):
    with h5py.File(path) as file:
        group = file["features"][name]
        assert json.loads(file["features/grid"].attrs["feature"])["columns"] == ["x", "y", "z"]
        assert (file["clips/valence"][0], file["clips/a%2Fb"][0]) == (0.5, b"x")
        values = group["values"].asstr() if name == "words" else group["values"]
        for at, id in enumerate(file["clips/id"].asstr()):
            rows = slice(group["offset"][at], group["offset"][at] + group["length"][at])
            arrays = [values[rows], *(group[part][rows] for part in ("start", "end", "valid"))]
            yield id, [a.tolist() for a in arrays], group["reason"].asstr()[at] or None


def from_parquet(path, name):
    assert pq.ParquetFile(path).num_row_groups > 1
    for row in pq.read_table(path).to_pylist():
        assert (row["label"], row["valence"], row["a/b"]) == ("=1+1", 0.5, "x")
        arrays = [row[f"{name}.{part}"] for part in ("values", "start", "end", "valid")]
        yield row["id"], arrays, row[f"{name}.reason"]


def from_npy(path, name):
    rows = list(csv.DictReader((path / "clips.csv").read_text("utf-8").splitlines()))
    assert len({row["npy"].lower() for row in rows}) == len(IDS) and rows[0]["npy"] == "plain.npy"
    for row in rows:
        assert "/" not in row["npy"] and not row["label"].startswith("=")
        arrays = [[]] * 4
        if row[f"{name}.reason"] != "not extracted":
            values, times = (np.load(path / k / name / row["npy"]) for k in ("values", "times"))
            arrays = [a.tolist() for a in (values, times["start"], times["end"], times["valid"])]
        yield row["id"], arrays, row[f"{name}.reason"] or None


@pytest.mark.parametrize(
    ("out", "read"), [("a.h5", from_hdf5), ("a.parquet", from_parquet), ("a", from_npy)]
)
def test_an_export_holds_what_the_store_does(tmp_path, dataset, out, read):
    path, before = tmp_path / "deep" / "er" / out, set(contents(tmp_path))
    assert export(dataset.store.root, path).not_extracted == {"grid": 1}
    assert all(file.is_relative_to(path) for file in set(contents(tmp_path)) - before)
    for name, given in FEATURES.items():
        expected = [given.get(id, Rows.empty("not extracted")) for id in IDS]
        assert list(read(path, name)) == [
            (id, [a.tolist() for a in (r.values, r.start, r.end, r.valid)], r.reason)
            for id, r in zip(IDS, expected, strict=True)
        ]


@pytest.mark.parametrize("out", ["a.h5", "a.parquet", "a"])
def test_an_earlier_export_is_replaced_only_on_request_and_by_a_whole_one(tmp_path, dataset, out):
    root, path = dataset.store.root, tmp_path / "out" / out
    whole = export(root, path).bytes
    with pytest.raises(InputError, match="--overwrite"):
        export(root, path)
    assert export(root, path, features=["words"], overwrite=True).bytes < whole
    before = contents(path.parent)
    damage(dataset, IDS[-1], "grid")
    with pytest.raises(DamagedError):
        export(root, path, overwrite=True)
    assert contents(path.parent) == before


def test_lost_values_do_not_pass_for_never_extracted(tmp_path, dataset):
    shards_of(dataset.store.root, "made_up")[0].unlink()
    with pytest.raises(DamagedError, match="is gone"):
        export(dataset.store.root, tmp_path / "a.h5")


def test_places_and_formats_that_are_refused(tmp_path, dataset):
    root, before = dataset.store.root, contents(tmp_path)
    for out, options, message in [
        (tmp_path, {"format": "npy"}, "no export wrote"),
        (tmp_path, {"format": "hdf5"}, "is a folder"),
        (root / "features" / "a.h5", {}, "inside the store"),
        (tmp_path / "a.xlsx", {}, "which format"),
        (tmp_path / "a", {"format": "parket"}, "Did you mean 'parquet'"),
        (tmp_path / "a", {"features": ["grit"]}, "Did you mean 'grid'"),
    ]:
        with pytest.raises(InputError, match=message):
            export(root, out, overwrite=True, **options)
    assert contents(tmp_path) == before


def test_an_export_deletes_no_file_that_it_did_not_write(tmp_path, dataset):
    export(dataset.store.root, tmp_path / "arrays")
    (mine := tmp_path / "arrays/values/grid/mine.npy").write_text("mine")
    with pytest.raises(InputError, match="no export wrote"):
        export(dataset.store.root, tmp_path / "arrays", overwrite=True)
    assert mine.read_text() == "mine"


def test_overwrite_replaces_any_file_but_the_datasets_own_sources(tmp_path):
    clips = people(tmp_path, each=1)
    for name, clip in zip(("clips.csv", "more.csv"), clips, strict=True):
        (tmp_path / name).write_text(f"id,path,valence_mean,valence_std\n{clip.id},{clip.path},1,0")
        extract([tmp_path / name], root := tmp_path / "store", dataset="talks")
    (tmp_path / "soft.csv").symlink_to("clips.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "more.csv")
    before = contents(tmp_path)
    for name in ("clips.csv", "more.csv", "soft.csv", "hard.csv", "annabel_0.wav"):
        with pytest.raises(InputError, match="which these clips were read from"):
            export(root, tmp_path / name, format="csv", overwrite=True)
    assert contents(tmp_path) == before
    (other := tmp_path / "other.csv").write_text("any,thing\n")
    export(root, other, overwrite=True)
    assert "annabel_0" in other.read_text()


def test_an_export_that_waits_for_a_drop_leaves_the_dropped_person_out(tmp_path, monkeypatch):
    extract(people(tmp_path), root := tmp_path / "store")
    drop_while_waiting(monkeypatch, root, "annabel")
    assert export(root, tmp_path / "table.csv").clips == 3
    assert "annabel" not in (tmp_path / "table.csv").read_text()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("out", ["a.h5", "arrays"])
def test_a_killed_export_leaves_nothing_behind(tmp_path, dataset, out):
    (folder := tmp_path / "out").mkdir()
    assert killed_at(1, lambda: export(dataset.store.root, folder / out))
    until(lambda: not any(folder.iterdir()), 5)
