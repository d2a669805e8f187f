"""What a model says of new clips, as a flat table."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..data_manifests import InputError, expanded
from ..data_manifests.tables.flat import FLAT_SUFFIXES, write_flat
from ..models.predictions import Predictions
from ..pipeline.care.exporting import check_destination


def check_table(out: str | Path, overwrite: bool, sources: Iterable[str] = ()) -> Path:
    path = expanded(out)
    if path.suffix.lower() not in FLAT_SUFFIXES:
        raise InputError(f"{path}: a table is written as .csv, .tsv or .parquet. Name it so.")
    check_destination(path, False, overwrite, sources)
    return path


def write_table(
    predictions: Predictions, out: str | Path, by_window: bool = False, overwrite: bool = False
) -> Path:
    """A row for each clip, or for each of its windows. One with no answer has empty cells."""
    path, task = check_table(out, overwrite, predictions.sources), predictions.task
    rows = [row for clip in predictions.clips for row in (by_window and clip.windows) or [clip]]
    nothing = [np.nan] * len(task.names)
    answers = np.array([list(row.scores.values()) if row.scores else nothing for row in rows], "f4")
    table = {
        "id": [row.id for row in rows],
        "start": np.array([row.start for row in rows]).round(3),
        "end": np.array([row.end for row in rows]).round(3),
    }
    write_flat(path, [table | task.answer_columns(answers.reshape(-1, len(task.names)))])
    return path
