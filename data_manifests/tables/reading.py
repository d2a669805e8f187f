"""Reading tables as people save them: CSV, TSV, JSON Lines, Parquet and xlsx."""

import csv
import io
import json
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..errors import InputError, damage_refused
from ..media_files import LFS_POINTER
from .table import (
    FORMULA,
    HEADER_WITHIN,
    Records,
    Table,
    cell_text,
    check_cells,
    check_size,
    column_key,
    column_keys,
    is_header,
    no_header,
)

PANDAS_INDEX = "__index_level_"
JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm"})
UNREAD_SUFFIXES = frozenset({".xls", ".ods", ".numbers"})
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt"}) | JSON_SUFFIXES
TABLE_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES | UNREAD_SUFFIXES | {".parquet"}


def read_table(
    path: str | Path, anchors: Collection[str], keep_empty: bool = False, by_case: bool = False
) -> Table:
    """Read a table whose header is the first row that has one of the `anchors` as a column.

    Rows of empty cells are dropped, unless `keep_empty` says that a row's position has a meaning.
    With `by_case`, columns may differ only in case, as OpenFace's `x_0` and `X_0` do.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no table at {path}.")
    if suffix in UNREAD_SUFFIXES:
        raise InputError(f"{path}: {suffix} files are not read. Save it as .xlsx or .csv.")
    if suffix == ".parquet":
        with damage_refused(f"{path} is not a readable Parquet file", "Save it again, or as CSV."):
            return _parquet_table(path, anchors, keep_empty, by_case)
    if suffix in WORKBOOK_SUFFIXES:
        from .workbooks import sheet_records  # openpyxl is slow to import

        records, delimiter = sheet_records(path, anchors), None
    else:
        text = read_text(path)
        check_cells(path, lines := text.count("\n") - 1, 1)
        if suffix in JSON_SUFFIXES or text.lstrip().startswith('{"'):
            records, delimiter = _json_records(path, text), None
        else:
            delimiter, skipped, width = _find_header(path, text, anchors)
            check_cells(path, lines - skipped, width)
            records = _csv_records(path, text, delimiter, skipped)
    return _table(path, _cleaned(records, keep_empty), anchors, delimiter, by_case)


def read_text(path: Path) -> str:
    check_size(path, path.stat().st_size)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, row {line}: this is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel)."
        ) from None
    if (index := text.find("\0")) >= 0:
        line = text.count("\n", 0, index) + 1
        raise InputError(f"{path}, row {line} holds a NUL character. Save it as UTF-8 text.")
    if text.startswith(LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull` to get the file.")
    return text


def _find_header(path: Path, text: str, anchors: Collection[str]) -> tuple[str, int, int]:
    """Return the header's delimiter, the number of lines above it, and its number of cells."""
    lines = text[: 1 << 22].split("\n")[:HEADER_WITHIN]
    for number, line in enumerate(lines):
        widths = {}
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if is_header(cells, anchors):
                    widths[delimiter] = len(cells)
        if widths:
            delimiter = max(widths, key=widths.__getitem__)
            # With one column, a comma is part of a file's name or of a number.
            return (delimiter if widths[delimiter] > 1 else "\t"), number, widths[delimiter]
    raise no_header(path, anchors, [line for line in lines if line.strip()][:1])


