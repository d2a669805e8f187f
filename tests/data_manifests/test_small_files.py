"""Small files that would unpack to gigabytes are refused before their table is built."""

import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emofeat.data_manifests import InputError, natural_order, read_frame_labels, read_manifest
from emofeat.data_manifests.feature_files import read_feature_files
from emofeat.data_manifests.tables.table import check_cells

LONG_TEXT = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["a" * 1_000_000])


def test_a_workbook_with_a_far_row(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A7"] = "path", "a.wav"
    book.save(tmp_path / "near.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "near.xlsx") as near,
        zipfile.ZipFile(tmp_path / "far.xlsx", "w") as far,
    ):
        for name in near.namelist():
            far.writestr(name, near.read(name).replace(b'r="7"', b'r="900000000"'))
    with pytest.raises(InputError, match="a row past 1,048,576"):
        read_manifest(tmp_path / "far.xlsx")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.chunked_array([pa.nulls(1_000_000, pa.int8())] * 6), "5,000,000 rows"),
        (LONG_TEXT, "over 64 MiB"),
        (pa.ListArray.from_arrays([0, 10_000], LONG_TEXT), "over 64 MiB"),
        (pa.StructArray.from_arrays([LONG_TEXT], ["name"]), "over 64 MiB"),
    ],
    ids=["rows", "text", "list", "struct"],
)
def test_parquet(tmp_path, column, message):
    path = tmp_path / "m.parquet"
    pq.write_table(pa.table({"path": column}), path, compression="zstd", store_schema=False)
    with pytest.raises(InputError, match=message):
        read_manifest(path)


@pytest.mark.parametrize(
    "text",
    [
        "path," + ",".join(f"c{n}" for n in range(20_000)) + "\na.wav" * 20_000,
        "\n".join(json.dumps({"path": "a.wav", f"k{n}": 1}) for n in range(8_000)),
    ],
    ids=["short rows", "a new key in each row"],
)
def test_sparse_tables(tmp_path, text):
    (tmp_path / "m.txt").write_text(text)
    with pytest.raises(InputError, match="more than 50,000,000 cells"):
        read_manifest(tmp_path / "m.txt")


def test_the_limit_on_cells_leaves_room_for_compare_on_crema_d(tmp_path):
    check_cells(tmp_path, 7_442, 6_376)
    with pytest.raises(InputError, match="50,000,000 cells"):
        check_cells(tmp_path, 7_900, 6_376)


@pytest.mark.parametrize(
    "cell",
    ["1" * 60_000 + "x", "0" * 60_000 + "x", "9" * 60_000 + ":00"],
    ids=["ones", "zeros", "clock"],
)
def test_a_cell_of_many_digits(tmp_path, cell):
    (path := tmp_path / "m.csv").write_text(f"path,start\na.wav,{cell}")
    with pytest.raises(InputError, match="is not a time") as refusal:
        read_manifest(path)
    assert len(str(refusal.value)) < 400
    path.write_text(f"path,speaker,label,channel\na.wav,{cell},{cell},{cell}")
    assert read_manifest(path)[0].speaker == cell
    assert natural_order("fold" + cell) > natural_order("fold")


def test_a_far_frame_with_a_long_label(tmp_path):
    (tmp_path / "l.csv").write_text("frame,label\n4999999," + "x" * 1000)
    with pytest.raises(InputError, match="over 64 MiB"):
        read_frame_labels(tmp_path / "l.csv")


def test_an_array_of_many_empty_rows(tmp_path):
    np.save(tmp_path / "a.npy", np.empty((10**12, 0)))
    assert len(read_feature_files(tmp_path)["a"]().valid) == 0
