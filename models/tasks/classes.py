"""One class for each clip, given outright or as raters' votes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...data_manifests import InputError
from .probabilities import Probabilities
from .task import LabelCells, Tensor, column_sums, ratio

CALIBRATION_BINS = 15
LEAST_PROBABILITY = float(np.finfo(np.float32).eps)


def reliability(truth: np.ndarray, answers: np.ndarray) -> tuple[float, list[dict[str, float]]]:
    """Expected calibration error of the top class, and its bins."""
    confidence, right = answers.max(1), answers.argmax(1) == truth.argmax(1)
    index = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    count, predicted, hits = (np.bincount(index, weights) for weights in (None, confidence, right))
    bins = [
        {"count": int(n), "confidence": float(s / n), "accuracy": float(h / n)}
        for n, s, h in zip(count, predicted, hits, strict=True)
        if n
    ]
    return float(np.abs(predicted - hits).sum() / len(answers)), bins


def confusion_scores(total: np.ndarray) -> dict[str, np.ndarray]:
    """From confusion matrices, true by predicted. Means cover the classes that occur."""
    hits, true, predicted = np.diagonal(total, 0, -2, -1), total.sum(-1), total.sum(-2)
    f1 = ratio(2 * hits, true + predicted)
    return {
        "accuracy": ratio(hits.sum(-1), true.sum(-1)),
        "uar": ratio(ratio(hits, true).sum(-1), (true > 0).sum(-1)),
        "macro_f1": ratio(f1.sum(-1), (true + predicted > 0).sum(-1)),
        "weighted_f1": ratio((f1 * true).sum(-1), true.sum(-1)),
    }


def _shares(counts: np.ndarray) -> np.ndarray:
    total = counts.sum(1, keepdims=True)
    return counts / np.where(total > 0, total, np.nan)


@dataclass(frozen=True)
class Classes(Probabilities):
    kind: str = field(init=False, default="classes")

    @classmethod
    def written(cls, cells: LabelCells) -> list[str]:
        if len(cells.columns) > 1:
            raise InputError(f"Classes are read from one column, and not from `{cells.target}`.")
        return cells.distinct

    def counts(self, cells: LabelCells, into: np.ndarray) -> np.ndarray:
        return _shares(into)[np.searchsorted(cells.distinct, cells.values[:, 0])]

    def chosen(self, answers: np.ndarray) -> np.ndarray:
        return np.eye(len(self.names), dtype=bool)[answers.argmax(1)]

    def activate(self, scores: Tensor, axis: int = -1) -> Tensor:
        return scores.softmax(axis)

    def link(self, answers: Tensor, floor: float = 1e-8) -> Tensor:
        return (answers + floor).log()

    def cross_entropy(self, scores: Tensor, truth: Tensor, axis: int = -1) -> Tensor:
        return -truth * scores.log_softmax(axis)

    def class_weights(self, truth: Tensor, prior: Tensor, power: float) -> Tensor:
        rarity = prior.where(prior > 0, 1) ** -power
        return (truth @ rarity / (prior @ rarity))[:, None].expand_as(truth)

    def strata(self, truth: Tensor) -> Tensor:
        return truth.argmax(1, keepdim=True)

    @property
    def compared(self) -> list[str]:
        return ["accuracy", "uar", "macro_f1", "weighted_f1"]

    def sums(self, truth: np.ndarray, answers: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Confusion matrices, true by predicted."""
        count, width = group.max() + 1, len(self.names)
        cells = (group * width + truth.argmax(1)) * width + answers.argmax(1)
        return np.bincount(cells, minlength=count * width**2).reshape(count, width, width)

    def headline(self, total: np.ndarray) -> dict[str, np.ndarray]:
        return confusion_scores(total)

    def summary(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        error, _ = reliability(truth, answers)
        return super().summary(truth, answers) | {"calibration_error": error}

    def details(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        confusion = self.chosen(truth).T.astype(float) @ self.chosen(answers)
        return {
            "classes": list(self.names),
            "confusion": confusion.astype(int).tolist(),
            "per_class": self.per_class(truth, answers),
            "reliability": reliability(truth, answers)[1],
        }

    def label(self, answer: np.ndarray) -> str:
        return self.names[int(np.argmax(answer))]


@dataclass(frozen=True)
class Soft(Classes):
    """Learns each class's share of the votes. Class scores are against the majority vote."""

    kind: str = field(init=False, default="soft")

    @classmethod
    def written(cls, cells: LabelCells) -> list[str]:
        if len(cells.columns) < 2 or (cells.numbers < 0).any():
            raise InputError(
                "Votes or shares are read from a column for each class, as in --target 'votes_*', "
                f"and none is negative. `{cells.target}` is not like that."
            )
        return Probabilities.written(cells)

    def counts(self, cells: LabelCells, into: np.ndarray) -> np.ndarray:
        return _shares(cells.numbers @ into)

    @property
    def compared(self) -> list[str]:
        return [*super().compared, "cross_entropy"]

    def sums(self, truth: np.ndarray, answers: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Below each confusion matrix is a row of each class's part of the cross-entropy."""
        cross_entropy = -truth * np.log(answers.astype(float).clip(LEAST_PROBABILITY))
        below = column_sums([cross_entropy], group).transpose(0, 2, 1)
        return np.concatenate([super().sums(truth, answers, group), below], 1)

    def headline(self, total: np.ndarray) -> dict[str, np.ndarray]:
        confusion, cross_entropy = total[..., :-1, :], total[..., -1, :]
        entropy = ratio(cross_entropy.sum(-1), confusion.sum((-1, -2)))
        return super().headline(confusion) | {"cross_entropy": entropy}

    def table(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
        shares = {f"share_{name}": truth[:, n] for n, name in enumerate(self.names)}
        return super().table(truth, answers) | shares
