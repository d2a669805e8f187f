"""CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..atomic import atomic_write
from ..errors import InputError
from .table import FORMULA, NUMBER


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(path: str | Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write UTF-8 CSV atomically. No text in it is a formula to a spreadsheet."""
    path = Path(path)
    try:
        with (
            atomic_write(path) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
            writer.writerow(map(_inert, header))
            writer.writerows(map(_inert, row) for row in rows)
    except UnicodeEncodeError as error:
        raise InputError(
            f"{path} cannot hold {error.object.strip()!a}, a name that is not UTF-8. Rename it."
        ) from None
