"""The predictions of a model that was trained elsewhere, from a table with a row for each clip."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...data_manifests import InputError, column_key, some
from ...data_manifests.tables.reading import read_table
from ..tasks import LabelCells, Numbers, Soft, Task
from .metrics import HeldOut


def read_predictions(path: Path, task: Task, held: HeldOut) -> HeldOut:
    """The table's answers for the test clips of `held`, in the columns that `predict -o` writes."""
    if task.per_frame:
        raise InputError(f"{path} cannot be compared with runs on labels per frame.")
    table = read_table(path, ["id"])
    row_of = {id: row for row, id in enumerate(table.column("id"))}
    if twice := [id for id, count in Counter(table.column("id")).items() if count > 1]:
        raise InputError(f"{path} has several rows for {some(twice)}. Keep one for each clip.")
    if absent := [id for id in held.ids.tolist() if id not in row_of]:
        raise InputError(
            f"{path} lacks {len(absent):,} of the run's {len(held.ids):,} test clips "
            f"({some(absent)}). A score on only some of them could not be compared."
        )

    def cells(names: list[str]) -> LabelCells:
        values = np.array([table.column(column_key(name)) for name in names], str).T
        values = values[[row_of[id] for id in held.ids.tolist()]]
        return LabelCells(str(path), tuple(names), values)

    prefix = "predicted_" if isinstance(task, Numbers) else "p_"
    names = [prefix + name for name in task.names]
    takes_labels = not isinstance(task, Numbers | Soft)
    if all(column_key(name) in table.keys for name in names):
        answers, unknown = cells(names).numbers, []
    elif takes_labels and "predicted" in table.keys:
        answers, unknown = task.read(cells(["predicted"]))
    else:
        other = ", or `predicted`" if takes_labels else ""
        raise InputError(f"{path} needs the columns {', '.join(names)}{other}.")
    if unknown:
        raise InputError(
            f"{path} predicts {some(unknown)}, and the classes are {some(task.names)}."
        )
    if not np.isfinite(answers).all():
        empty = held.ids[~np.isfinite(answers).all(1)].tolist()
        raise InputError(f"{path} has no answer for {some(empty)}. Give one for every clip.")
    return replace(held, scores=answers)
