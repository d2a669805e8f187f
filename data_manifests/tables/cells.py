"""What a table's cells mean: numbers and times."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from ..errors import InputError
from ..names import NO_VALUE
from .table import NUMBER, Table, cell_text

MISSING = NO_VALUE | {"", "-", "--", "?", ".", "-nan", "nat", "none"}
CLOCK = re.compile(r"(?:0 days )?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-5]?[0-9](?:[.,][0-9]+)?)")
EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""1,234 and 1.234: a fraction in one country, thousands in another."""
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:([.,' ])[0-9]{3})(?:\1[0-9]{3})*(?:[.,][0-9]+)?")
TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\u2019", "--'")


def numbers(
    table: Table, keys: Sequence[str], times: Collection[str] = ()
) -> Iterator[Sequence[float]]:
    """Parse columns as numbers, with NaN where missing. Those in `times` may be `hh:mm:ss.mmm`."""
    written = [key for key in keys if not table.is_typed_as_numbers(key)]
    marks: set[str] = set()
    if any("," in "".join(table.column(key)) for key in written):
        marks = marks.union(*(_decimal_marks(table.column(key)) for key in written))
        marks = marks or ({","} if table.delimiter == ";" else set())
    for key in keys:
        is_typed = table.is_typed_as_numbers(key)
        yield table.columns[key].to_numpy() if is_typed else _parsed(table, key, marks, times)


def _parsed(table: Table, key: str, marks: set[str], times: Collection[str]) -> list[float]:
    column, parsed = table.column(key), {}
    if marks != {","} and "_" not in "".join(column):  # to Python, 1_0 is ten
        with suppress(ValueError):
            return list(map(float, column))
    for cell in dict.fromkeys(column):
        try:
            parsed[cell] = _number(cell, marks, key in times)
        except ValueError as error:
            where = table.where(column.index(cell))
            raise InputError(f"{where}: {key} '{cell[:80]}' {error}.") from None
    return list(map(parsed.__getitem__, column))


def with_decimal_points(table: Table, key: str, beside: Sequence[str]) -> list[str]:
    """Return a column's text. Ambiguous numbers such as `1,310` get decimal points instead."""
    column = table.column(key)
    if any("," in cell and EITHER_WAY.fullmatch(cell) for cell in set(column)):
        with suppress(InputError):
            return list(map(cell_text, next(numbers(table, [key, *beside]))))
    return column


def numeric_cells(cells: Iterable[str]) -> dict[str, float]:
    """Map the cells that are numbers to their values. Words such as `n/a` map to NaN."""
    distinct, values = set(cells), {}
    marks = _decimal_marks(cell for cell in distinct if NUMBER.fullmatch(cell.replace(",", ".")))
    for cell in distinct:
        with suppress(ValueError):
            values[cell] = _number(cell, marks, is_time=False)
    return values


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """Collect the decimal marks of the numbers that can be read in only one way."""
    return {
        mark
        for cell in set(cells)
        if (index := max(cell.rfind(","), cell.rfind("."))) >= 0
        and cell.count(mark := cell[index]) == 1
        and len(cell) > 1
        and ":" not in cell
        and not EITHER_WAY.fullmatch(cell)
    }


def plain(cell: str) -> str:
    """Replace typographic minus signs, spaces and apostrophes with ASCII ones."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(TYPOGRAPHY)


def _number(cell: str, marks: set[str], is_time: bool) -> float:
    text = plain(cell)
    if text.lower() in MISSING:
        return math.nan
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return float(text)
    if is_time and text == "0 days":  # pandas, where every time in a column is 0
        return 0.0
    if is_time and (clock := CLOCK.fullmatch(text)) and not (clock[1] and int(clock[2]) > 59):
        minutes = int(clock[1] or 0) * 60 + int(clock[2])
        # Rounded, so that 00:01:01.1 is the very number that 61.1 is.
        return round(minutes * 60 + float(clock[3].replace(",", ".")), 9)
    if EITHER_WAY.fullmatch(text):
        if ("," in text) != (marks == {","}):
            raise ValueError(
                "may be a fraction or thousands. Write every number with the same decimal mark, "
                "and with no mark between thousands"
            )
    elif grouped := GROUPED.fullmatch(text):
        whole, mark, fraction = text.rpartition(grouped[1])
        if len(fraction) == 3 or not fraction.isdigit():
            text = whole.replace(mark, "") + fraction
    text = text.replace(",", ".")
    if not NUMBER.fullmatch(text):
        raise ValueError(
            "is not a time. Write seconds, or hh:mm:ss.mmm" if is_time else "is not a number"
        )
    return float(text)
