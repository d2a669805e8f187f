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
from openpyxl.worksheet.cell_range import CellRange

from ..errors import InputError, some
from .table import HEADER_WITHIN, Records, cell_text, check_size, is_header, no_header


def sheet_records(path: Path, anchors: Collection[str]) -> Records:
    """The one visible sheet that has the header, from that row on."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            records, formulas = _read(path, anchors, results=False)
            if formulas:
                records, _ = _read(path, anchors, results=True, formulas=formulas)
    except (InputError, OSError):
        raise
    except Exception as error:  # openpyxl raises many types on damaged files
        raise InputError(
            f"{path} is not a readable xlsx workbook ({error}). Save it again, or as CSV."
        ) from error
    return records


def _read(
    path: Path, anchors: Collection[str], results: bool, formulas: Collection[str] = ()
) -> tuple[Records, set[str]]:
    """Rows with formulas or with their saved results, and the cells that hold formulas."""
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
        records, seen = [], set()
        title, rows = found.popitem()
        for line, row in rows:
            for cell in row:
                if cell.data_type == "f":
                    seen.add(cell.coordinate)
                elif cell.value is None and _is_unsaved(cell, formulas):
                    raise InputError(
                        f"{path}, cell {cell.coordinate}: the formula has no saved result. Open "
                        "the file in a spreadsheet and save it."
                    )
            records.append((line, [_text(cell) for cell in row]))
        _fill_merged(book[title], dict(records))
        return records, seen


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
                if any(cells := rows[line]):
                    cells += [""] * (left - len(cells))
                    cells[left - 1] = rows[top][left - 1]


def _is_unsaved(cell: Any, formulas: Collection[str]) -> bool:
    # A formula that gave "" has the type of text.
    return bool(formulas) and cell.data_type == "n" and getattr(cell, "coordinate", "") in formulas


def _text(cell: Any) -> str:
    text = cell_text(cell.value)
    is_padded = cell.data_type == "n" and text.isdecimal() and set(cell.number_format) == {"0"}
    return text.zfill(len(cell.number_format)) if is_padded else text  # 7 that is shown as 007
