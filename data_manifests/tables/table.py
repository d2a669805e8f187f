"""A table of cells, and the limits and header rules that all formats share."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from ..errors import InputError, some

MAX_CELLS = 50_000_000
"""Rows times columns. ComParE's 6,373 functionals for all of CREMA-D fit."""
MAX_BYTES = 1 << 30
MAX_ROWS = 5_000_000
HEADER_WITHIN = 50
"""How many lines of titles and notes may stand above the header."""
# Spreadsheets evaluate cells that start like this. A leading apostrophe makes them text.
FORMULA = re.compile(r"['\s]*[=+\-@]")
NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
Records = Iterable[tuple[int, list[str]]]
"""Rows of cells, each with its number in the file."""


@dataclass(frozen=True)
class Table:
    """Named columns of equal length."""

    path: Path
    header: list[str]
    columns: dict[str, Any]
    """By key: a sequence of text without surrounding spaces, or Parquet's Arrow array."""
    lines: Sequence[int]
    """Each row's number as an editor or a spreadsheet shows it."""
    delimiter: str | None = None

    @property
    def keys(self) -> list[str]:
        return list(self.columns)

    def column(self, key: str) -> list[str]:
        """A column's cells as text, which are all empty where the table lacks it."""
        cells = self.columns.get(key, [""] * len(self.lines))
        if isinstance(cells, Sequence):
            return list(cells)
        return [cell for chunk in cells.chunks for cell in _arrow_text(chunk)]

    def is_typed_as_numbers(self, key: str) -> bool:
        arrow_type = str(getattr(self.columns.get(key), "type", ""))
        return arrow_type.startswith(("int", "uint", "halffloat", "float", "double"))

    def where(self, row: int) -> str:
        return f"{self.path}, row {self.lines[row]}"


def _arrow_text(array: Any) -> list[str]:
    if hasattr(array, "dictionary"):  # equal cells share one string
        texts = _arrow_text(array.dictionary)
        return ["" if index is None else texts[index] for index in array.indices.to_pylist()]
    return [cell_text(value).strip() for value in array.to_pylist()]


def column_key(name: str) -> str:
    """A column's name as it is matched: `Audio Path` is `audio_path`."""
    return "_".join(name.lower().split())


def column_keys(names: Sequence[str]) -> list[str]:
    uses = Counter(map(column_key, names))
    return [name if uses[column_key(name)] > 1 else column_key(name) for name in names]


def cell_text(value: Any) -> str:
    """A typed cell as it would be written in CSV."""
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def check_cells(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_CELLS:,} cells"
        raise InputError(f"{path} has more than {limit}, the limit. Split it, or remove columns.")


def check_size(path: Path, unpacked: int) -> None:
    """A file may unpack to 100 times its size, which real tables stay far below, or to 64 MiB."""
    if unpacked > (limit := min(max(100 * path.stat().st_size, 64 << 20), MAX_BYTES)):
        raise InputError(f"{path} unpacks to over {limit >> 20:,} MiB, the limit. Split it.")


def is_header(cells: Iterable[str], anchors: Collection[str]) -> bool:
    return any(column_key(cell) in anchors for cell in cells)


def no_header(path: Path, anchors: Collection[str], first: Sequence[str]) -> InputError:
    wanted = " or ".join(f"'{name}'" for name in anchors)
    shown = some((cell[:80] for cell in first), 8)
    found = f"It starts with: {shown}" if shown else "It is empty."
    return InputError(f"{path} needs a header row with a column named {wanted}. {found}")
