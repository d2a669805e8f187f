import csv
import datetime
import math

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emofeat.data_manifests import InputError, write_csv
from emofeat.data_manifests.tables import table as tables
from emofeat.data_manifests.tables.cells import numbers
from emofeat.data_manifests.tables.reading import read_table
from emofeat.data_manifests.tables.table import MAX_BYTES


def read(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / name, ["id"])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize(
    "text",
    [
        "id,x,note\n007,1.5,NA\nb,-2,None\n",
        "\ufeffid,x,note\r\n007,1.5,NA\r\nb,-2,None",
        "id,x,note\r007,1.5,NA\rb,-2,None\r",
        "id;x;note\n007;1,5;NA\nb;-2;None\n",
        "sep=;\nid;x;note\n007;1,500;NA\nb;-2;None\n",
        'id,x,note\n007,"1,5",NA\nb,−2,None\n',
        "id\tx\tnote\n007\t1,5\tNA\nb\t-2\tNone\n",
        ' ID , X,Note \n 007 , 1.5, "NA"\nb,-2e0,None\n',
        'My "study, 2024\n\n,,\nid,x,note\n\n007,1.5,NA\n,,\nb,-2,None\n\n',
        "id,x,note,,\n007,1.5,NA,,\nb,-2,None,,\n",
        "id,x,note\n007,1.5,NA,\nb,-2,None\n",
        ",id,x,note\n0,007,1.5,NA\n1,b,-2,None\n",
        "id,x,note\n007,1.5,NA\n# second day\nid,x,note\nb,-2,None\n",
        '{"id": "007", "x": 1.5, "note": "NA"}\n\n{"Note": "None", "x": -2, "ID": "b"}\n',
    ],
)
def test_ways_of_saving_give_one_table(tmp_path, text):
    table = read(tmp_path, text)
    assert table.keys == ["id", "x", "note"]
    assert (table.column("id"), table.column("note")) == (["007", "b"], ["NA", "None"])
    assert list(numbers(table, ["x"])) == [[1.5, -2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("name,x\na,1\n", "column named 'id'. It starts with: name,x"),
        ("id,x,X\na,1,2\n", "two columns are named 'x'"),
        ("id,x\na,1\nb,1,5\n", "row 3 has more cells"),
        ("id,text,label,note\na,Hi,sad,\nb,Well, hi,sad,\n", "row 3 has more cells"),
        ('id,x\na,"open\nb,2\n', "row 2: a cell's quotes"),
        (b"id,x\na,1\nZo\xeb,2\n", "row 3: this is not UTF-8"),
        ("id,x\n".encode("utf-16"), "not UTF-8"),
        ('{"id": "a"}\n{"id": \n', "row 2: this is not JSON"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_refusals_name_the_row_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_tsv_text_may_start_with_a_quotation(tmp_path):
    table = read(tmp_path, 'id\ttext\na\t"Go," she said\nb\t"Stop\nc\t"one\ntwo"\n', "t.tsv")
    assert table.column("text") == ['"Go," she said', '"Stop', "one\ntwo"]


def test_json_numbers_stay_as_written(tmp_path):
    assert read(tmp_path, '[{"id": 1.10}, {"id": 7}]', "t.json").column("id") == ["1.10", "7"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "2,25"], [1234.5, 2.25]),
        (["1,234.5", "1.234"], [1234.5, 1.234]),
        (["1 234,5", "1,234"], [1234.5, 1.234]),
        (["1,234,567", "0.5"], [1234567, 0.5]),
        (["0,125", "-1,5E-2"], [0.125, -0.015]),
        (["01:02:03.5", "1:01.1", "00:00:01,250"], [3723.5, 61.1, 1.25]),
    ],
)
def test_numbers(tmp_path, cells, values):
    table = read(tmp_path, "id\tx\n" + "".join(f"a\t{cell}\n" for cell in cells))
    assert list(numbers(table, ["x"], times=["x"])) == [values]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "2"], "row 2: x '1,234' may be a fraction or thousands"),
        (["0,5", "1.234"], "row 3: x '1.234' may be a fraction or thousands"),
        (["1", "1_0"], "row 3: x '1_0' is not a number"),
        (["#DIV/0!"], "is not a number"),
        (["1:30"], "is not a number"),
    ],
)
def test_doubtful_numbers_are_refused(tmp_path, cells, message):
    table = read(tmp_path, "id\tx\n" + "".join(f"a\t{cell}\n" for cell in cells))
    with pytest.raises(InputError, match=message):
        list(numbers(table, ["x"]))


def test_missing_numbers_are_nan(tmp_path):
    (column,) = numbers(read(tmp_path, "id,x\na,\nb,NA\nc,#N/A\nd\n"), ["x"])
    assert [math.isnan(value) for value in column] == [True] * 4


