"""The rows of an xlsx workbook, as text."""

import re
import warnings
import zipfile
from collections.abc import Collection
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet.cell_range import CellRange

from ..errors import InputError, damage_refused, some
from .table import HEADER_WITHIN, Records, cell_text, check_cells, check_size, is_header, no_header

LAST_ROW = 1 << 20  # of a sheet in Excel


def sheet_records(path: Path, anchors: Collection[str]) -> Records:
    """Read the one visible sheet that has the header, from that row on."""
    with damage_refused(f"{path} is not a readable xlsx workbook", "Save it again, or as CSV."):
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            records, formulas = _read(path, anchors, results=False)
            if formulas:
                records, _ = _read(path, anchors, results=True, formulas=formulas)
    check_size(path, sum(sum(map(len, cells)) for _, cells in records))  # cells share their text
    return records


def _read(
    path: Path, anchors: Collection[str], results: bool, formulas: Collection[str] = ()
) -> tuple[Records, set[str]]:
    """Return the rows, with formulas or with their saved results, and the formulas' cells."""
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=results)) as book:
        found: dict[str, Any] = {}
        first: list[str] = []
        for sheet in book.worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # type: ignore[attr-defined]  # some writers state them wrongly
            rows = enumerate(sheet.iter_rows(), 1)
            for line, row in islice(rows, HEADER_WITHIN):
                cells = [_text(cell) for cell in row]
                first = first or [cell for cell in cells if cell]
                if is_header(cells, anchors):
                    found[sheet.title] = chain([(line, row)], rows)
                    break
        if not found:
            raise no_header(path, anchors, first)
        if len(found) > 1:
            raise InputError(
                f"{path} has such a table on several sheets ({some(found)}). Save the one that "
                "you mean as a file of its own."
            )
        records, seen, times, width = {}, set(), set(), 0
        title, rows = found.popitem()
        for line, row in rows:
            if line > LAST_ROW:
                raise InputError(f"{path} has a row past {LAST_ROW:,}, the limit. Save it again.")
            if not row:
                continue
            check_cells(path, len(records), width := max(width, len(row)))
            records[line] = cells = [""] * len(row)
            for cell in [cell for cell in row if cell is not EMPTY_CELL]:
                cells[cell.column - 1] = text = _text(cell)
                if len(records) == 1 and is_header([text], {"start", "end", *anchors}):
                    times.add(cell.column)
                elif cell.data_type == "f":
                    seen.add(cell.coordinate)
                elif cell.column in times and cell.data_type == "d":
                    _check_typed_time(path, cell)
                # A formula that gave "" has the type of text.
                elif not text and cell.data_type == "n" and cell.coordinate in formulas:
                    raise InputError(
                        f"{path}, cell {cell.coordinate}: the formula has no saved result. Open "
                        "the file in a spreadsheet and save it."
                    )
        _fill_merged(book[title], records)
        return list(records.items()), seen


def _check_typed_time(path: Path, cell: Any) -> None:
    """Excel keeps a typed 0:03 as h:mm, and 25:30 as 25:30:00. People mean minutes and seconds."""
    days = to_excel(cell.value) or 0
    minutes, seconds = divmod(round(days * 86_400), 60)
    if minutes and not seconds and (days >= 1 or "s" not in cell.number_format.lower()):
        raise InputError(
            f"{path}, cell {cell.coordinate}: {minutes // 60}:{minutes % 60:02} is {minutes * 60} "
            f"s as Excel keeps it (h:mm), and {minutes} s as m:ss. Write seconds."
        )


def _fill_merged(sheet: Any, rows: dict[int, list[str]]) -> None:
    """A speaker or label that is merged down several rows belongs to each of them."""
    # openpyxl tells of merged cells only if it loads the whole sheet, which is much slower.
    with sheet._get_source() as source:
        ranges = re.findall(rb'mergeCell ref="([A-Z0-9:]+)"', source.read())
    header, last = min(rows), max(rows)
    for written in ranges:
        left, top, _, bottom = CellRange(written.decode()).bounds
        if top > header and len(rows.get(top, ())) >= left:
            for line in range(top + 1, min(bottom, last) + 1):
                if any(cells := rows.get(line, [])):
                    cells += [""] * (left - len(cells))
                    cells[left - 1] = rows[top][left - 1]


def _text(cell: Any) -> str:
    text = cell_text(cell.value)
    is_padded = cell.data_type == "n" and text.isdecimal() and set(cell.number_format) == {"0"}
    return text.zfill(len(cell.number_format)) if is_padded else text  # 7 that is shown as 007
