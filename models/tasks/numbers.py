"""Numbers for each clip or frame, such as valence or the strength of a sentiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

import numpy as np

from ...data_manifests import InputError
from .task import LabelCells, Task, Tensor, column_sums, ratio

REBALANCING_BINS = 20


def missing_codes(ratings: np.ndarray) -> np.ndarray:
    """The values, such as -1, -99 or 999, that probably stand for "not rated".

    They are whole numbers below 0 or from 9 on, up to two at each end, that lie as far from the
    other values as those span. The only negative value counts too, if it is a whole number.
    """
    values = np.unique(ratings[np.isfinite(ratings)])
    for low, high in product(range(3), repeat=2):
        rest = values[low:][: -high or None]
        ends = np.setdiff1d(values, rest)
        if len(rest) >= 3 and len(ends) and ((ends % 1 == 0) & ((ends < 0) | (ends >= 9))).all():
            is_far = np.maximum(rest[0] - ends, ends - rest[-1]).min() >= np.ptp(rest)
            if is_far or (len(ends) == 1 and ends[0] < 0 <= rest[0]):
                return ends
    return values[:0]


@dataclass(frozen=True)
class Numbers(Task):
    kind: str = field(init=False, default="numbers")
    signed: tuple[str, ...] = ()
    """The names that take values on both sides of 0, whose sign is scored too."""

    answer_title = "Predicted"
    answer_range = None
    baseline_title = "mean alone"
    mistake_title = "Distance"
    page = "numbers"

    @classmethod
    def of(cls, cells: LabelCells, merged: Mapping[str, str]) -> Self:
        if merged:
            raise InputError(f"--map renames classes, and `{cells.target}` is read as numbers.")
        each = zip(cells.columns, cells.numbers.T, strict=True)
        signed = (name for name, values in each if (values < 0).any() and (values > 0).any())
        return cls(cells.target, cells.columns, signed=tuple(signed))

    def read(self, cells: LabelCells) -> tuple[np.ndarray, list[str]]:
        return cells.numbers, []

    def standardise(self, truth: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        return (truth - mean) / deviation

    def finish(
        self, scores: Tensor, mean: Tensor, deviation: Tensor, temperature: Tensor
    ) -> Tensor:
        return scores * deviation + mean

    def loss(self, scores: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        """1 - CCC."""
        if not len(scores):
            return scores.sum()
        scores, shares = scores.float(), weights / weights.sum(0).clamp(min=1e-12)
        x, y = (scores * shares).sum(0), (truth * shares).sum(0)
        covariance = ((scores - x) * (truth - y) * shares).sum(0)
        variances = (((scores - x).square() + (truth - y).square()) * shares).sum(0)
        return 1 - (2 * covariance / (variances + (x - y).square() + 1e-8)).mean()

    def strata(self, truth: Tensor) -> Tensor:
        low, high = truth.aminmax(dim=0)
        shares = (truth - low) / (high - low).clamp(min=1e-12)
        return (shares * REBALANCING_BINS).long().clamp(max=REBALANCING_BINS - 1)

    @property
    def compared(self) -> list[str]:
        return [f"ccc_{name}" for name in self.names]

    @property
    def leads(self) -> list[str]:
        return self.compared

    def sums(self, truth: np.ndarray, answers: np.ndarray, group: np.ndarray) -> np.ndarray:
        x, y = truth.astype(float), answers.astype(float)
        moments = [np.ones_like(x), x, y, x * x, y * y, x * y, np.abs(x - y)]
        return column_sums([*moments, x != 0, (x != 0) & ((x > 0) == (y > 0))], group)

    def headline(self, total: np.ndarray) -> dict[str, np.ndarray]:
        """The sign is scored where the truth is not 0, as is usual for CMU-MOSI."""
        count, *sums = np.moveaxis(total, -1, 0)
        x, y, xx, yy, xy, error, has_sign, same_sign = (ratio(part, count) for part in sums)
        deviations = np.sqrt((xx - x * x).clip(0) * (yy - y * y).clip(0))
        scores = {
            "ccc": ratio(2 * (xy - x * y), xx + yy - 2 * x * y),
            "pearson": ratio(xy - x * y, deviations),
            "mae": error,
            "rmse": np.sqrt(np.maximum(xx + yy - 2 * xy, 0)),
            "binary_accuracy": ratio(same_sign, has_sign),
        }
        return {
            f"{score}_{name}": values[..., index]
            for score, values in scores.items()
            for index, name in enumerate(self.names)
            if score != "binary_accuracy" or name in self.signed
        }

    def details(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        found = self.summary(truth, answers)
        scored = dict.fromkeys(("ccc", "pearson", "mae", "rmse"), self.names)
        return {
            score: {name: found[f"{score}_{name}"] for name in names}
            for score, names in (scored | {"binary_accuracy": self.signed}).items()
        }

    def describe(self, answer: np.ndarray) -> str:
        return ", ".join(f"{n} {value:.2f}" for n, value in zip(self.names, answer, strict=True))

    def mistakes(self, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return np.linalg.norm(answers - truth, axis=1)

    def answer_columns(self, answers: np.ndarray) -> dict[str, Any]:
        return {f"predicted_{name}": answers[:, n] for n, name in enumerate(self.names)}

    def table(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, truth.T, strict=True)) | self.answer_columns(answers)
