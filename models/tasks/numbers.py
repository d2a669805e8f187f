"""Numbers for each clip or frame, such as valence or the strength of a sentiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, Self

import numpy as np

from ...data_manifests import InputError
from ..results.titles import OF_NUMBERS
from .classes import confusion_scores
from .task import LabelCells, Task, Tensor, column_sums, ratio

REBALANCING_BINS = 20
Loss = Literal["ccc", "mae", "mse"]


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
    sentiments: tuple[str, ...] = ()
    """The signed names that go beyond 1, which are also scored in CMU-MOSI's 7 and 5 classes."""
    objective: Loss = "ccc"
    """The loss, which a model takes from its options."""

    @classmethod
    def of(cls, cells: LabelCells, merged: Mapping[str, str]) -> Self:
        if merged:
            raise InputError(f"--map renames classes, and `{cells.target}` is read as numbers.")
        each = dict(zip(cells.columns, cells.numbers.T, strict=True))
        signed = tuple(name for name, x in each.items() if (x < 0).any() and (x > 0).any())
        sentiments = tuple(name for name in signed if (abs(each[name]) > 1).any())
        return cls(cells.target, cells.columns, signed=signed, sentiments=sentiments)

    def read(self, cells: LabelCells) -> tuple[np.ndarray, list[str]]:
        return cells.numbers, []

    def standardise(self, truth: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        return (truth - mean) / deviation

    def finish(
        self, scores: Tensor, mean: Tensor, deviation: Tensor, temperature: Tensor
    ) -> Tensor:
        return scores * deviation + mean

    def loss(self, scores: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        """1 - CCC, the mean absolute error or the mean squared error."""
        if not len(scores):
            return scores.sum()
        scores, shares = scores.float(), weights / weights.sum(0).clamp(min=1e-12)
        if self.objective != "ccc":
            errors = (scores - truth).abs() ** (1 if self.objective == "mae" else 2)
            return (errors * shares).sum(0).mean()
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
        return [f"{score}_{name}" for score in ("ccc", "pearson", "mae") for name in self.names]

    @property
    def leads(self) -> list[str]:
        return [f"ccc_{name}" for name in self.names]

    def sums(self, truth: np.ndarray, answers: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Moments, the hits in 7 and in 5 classes, and two confusion matrices of the sign."""
        x, y = truth.astype(float), answers.astype(float)
        parts = [np.ones_like(x), x, y, x * x, y * y, x * y, np.abs(x - y)]
        parts += [x.clip(-most, most).round() == y.clip(-most, most).round() for most in (3, 2)]
        parts += [true & said for true in (x < 0, x > 0) for said in (y <= 0, y > 0)]
        parts += [true & said for true in (x < 0, x >= 0) for said in (y < 0, y >= 0)]
        return column_sums(parts, group)

    def headline(self, total: np.ndarray) -> dict[str, np.ndarray]:
        """As for CMU-MOSI, `binary` leaves out a truth of 0, and `nonnegative` counts it."""
        count, *sums = np.moveaxis(total[..., :9], -1, 0)
        x, y, xx, yy, xy, error, hits7, hits5 = (ratio(part, count) for part in sums)
        deviations = np.sqrt((xx - x * x).clip(0) * (yy - y * y).clip(0))
        scores = {
            "ccc": (ratio(2 * (xy - x * y), xx + yy - 2 * x * y), self.names),
            "pearson": (ratio(xy - x * y, deviations), self.names),
            "mae": (error, self.names),
            "rmse": (np.sqrt(np.maximum(xx + yy - 2 * xy, 0)), self.names),
            "accuracy7": (hits7, self.sentiments),
            "accuracy5": (hits5, self.sentiments),
        }
        for kind, cells in (("binary", total[..., 9:13]), ("nonnegative", total[..., 13:])):
            found = confusion_scores(cells.reshape(*cells.shape[:-1], 2, 2))
            scores[f"{kind}_accuracy"] = found["accuracy"], self.signed
            scores[f"{kind}_f1"] = found["weighted_f1"], self.signed
        return {
            f"{score}_{name}": values[..., self.names.index(name)]
            for score, (values, names) in scores.items()
            for name in names
        }

    def details(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        """The summary again, by score and then by name."""
        found = self.summary(truth, answers)
        return {
            score: {name: found[key] for name in self.names if (key := f"{score}_{name}") in found}
            for score in OF_NUMBERS
        }

    def answer_columns(self, answers: np.ndarray) -> dict[str, Any]:
        return {f"predicted_{name}": answers[:, n] for n, name in enumerate(self.names)}

    def table(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, truth.T, strict=True)) | self.answer_columns(answers)
