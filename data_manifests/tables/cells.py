"""What a table's cells mean: numbers and times."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from ..errors import InputError
from .table import NUMBER, Table

MISSING = frozenset(
    {"", "-", "--", "?", ".", "na", "n/a", "#n/a", "nan", "-nan", "nat", "none", "null"}
)
CLOCK = re.compile(r"(?:0 days )?(?:([0-9]+):)?([0-9]+):([0-5]?[0-9](?:[.,][0-9]+)?)")
EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""1,234 and 1.234: a fraction in one country, thousands in another."""
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:([.,' ])[0-9]{3})(?:\1[0-9]{3})*(?:[.,][0-9]+)?")
TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\u2019", "--'")


def numbers(table: Table, keys: Sequence[str], times: Collection[str] = ()) -> list[list[float]]:
    """These columns as numbers, NaN where missing. Those in `times` may be `hh:mm:ss.mmm`."""
    by_key = dict(zip(table.keys, zip(*table.rows, strict=True), strict=False))
    columns = [by_key.get(key) for key in keys]
    written = "".join(map("".join, filter(None, columns)))
    marks: set[str] = set()
    if "," in written:
        marks = _decimal_marks(cell for column in columns for cell in column or ())
        marks = marks or ({","} if table.delimiter == ";" else set())
    is_plain = marks != {","} and "_" not in written  # to Python, 1_0 is ten
    found = []
    for key, column in zip(keys, columns, strict=True):
        if column is None:
            found.append([math.nan] * len(table.rows))
            continue
        if is_plain:
            with suppress(ValueError):
                found.append(list(map(float, column)))
                continue
        parsed: dict[str, float] = {}
        for row, cell in enumerate(column):
            if cell not in parsed:
                try:
                    parsed[cell] = _number(cell, marks, key in times)
                except ValueError as error:
                    raise InputError(f"{table.where(row)}: {key} '{cell}' {error}.") from None
        found.append([parsed[cell] for cell in column])
    return found


def numeric_cells(cells: Iterable[str]) -> dict[str, float]:
    """The value of each of a column's cells that is a number. NaN stands for `n/a` and the like."""
    distinct, values = set(cells), {}
    marks = _decimal_marks(cell for cell in distinct if NUMBER.fullmatch(cell.replace(",", ".")))
    for cell in distinct:
        with suppress(ValueError):
            values[cell] = _number(cell, marks, is_time=False)
    return values


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of those numbers that can be read in only one way."""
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
    """With typographic minus signs and spaces as they are typed."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(TYPOGRAPHY)


def _number(cell: str, marks: set[str], is_time: bool) -> float:
    text = plain(cell)
    if text.lower() in MISSING:
        return math.nan
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return float(text)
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
