"""What every task provides: how labels are read, learned and scored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...data_manifests import InputError, numeric_cells

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = Any  # so that reading a run needs no torch

TRUTH_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass(frozen=True)
class LabelCells:
    """Labels as they were written, with a row for each clip or each labelled frame."""

    target: str
    columns: tuple[str, ...]
    values: np.ndarray
    """(rows, columns), of text or of numbers."""

    @cached_property
    def distinct(self) -> list[str]:
        return np.unique(self.values).tolist()

    @cached_property
    def numeric(self) -> dict[str, float]:
        """The value of each distinct cell that has one."""
        words = {c: TRUTH_VALUES[c.lower()] for c in self.distinct if c.lower() in TRUTH_VALUES}
        return numeric_cells(self.distinct) | words

    @property
    def words(self) -> list[str]:
        """The distinct cells that are not numbers."""
        is_text = self.values.dtype.kind == "U"
        return [cell for cell in self.distinct if cell not in self.numeric] if is_text else []

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a value is missing."""
        if self.values.dtype.kind != "U":
            return self.values
        if words := self.words:
            raise InputError(f"`{self.target}` holds '{words[0]}', which is not a number.")
        values = np.array([self.numeric[cell] for cell in self.distinct])
        return values[np.searchsorted(self.distinct, self.values)]


@dataclass(frozen=True)
class Task:
    """Models, the training loop and the metrics ask the task, whichever it is.

    A model's *scores* are logits or numbers. `activate` turns them into *answers*, which are
    probabilities or numbers, as the *truth* is. Each has a column for each of `names`.
    """

    target: str
    """Manifest columns, separated by commas, or `frames`."""
    names: tuple[str, ...]
    merged: dict[str, str] = field(default_factory=dict)
    """New names for classes, as `--map` gives them. An empty name drops the class."""
    kind: str = field(init=False, default="")
    """As in `--task`."""

    @property
    def per_frame(self) -> bool:
        return self.target == "frames"

    # Reading labels

    @classmethod
    def of(cls, cells: LabelCells, merged: Mapping[str, str]) -> Self:
        raise NotImplementedError

    def read(self, cells: LabelCells) -> tuple[np.ndarray, list[str]]:
        """The truth, NaN in rows that have none, and any classes that this task lacks."""
        raise NotImplementedError

    # Learning

    def activate(self, scores: Tensor, axis: int = -1) -> Tensor:
        return scores

    def link(self, answers: Tensor, floor: float = 1e-8) -> Tensor:
        """The inverse of `activate`. `floor` is added to probabilities."""
        return answers

    def standardise(self, truth: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
        return truth

    def finish(
        self, scores: Tensor, mean: Tensor, deviation: Tensor, temperature: Tensor
    ) -> Tensor:
        """A model's raw scores, calibrated and in the labels' own units."""
        raise NotImplementedError

    def loss(self, scores: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        """`weights` has the shape of `truth`."""
        raise NotImplementedError

    def class_weights(self, truth: Tensor, prior: Tensor, power: float) -> Tensor:
        """A weight for each value of `truth`: its class's rarity in `prior`, to this power."""
        return truth.new_ones(truth.shape)

    def strata(self, truth: Tensor) -> Tensor:
        """Columns of bin numbers, which rebalancing draws from equally often."""
        raise NotImplementedError

    def temperature(
        self, scores: Tensor, truth: Tensor, weights: Tensor, offset: Tensor | int = 0
    ) -> float:
        """The divisor of held-out scores that calibrates them best."""
        return 1.0

    # Scoring

    @property
    def compared(self) -> list[str]:
        """The scores by which runs are compared."""
        raise NotImplementedError

    @property
    def leads(self) -> list[str]:
        """The scores that are shown first, and that a search maximises."""
        return self.compared[:2]

    def sums(self, truth: np.ndarray, answers: np.ndarray, group: np.ndarray) -> np.ndarray:
        """For each group, totals that can be added up and then given to `headline`."""
        raise NotImplementedError

    def headline(self, total: np.ndarray) -> dict[str, np.ndarray]:
        """Scores from `sums`, over any leading axes."""
        raise NotImplementedError

    def summary(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        scores = self.headline(self.sums(truth, answers, np.zeros(len(truth), int))[0])
        return {name: float(value) for name, value in scores.items()}

    def details(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        """The rest of what metrics.json holds for this task."""
        raise NotImplementedError

    # Writing answers

    def label(self, answer: np.ndarray) -> str | None:
        """One row's class or classes, if the task has any."""
        return None

    def answer_columns(self, answers: np.ndarray) -> dict[str, Any]:
        """For a table: arrays of numbers, or lists of text."""
        raise NotImplementedError

    def table(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, np.ndarray]:
        """Columns for predictions.csv."""
        raise NotImplementedError


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide, and return 0 for a zero denominator."""
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 1e-12)


def column_sums(parts: list[np.ndarray], group: np.ndarray) -> np.ndarray:
    """Arrays of (rows, outputs) summed within groups: (groups, outputs, parts)."""
    return np.array([[np.bincount(group, column) for column in part.T] for part in parts]).T
