"""What every command shares: its options, its two kinds of output, and its exit codes."""

import inspect
import json
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

Face = Annotated[
    str | None,
    typer.Option(
        metavar="speaker|left|right|prominent",
        help="Whom to follow in clips whose row names no face. The dataset remembers it.",
    ),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON value, and everything else on stderr.")
]
Ui = Annotated[
    bool, typer.Option("--ui", help="Record the run in Prefect's UI, and print its address.")
]
StoreFolder = Annotated[Path, typer.Option("--store", metavar="DIR", help="The store's folder.")]
DatasetName = Annotated[
    str | None,
    typer.Option("--dataset", metavar="NAME", help="Needed where the store holds several."),
]
Device = Annotated[
    str, typer.Option("--device", metavar="auto|cpu|cuda|cuda:N", help="Where to compute.")
]


def option(metavar: str, help: str, *names: str, default: Any = None, **limits: Any) -> Any:
    """An option with a value. Without `names`, it is named after its parameter."""
    return typer.Option(default, *names, metavar=metavar, help=help, **limits)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(..., metavar=metavar, help=help)


def flag(name: str, help: str) -> Any:
    return typer.Option(False, name, help=help)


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


def names(listed: str | None) -> list[str] | None:
    """The items of an option such as `--features a,b`."""
    return None if listed is None else [name for n in listed.split(",") if (name := n.strip())]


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


def with_options(shared: Callable[..., dict[str, Any]]) -> Callable[[Any], Any]:
    """Add the options of `shared` to a command, whose first argument gets what that returns."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        added = inspect.signature(shared).parameters
        _, *own = inspect.signature(command).parameters.values()

        @wraps(command, assigned=("__name__", "__doc__"))
        def run(**given: Any) -> None:
            command(shared(**{name: given.pop(name) for name in added}), **given)

        listed = [p.replace(kind=p.KEYWORD_ONLY) for p in (*added.values(), *own)]
        vars(run)["__signature__"] = inspect.Signature(listed)
        return run

    return decorate
