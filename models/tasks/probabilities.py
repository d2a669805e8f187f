"""What the tasks with classes share: their names, cross-entropy and temperature scaling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np

from ...data_manifests import InputError, label_key, some, spellings
from .task import LabelCells, Task, Tensor

MOST_CLASSES = 200
ROC_POINTS = 101
TEMPERATURES = np.logspace(-1.3, 1.3, 105).tolist()


@dataclass(frozen=True)
class Probabilities(Task):
    @classmethod
    def written(cls, cells: LabelCells) -> list[str]:
        """The classes as the labels name them. By default each is a column."""
        prefix = cells.columns[0][: cells.columns[0].find("_") + 1]  # as in `votes_angry`
        is_shared = all(column.startswith(prefix) for column in cells.columns)
        return [column.removeprefix(prefix) if is_shared else column for column in cells.columns]

    def counts(self, cells: LabelCells, into: np.ndarray) -> np.ndarray:
        """Each row's truth. `into` is 1 where a written class counts towards one of `names`."""
        raise NotImplementedError

    def chosen(self, answers: np.ndarray) -> np.ndarray:
        """Whether each row names each class."""
        raise NotImplementedError

    def cross_entropy(self, scores: Tensor, truth: Tensor, axis: int = -1) -> Tensor:
        """Each output's part of the cross-entropy."""
        raise NotImplementedError

    @classmethod
    def of(cls, cells: LabelCells, merged: Mapping[str, str]) -> Self:
        names = sorted(set(spellings(_renamed(cls.written(cells), merged)).values()) - {""})
        if not 2 <= len(names) <= MOST_CLASSES:
            raise InputError(
                f"`{cells.target}` holds {len(names)} different values ({some(names)}), and a "
                f"classifier needs 2 to {MOST_CLASSES}. For numbers, give --task numbers."
            )
        return cls(cells.target, tuple(names), dict(merged))

    def read(self, cells: LabelCells) -> tuple[np.ndarray, list[str]]:
        renamed = _renamed(self.written(cells), self.merged)
        into = np.array([*map(label_key, renamed)], str)[:, None] == [*map(label_key, self.names)]
        unknown = sorted(set(compress(renamed, ~into.any(1))) - {""})
        return self.counts(cells, into.astype(np.float32)), unknown

    def finish(
        self, scores: Tensor, mean: Tensor, deviation: Tensor, temperature: Tensor
    ) -> Tensor:
        return scores / temperature

    def loss(self, scores: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        return (self.cross_entropy(scores.float(), truth) * weights).sum() / max(1, len(scores))

    def temperature(
        self, scores: Tensor, truth: Tensor, weights: Tensor, offset: Tensor | int = 0
    ) -> float:
        """The truth is softened as if one more clip had been wrong, so that a few clips, all
        right, do not prove certainty.
        """
        import torch

        soft = (truth * len(truth) + self.activate(truth[:1] * 0)) / (len(truth) + 1)
        # Outputs by clips: a softmax along a short last axis is slow.
        parts = torch.broadcast_tensors(scores.float(), torch.as_tensor(offset), soft, weights)
        said, shift, soft, mass = (part.to(scores.device).T.contiguous() for part in parts)
        losses = [
            (self.cross_entropy(said / value + shift, soft, 0) * mass).sum()
            for value in TEMPERATURES
        ]
        return TEMPERATURES[int(torch.stack(losses).argmin())]

    def answer_columns(self, answers: np.ndarray) -> dict[str, Any]:
        labels = [None if np.isnan(row[0]) else self.label(row) for row in answers]
        shares = {f"p_{name}": answers[:, n] for n, name in enumerate(self.names)}
        return {"predicted": labels} | shares

    def table(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
        table = {"label": [*map(self.label, truth)]} | self.answer_columns(answers)
        return {name: np.array(cells) for name, cells in table.items()}

    def per_class(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        """Each class against the rest."""

        def share(part: int, whole: int) -> float | None:
            return float(part / whole) if whole else None

        found, total, true, said = {}, len(truth), self.chosen(truth), self.chosen(answers)
        totals = zip((true & said).sum(0), true.sum(0), said.sum(0), strict=True)
        for n, (hits, support, predicted) in enumerate(totals):
            scores = found[self.names[n]] = {
                "support": int(support),
                "precision": share(hits, predicted),
                "sensitivity": share(hits, support),
                "specificity": share(total - support - predicted + hits, total - support),
                "f1": share(2 * hits, support + predicted),
                "auc": None,
                "roc": None,
            }
            if 0 < support < total:
                false, caught = _roc(true[:, n], answers[:, n])
                kept = np.unique(np.linspace(0, len(false) - 1, ROC_POINTS).round().astype(int))
                scores["auc"] = float(np.trapezoid(caught, false))
                scores["roc"] = np.stack([false[kept], caught[kept]], 1).round(4).tolist()
        return found


def _roc(true: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates. Importing scikit-learn for this would cost a run a second."""
    rank = np.unique(-answers, return_inverse=True)[1] + 1
    false, caught = (np.bincount(rank, side).cumsum() / side.sum() for side in (~true, true))
    return false, caught


def _renamed(written: Sequence[str], merged: Mapping[str, str]) -> list[str]:
    """The classes after `--map`, which applies to every spelling of a class."""
    new_names = {label_key(old): new for old, new in merged.items()}
    return [new_names.get(label_key(name), name) for name in written]
