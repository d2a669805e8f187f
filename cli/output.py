"""A command's two kinds of output, and its exit codes."""

import json
import sys
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text


def console(stderr: bool = False) -> Console:
    """A console with markup off, since ids and labels are the user's text."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 1000  # a row of a table stays one line in a log or a pipe
    return made


def table(*headers: str, rows: Any) -> Table:
    """A plain table. Columns that hold only numbers are set to the right."""
    rows = [list(row) for row in rows]
    made = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        numeric = all(isinstance(row[index], int | float) for row in rows)
        made.add_column(
            Text(header), justify="right" if numeric else "left", overflow="fold", no_wrap=not index
        )
    for row in rows:
        made.add_row(*(Text(str(cell)) for cell in row))
    return made


def first(lines: list[str], most: int = 20) -> list[str]:
    """The start of a long list of findings or failures."""
    rest = len(lines) - most
    return lines[:most] + ([f"... and {rest:,} more, which --json lists."] if rest > 0 else [])


def finish(value: Any, as_json: bool, *for_people: Any, faults: bool = False) -> None:
    """Print a command's result. With faults, such as failed clips, exit with 1."""
    terminal = console(stderr=as_json)
    for part in for_people:
        terminal.print(part, soft_wrap=isinstance(part, str))
    if as_json:
        json.dump(value, sys.stdout, default=str, allow_nan=False)
        print()
    if faults:
        raise typer.Exit(1)
