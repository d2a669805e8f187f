"""Scores of held-out predictions, with 95% intervals by a jackknife over speakers.

A bootstrap's intervals are far too narrow with as few speakers as emotion corpora have. Every
score is a function of sums, such as a confusion matrix, so leaving a speaker out is a subtraction.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..tasks import Task
from .titles import is_error, is_percentage

MOST_GROUPS = 30
FEWEST_UNITS = 4
MOST_UNITS = 2000  # more are left out in bundles, which bounds the memory
RANDOM_PARTS = 100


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


class Jackknife:
    """The units are the speakers, or other groups of clips that are independent of each other."""

    def __init__(self, task: Task, held: HeldOut) -> None:
        self.task, self.truth, self.clips = task, held.truth, len(held.ids)
        units = np.unique(held.unit, return_inverse=True)[1] % MOST_UNITS
        parts = np.random.default_rng(0).permutation(self.clips) % RANDOM_PARTS
        self.groupings, self.units = (units[held.clip], parts[held.clip]), units.max() + 1
        # Units of very different sizes are worth fewer than their number (Kish 1965).
        sizes = np.bincount(self.groupings[0])
        self.freedom = max(FEWEST_UNITS, sizes.sum() ** 2 / (sizes**2).sum()) - 1

    def scores(self, answers: np.ndarray) -> dict[str, np.ndarray]:
        """Each score over all clips, then without each unit, then without each random part.

        The arrays of several runs on the same clips can be averaged or subtracted.
        """
        sums = [self.task.sums(self.truth, answers, group) for group in self.groupings]
        left_out = np.concatenate([np.zeros_like(sums[0][:1]), *sums])
        return self.task.headline(sums[0].sum(0).astype(float) - left_out)

    def _error(self, values: np.ndarray) -> float:
        """The standard error. A few speakers may agree by chance, so it is never taken to be less
        than that of independent clips.
        """
        each = np.split(values[1:], [self.units])
        return max(float(np.sqrt((len(part) - 1) * part.var())) for part in each)

    def _quantile(self) -> float:
        return float(scipy.special.stdtrit(self.freedom, 0.975))

    def intervals(self, scores: Mapping[str, np.ndarray]) -> dict[str, list[float]] | None:
        if self.units < FEWEST_UNITS:
            return None
        return {name: self._interval(name, values) for name, values in scores.items()}

    def _interval(self, name: str, values: np.ndarray) -> list[float]:
        value, error, t = float(values[0]), self._error(values), self._quantile()
        low, high = value - t * error, value + t * error
        if not is_percentage(name):
            return [max(low, 0), high] if is_error(name) else [max(low, -1), min(high, 1)]
        # Near 0 or 100% the interval is skewed, so it also covers Wilson's for independent clips.
        spread = t**2 / self.clips
        reach = np.sqrt(max(0, spread * value * (1 - value) + spread**2 / 4))
        lower, upper = ((value + spread / 2 + side * reach) / (1 + spread) for side in (-1, 1))
        return [max(0, min(low, float(lower))), min(1, max(high, float(upper)))]

    def difference(self, values: np.ndarray) -> dict[str, Any]:
        """The `value` and `interval` of one run's scores minus another's."""
        value, reach = float(values[0]), self._quantile() * self._error(values)
        interval = [value - reach, value + reach] if self.units >= FEWEST_UNITS else None
        return {"value": value, "interval": interval}