def _csv_records(path: Path, text: str, delimiter: str, skipped: int) -> Records:
    lines = io.StringIO(text).readlines()
    done = skipped
    while done < len(lines):
        first, rest = done, map(lines.__getitem__, range(done, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield done + 1, cells
                done = first + reader.line_num
        except csv.Error as error:
            if delimiter != "\t" or "field limit" in str(error):
                raise InputError(
                    f"{path}, row {done + 1}: a cell's quotes do not pair up, or it is too long "
                    f'({error}). Put the whole cell in quotes, and write each " inside it twice.'
                ) from None
            # Plain TSV has no quoting, and a transcript may well start with a quotation.
            yield done + 1, lines[done].split("\t")
            done += 1


def _json_records(path: Path, text: str) -> Records:
    # Numbers stay as they were written, so that an id of 1.10 is not 1.1.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    objects: list[tuple[int, Any]] = []
    line = 0
    try:
        if text.lstrip().startswith("["):
            objects = list(enumerate(decode(text), 1))
        else:
            for line, written in enumerate(text.split("\n"), 1):
                if written.strip():
                    objects.append((line, decode(written)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{path}, row {line or getattr(error, 'lineno', 1)}: this is not JSON "
            f"({getattr(error, 'msg', 'nested too deeply')}). Write one whole object on each line."
        ) from None
    for line, record in objects:
        if not isinstance(record, dict):
            raise InputError(f"{path}, row {line}: each row must be a JSON object.")
    # Rows may spell a name in different cases. Names that one row has side by side stay apart.
    rows = [dict(zip(column_keys(list(row)), row.items(), strict=True)) for _, row in objects]
    header = {key: name for row in reversed(rows) for key, (name, _) in row.items()}
    keys = dict.fromkeys(key for row in rows for key in row)
    check_cells(path, len(rows), len(keys))
    yield 0, [header[key] for key in keys]
    for (line, _), row in zip(objects, rows, strict=True):
        yield line, [cell_text(row[key][1]) if key in row else "" for key in keys]


def _parquet_table(path: Path, anchors: Collection[str], keep_empty: bool, by_case: bool) -> Table:
    import numpy as np
    import pyarrow.parquet as pq

    about = pq.read_metadata(path)
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(about.num_columns)]
    values = sum(chunk.num_values for chunk in chunks)  # each item of a list counts as a cell
    check_cells(path, about.num_rows, values // max(about.num_rows, 1))
    check_size(path, sum(chunk.total_uncompressed_size for chunk in chunks))
    # Text that is stored once for many rows stays so until its full size has been checked.
    shared = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    read = pq.ParquetFile(path, read_dictionary=shared).read(use_threads=False)
    read.validate(full=True)
    check_size(path, sum(_shared_bytes(part) for column in read.columns for part in column.chunks))
    read = read.select([n for n in read.column_names if n and not n.startswith(PANDAS_INDEX)])
    header, lines = [name.strip() for name in read.column_names], range(1, len(read) + 1)
    keys = _keys(path, 0, header, anchors, by_case)
    if not keep_empty and all(column.null_count for column in read.columns):
        filled = np.any([column.is_valid() for column in read.columns], axis=0)
        read, lines = read.filter(filled), (np.flatnonzero(filled) + 1).tolist()
    return Table(path, header, dict(zip(keys, read.columns, strict=True)), lines)


def _shared_bytes(array: Any) -> int:
    """Measure how large an Arrow array's dictionary-encoded text would be if it were expanded."""
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        lengths = compute.call_function("binary_length", [array.dictionary])
        return lengths.take(array.indices).sum().as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_shared_bytes, array.flatten()))
    return _shared_bytes(array.values) if types.is_nested(array.type) else 0


def _keys(path: Path, line: int, names: list[str], anchors: Collection[str], by_case: bool) -> list:
    if not is_header(names, anchors):
        raise no_header(path, anchors, names)
    keys = column_keys(names) if by_case else list(map(column_key, names))
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"{path}, row {line}: two columns are named '{twice[0]}'. Rename one.")
    return keys


def _cleaned(records: Records, keep_empty: bool) -> Records:
    for line, written in records:
        cells = list(map(str.strip, written))
        if (joined := "".join(cells)) or (keep_empty and cells):
            if "'" in joined:
                cells = [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
            yield line, cells


def _table(
    path: Path, records: Records, anchors: Collection[str], delimiter: str | None, by_case: bool
) -> Table:
    filled = iter(records)
    header_line, header = next(filled, (0, []))
    names = [name for name in header if name]  # the index that pandas and R write has no name
    keys = _keys(path, header_line, names, anchors, by_case)
    written_width = len(header)
    while not header[-1]:
        header.pop()
    width = len(header)
    rows, lines = [], []
    overlong, may_hide_a_shift = 0, False
    for line, cells in filled:
        if len(cells) <= written_width:
            may_hide_a_shift |= len(cells) == written_width and not cells[-1]
        elif delimiter:
            overlong = overlong or line
        if len(cells) != width:
            if cells[0].startswith("# ") and len(cells) < width:
                continue
            if any(cells[width:]):
                raise _too_wide(path, line, delimiter)
            del cells[width:]
        if cells != header:  # files that were joined repeat it
            rows.append(cells)
            lines.append(line)
    # If other rows end in an empty cell, an extra empty cell means that a delimiter split a cell.
    if overlong and may_hide_a_shift:
        raise _too_wide(path, overlong, delimiter)
    check_cells(path, len(rows), width)
    columns = (column[1:] for column in zip_longest(header, *rows, fillvalue="") if column[0])
    return Table(path, names, dict(zip(keys, columns, strict=True)), lines, delimiter)


def _too_wide(path: Path, line: int, delimiter: str | None) -> InputError:
    quote = f", and put quotes around a cell that holds {delimiter!r}" if delimiter else ""
    return InputError(
        f"{path}, row {line} has more cells than the header. Name every column{quote}."
    )