def test_workbook(tmp_path):
    path = tmp_path / "t.xlsx"
    rows = [["Study"], [], ["ID", "start"], [7, datetime.time(0, 1, 1, 500000)], [], ["NA", 2.0]]
    book = workbook(path, about=[["Read me"]], clips=[*rows, [12.0, datetime.timedelta(hours=1)]])
    book["clips"]["A4"].number_format = "000"
    book.save(path)
    table = read_table(path, ["id"])
    assert (table.column("id"), table.lines) == (["007", "NA", "12"], [4, 6, 7])
    assert list(numbers(table, ["start"], ["start"])) == [[61.5, 2, 3600]]


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    rows = [["Title"], ["id", "speaker"], ["a", "ann"], ["b"], ["c"]]
    book = workbook(tmp_path / "t.xlsx", clips=rows)
    book["clips"].merge_cells("A1:B1")
    book["clips"].merge_cells("B3:B4")
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["id"]).column("speaker") == ["ann", "ann", ""]


def test_doubtful_workbooks_are_refused(tmp_path):
    path = tmp_path / "t.xlsx"
    workbook(path, train=[["id"], ["a"]], test=[["id"], ["b"]])
    with pytest.raises(InputError, match=r"several sheets \(train, test\)"):
        read_table(path, ["id"])
    workbook(path, clips=[["id", "x"], ["a", "=1+1"]])
    with pytest.raises(InputError, match="cell B2: the formula has no saved result"):
        read_table(path, ["id"])
    with pytest.raises(InputError, match="not a readable xlsx"):
        read(tmp_path, "id,x\n", "text.xlsx")


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="1,024 MiB, the limit"):
        read_table(tmp_path / "big.csv", ["id"])
    monkeypatch.setattr(tables, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="more than 10 rows"):
        read(tmp_path, "id\n" + "a\n" * 100)


@pytest.mark.parametrize(
    ("typed", "shown_as", "message"),
    [
        (datetime.time(0, 3), "h:mm", "cell B2: 0:03 is 180 s .* and 3 s"),
        (datetime.time(1, 5), "hh:mm", "cell B2: 1:05 is 3900 s .* and 65 s"),
        (datetime.timedelta(hours=25, minutes=30), "[h]:mm:ss", "25:30 is 91800 s .* and 1530 s"),
    ],
)
def test_times_that_excel_took_for_hours_are_refused(tmp_path, typed, shown_as, message):
    def read_under(name):
        book = workbook(tmp_path / "t.xlsx", clips=[["id", name], ["a", typed]])
        book["clips"]["B2"].number_format = shown_as
        book.save(tmp_path / "t.xlsx")
        return read_table(tmp_path / "t.xlsx", ["id"])

    with pytest.raises(InputError, match=message):
        read_under("Start")
    assert read_under("recorded at").column("id") == ["a"]


def test_parquet_keeps_its_numbers_and_skips_empty_rows(tmp_path):
    columns = {
        "ID": pd.array([2**60 + 1, None, 7], "Int64"),
        "x": [0.1 + 0.2, None, None],
        "label": pd.Categorical([None, None, " sad "]),
        "tags": [["a", "b"], None, []],
        "start": pd.to_timedelta([1.5, None, 0], unit="s"),
    }
    pd.DataFrame(columns, index=[5, 3, 9]).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", ["id"])
    assert (table.keys, table.lines) == (["id", "x", "label", "tags", "start"], [1, 3])
    assert table.column("id") == [str(2**60 + 1), "7"]
    assert (table.column("label"), table.column("tags")) == (["", "sad"], ['["a", "b"]', "[]"])
    x, start = numbers(table, ["x", "start"], ["start"])
    assert table.is_typed_as_numbers("x") and x[0] == 0.1 + 0.2 and math.isnan(x[1])
    assert start == [1.5, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        {"dictionary_pagesize_limit": 64, "write_batch_size": 8, "data_page_version": "2.0"},
        {"row_group_size": 7},
    ],
)
def test_parquet_text_in_any_encoding(tmp_path, options):
    ids = [f"clip{n}" for n in range(100)]
    pq.write_table(pa.table({"id": ids}), tmp_path / "t.parquet", **options)
    assert read_table(tmp_path / "t.parquet", ["id"]).column("id") == ids


def test_written_text_is_inert_and_numbers_are_numbers(tmp_path):
    cells = ["=1+1", "+a", "-a", "@a", "\t=a", "'=a", "'tis", -0.5, "-3", None]
    write_csv(tmp_path / "t.csv", ["id", "=x"], [["a", cell] for cell in cells])
    with (tmp_path / "t.csv").open(newline="") as file:
        written = [row[1] for row in csv.reader(file)]
    assert written == [
        *["'=x", "'=1+1", "'+a", "'-a", "'@a", "'\t=a", "''=a"],
        *["'tis", "-0.5", "-3", ""],
    ]


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("a1'=+-@\",;\t\n é#", max_size=6).map(str.strip), max_size=5))
def test_written_text_reads_back(tmp_path_factory, texts):
    for name in ("t.csv", "t.tsv"):
        path = tmp_path_factory.getbasetemp() / name
        write_csv(path, ["text", "id"], [[text, n] for n, text in enumerate(texts)])
        assert read_table(path, ["id"]).column("text") == texts


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_csv(tmp_path / "t.csv", ["id"], [["a"]])
    with pytest.raises(InputError, match="not UTF-8"):
        write_csv(tmp_path / "t.csv", ["id"], [["b"], ["\udcff"]])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["id\na\n"]
