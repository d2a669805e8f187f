"""Scores of held-out predictions: over all test clips, and for each fold or group."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..tasks import Task
from .intervals import Jackknife

MOST_GROUPS = 30


@dataclass(frozen=True)
class HeldOut:
    """Predictions for test clips: one row for each clip, or for each labelled frame."""

    ids: np.ndarray
    """Of the clips; likewise `fold`, `unit` and each of `columns`."""
    fold: np.ndarray
    unit: np.ndarray
    """The group of clips that counts as one observation in an interval: usually the speaker."""
    columns: dict[str, np.ndarray]
    """The manifest's columns, such as speaker and sex."""
    clip: np.ndarray
    """For each row, its index in `ids`."""
    time: np.ndarray
    """For each row, the frame's start in seconds; 0 for whole clips."""
    truth: np.ndarray
    """Rows by outputs: each class's share, or the numbers."""
    scores: np.ndarray
    """Probabilities, or the predicted numbers."""
    majority: np.ndarray
    """The scores of a model with no features: the training part's class shares, or its mean."""


def by_group(task: Task, held: HeldOut, values: np.ndarray) -> dict[str, dict[str, Any]]:
    """Scores for each value of a column, with the majority's beside them."""
    names, group, clips = np.unique(values, return_inverse=True, return_counts=True)
    order = np.argsort(group[held.clip], kind="stable")
    rows = np.split(order, np.cumsum(np.bincount(group[held.clip]))[:-1])
    return {
        name: {
            "clips": int(count),
            **task.summary(held.truth[part], held.scores[part]),
            "majority": task.summary(held.truth[part], held.majority[part]),
        }
        for name, count, part in zip(names.tolist(), clips, rows, strict=True)
    }


def evaluate(task: Task, held: HeldOut, by: tuple[str, ...] = ()) -> dict[str, Any]:
    """All that metrics.json holds. Columns with few values are broken down without being asked."""
    jackknife = Jackknife(task, held)
    found: dict[str, Any] = {
        **task.summary(held.truth, held.scores),
        "clips": len(held.ids),
        "intervals": jackknife.intervals(jackknife.scores(held.scores)),
        "majority": task.summary(held.truth, held.majority),
    }
    if task.per_frame:
        found["frames"] = len(held.clip)
    found |= task.details(held.truth, held.scores)
    found["folds"] = by_group(task, held, held.fold)
    skipped = (*task.target.split(","), "split", "turn", "weight")
    found["by"] = {
        name: by_group(task, held, values)
        for name, values in held.columns.items()
        if name in (*by, "speaker")
        or (name not in skipped and 1 < len(set(values.tolist())) <= MOST_GROUPS)
    }
    return found
