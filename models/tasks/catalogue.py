"""Tasks by name, and which of them some labels plainly call for."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data_manifests import InputError, some
from ...data_manifests.tables.cells import EITHER_WAY
from ...pipeline.validation import validated
from .classes import Classes, Soft
from .multilabel import BRACKETED, Multilabel, listed
from .numbers import Numbers
from .task import LabelCells, Task

TASKS: dict[str, type[Task]] = {task.kind: task for task in (Classes, Numbers, Multilabel, Soft)}
LIST = re.compile(r"[\w -]+([;|][\w -]*)+")
DIMENSIONS = ("valence", "arousal")


def read_task(entry: Mapping[str, Any]) -> Task:
    """From a run or a bundle. Format 1 of runs had the flag `classes` in place of `kind`."""
    kind = entry.get("kind") or ("classes" if entry["classes"] else "numbers")
    return validated(TASKS[kind], {name: value for name, value in entry.items() if name != "kind"})


def infer_kind(cells: LabelCells) -> str:
    """The task that these labels call for. Raises where two would fit."""
    if set(cells.columns) <= set(DIMENSIONS):
        return "numbers"
    if len(cells.columns) > 1:
        return _of_columns(cells)
    return _of_words(cells) if cells.words else _of_numbers(cells)


def _ambiguous(cells: LabelCells, holds: str, one: str, other: str) -> InputError:
    return InputError(
        f"`{cells.target}` holds {holds}, so the task is not clear. Give --task {one} or "
        f"--task {other}."
    )


def _of_words(cells: LabelCells) -> str:
    if any(LIST.fullmatch(cell) or BRACKETED.fullmatch(cell) for cell in cells.words):
        return "multilabel"
    if all(map(EITHER_WAY.fullmatch, cells.words)):
        raise InputError(
            f"`{cells.target}` holds '{cells.words[0]}', which may be a fraction or thousands. "
            "Give a table with decimal points, or with semicolons between cells, as --manifest."
        )
    for cell in cells.words:
        if "," in cell and set(listed(cell)) & set(cells.distinct):
            raise _ambiguous(cells, f"'{cell}', one class or a list", "classes", "multilabel")
    if any(value % 1 > 0 for value in cells.numeric.values()):
        raise InputError(
            f"`{cells.target}` holds fractions, and also '{cells.words[0]}'. Empty or correct such "
            "cells, or give --task classes."
        )
    return "classes"


def _of_numbers(cells: LabelCells) -> str:
    values = np.unique(cells.numbers[np.isfinite(cells.numbers)])
    if (values % 1).any():
        return "numbers"
    if len(values) <= 2 or (cells.target in ("label", "frames", "speaker") and values[0] >= 0):
        return "classes"
    holds = f"whole numbers ({some(f'{value:g}' for value in values)})"
    raise _ambiguous(cells, holds, "classes", "numbers")


def _of_columns(cells: LabelCells) -> str:
    rows = cells.numbers[np.isfinite(cells.numbers).all(1)]
    if (rows < 0).any():
        return "numbers"
    if np.allclose(rows.sum(1), 1, atol=0.03) or all("vote" in name for name in cells.columns):
        return "soft"
    if np.isin(rows, (0, 1)).all():
        return "multilabel"
    if (rows % 1).any() and not np.allclose(rows.sum(1), 100, atol=3):
        return "numbers"
    raise _ambiguous(cells, "what may be votes or ratings", "soft", "numbers")
