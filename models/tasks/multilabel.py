"""Any number of labels for each clip, each of them present or absent."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...data_manifests import NO_VALUE, InputError
from .probabilities import Probabilities
from .task import LabelCells, Tensor, column_sums, ratio

THRESHOLD = 0.5
BRACKETED = re.compile(r"""\[[0-9., ]*\]|(?:[\[({]|c\() *(?:np\.str_\()?['"].*[\])}]""", re.DOTALL)
"""A list of codes or quoted names, as Python, NumPy, JSON or R write it."""


def listed(cell: str) -> list[str]:
    """The labels in a cell such as `angry;sad` or `['angry', 'sad']`."""
    if BRACKETED.fullmatch(cell):
        parts = map("".join, re.findall(r"""'([^']*)'|"([^"]*)"|([0-9.]*[0-9])""", cell))
        with suppress(ValueError):  # JSON escapes letters such as é
            parts = [str(item) for item in json.loads(cell) if item is not None]
    else:
        parts = re.split("[;|,]", cell[1:-1] if cell[:1] + cell[-1:] == "[]" else cell)
    return [name for part in parts if (name := part.strip()) and name not in NO_VALUE]


@dataclass(frozen=True)
class Multilabel(Probabilities):
    kind: str = field(init=False, default="multilabel")

    @classmethod
    def written(cls, cells: LabelCells) -> list[str]:
        if len(cells.columns) == 1:
            return sorted({name for cell in cells.distinct for name in listed(cell)})
        if (odd := np.setdiff1d(cells.numbers[~np.isnan(cells.numbers)], (0, 1))).size:
            raise InputError(
                f"Columns of labels hold 0 and 1, and `{cells.target}` holds {odd[0]:g}."
            )
        return super().written(cells)

    def counts(self, cells: LabelCells, into: np.ndarray) -> np.ndarray:
        if len(cells.columns) > 1:
            return (cells.numbers @ into).clip(max=1)
        written = self.written(cells)
        present = np.array([np.isin(written, listed(cell)) for cell in cells.distinct])
        return (present @ into).clip(max=1)[np.searchsorted(cells.distinct, cells.values[:, 0])]

    def chosen(self, answers: np.ndarray) -> np.ndarray:
        return answers > THRESHOLD

    def activate(self, scores: Tensor, axis: int = -1) -> Tensor:
        return scores.sigmoid()

    def link(self, answers: Tensor, floor: float = 1e-8) -> Tensor:
        return (answers + floor).log() - ((1 - answers).clamp(min=0) + floor).log()

    def cross_entropy(self, scores: Tensor, truth: Tensor, axis: int = -1) -> Tensor:
        from torch.nn.functional import softplus

        return softplus(scores) - truth * scores

    def class_weights(self, truth: Tensor, prior: Tensor, power: float) -> Tensor:
        present, absent = (share.where(share > 0, 1) ** -power for share in (prior, 1 - prior))
        return absent.lerp(present, truth) / absent.lerp(present, prior)

    def strata(self, truth: Tensor) -> Tensor:
        return (truth > THRESHOLD).long()

    @property
    def compared(self) -> list[str]:
        return ["macro_f1", "micro_f1", "weighted_f1"]

    def sums(self, truth: np.ndarray, answers: np.ndarray, group: np.ndarray) -> np.ndarray:
        true, said = self.chosen(truth), self.chosen(answers)
        return column_sums([true & said, true, said], group)

    def headline(self, total: np.ndarray) -> dict[str, np.ndarray]:
        """Means cover the labels that occur."""
        hits, true, predicted = np.moveaxis(total, -1, 0)
        f1 = ratio(2 * hits, true + predicted)
        return {
            "macro_f1": ratio(f1.sum(-1), (true + predicted > 0).sum(-1)),
            "micro_f1": ratio(2 * hits.sum(-1), (true + predicted).sum(-1)),
            "weighted_f1": ratio((f1 * true).sum(-1), true.sum(-1)),
        }

    def summary(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        """A label's AUC is the share of pairs of a positive and a negative that are in order."""
        from scipy.stats import rankdata

        true = self.chosen(truth)
        positives = true.sum(0)
        pairs = positives * (len(true) - positives)
        ordered = (rankdata(answers, axis=0) * true).sum(0) - positives * (positives + 1) / 2
        auc = ratio(ordered, pairs)[pairs > 0].mean() if pairs.any() else 0.5
        return super().summary(truth, answers) | {"macro_auc": float(auc)}

    def details(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        return {"classes": list(self.names), "per_class": self.per_class(truth, answers)}

    def label(self, answer: np.ndarray) -> str:
        return ";".join(name for name, p in zip(self.names, answer, strict=True) if p > THRESHOLD)
