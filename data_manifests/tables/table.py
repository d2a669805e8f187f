"""A table of text cells, and the limits and header rules that all formats share."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import InputError, some

MAX_BYTES = 1 << 30
MAX_ROWS = 5_000_000
HEADER_WITHIN = 50
"""How many lines of titles and notes may stand above the header."""
# Spreadsheets evaluate cells that start like this. A leading apostrophe makes them text.
FORMULA = re.compile(r"['\s]*[=+\-@]")
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
Records = Iterable[tuple[int, list[str]]]
"""Rows of cells, each with its number in the file."""


@dataclass(frozen=True)
class Table:
    """Text cells without surrounding spaces. Every row is as long as the header."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's number as an editor or a spreadsheet shows it."""
    delimiter: str | None = None

    @cached_property
    def keys(self) -> list[str]:
        return column_keys(self.header)

    def column(self, key: str) -> list[str]:
        """A column's cells, which are all empty where the table lacks it."""
        if key not in self.keys:
            return [""] * len(self.rows)
        index = self.keys.index(key)
        return [row[index] for row in self.rows]

    def where(self, row: int) -> str:
        return f"{self.path}, row {self.lines[row]}"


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


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES >> 20:,} MiB, the limit. Split it.")


def is_header(cells: Iterable[str], anchors: Collection[str]) -> bool:
    return any(column_key(cell) in anchors for cell in cells)


def no_header(path: Path, anchors: Collection[str], first: Sequence[str]) -> InputError:
    wanted = " or ".join(f"'{name}'" for name in anchors)
    shown = some((cell[:80] for cell in first), 8)
    found = f"It starts with: {shown}" if shown else "It is empty."
    return InputError(f"{path} needs a header row with a column named {wanted}. {found}")
