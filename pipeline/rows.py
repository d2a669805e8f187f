"""Timed rows: what flows between operators, and what the store returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Row(NamedTuple):
    """One value, and the seconds that it covers on its recording's clock."""

    value: Any
    start: float
    end: float
    valid: bool = True


@dataclass(frozen=True, eq=False)
class Rows:
    """Arrays that share their first axis. Times are seconds on the recording's clock."""

    values: np.ndarray
    start: np.ndarray
    end: np.ndarray
    valid: np.ndarray
    reason: str | None = None
    """Why there are no rows, such as "no face"; None where there are some."""
    columns: tuple[str, ...] | None = None
    """Names along the last axis, for features that have them."""

    @classmethod
    def of(
        cls, values: ArrayLike, start: ArrayLike, end: ArrayLike, valid: ArrayLike = True
    ) -> "Rows":
        """Rows from anything array-like. One time or one flag stands for every row."""
        array = np.asarray(values)

        def spread(given: ArrayLike, dtype: type) -> np.ndarray:
            return np.full(len(array), given, dtype)

        return cls(array, spread(start, float), spread(end, float), spread(valid, bool))

    @classmethod
    def stack(cls, rows: Sequence[Row]) -> "Rows":
        return cls.of(*zip(*rows, strict=True))

    @classmethod
    def empty(cls, reason: str) -> "Rows":
        return cls(np.zeros(0, np.float32), np.zeros(0), np.zeros(0), np.zeros(0, bool), reason)

    def __len__(self) -> int:
        return len(self.start)

    def __iter__(self) -> Iterator[Row]:
        return map(Row, self.values, self.start.tolist(), self.end.tolist(), self.valid.tolist())

    def __repr__(self) -> str:
        if not len(self):
            return f"Rows(empty: {self.reason})"
        shape = " x ".join(map(str, self.values.shape))
        span = f"{self.start[0]:.2f} to {self.end[-1]:.2f} s"
        return f"Rows({shape} {self.values.dtype}, {span}, {self.valid.sum()} valid)"
