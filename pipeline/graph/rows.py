"""Timed rows: what flows between operators, and what the store returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...data_manifests import some

if TYPE_CHECKING:
    import pandas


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
    ) -> Rows:
        """Rows from anything array-like. One time or one flag stands for every row."""
        array = np.asarray(values)

        def spread(given: ArrayLike, dtype: type) -> np.ndarray:
            return np.full(len(array), given, dtype)

        return cls(array, spread(start, float), spread(end, float), spread(valid, bool))

    @classmethod
    def stack(cls, rows: Sequence[Row]) -> Rows:
        return cls.of(*zip(*rows, strict=True))

    @classmethod
    def empty(cls, reason: str) -> Rows:
        return cls(np.zeros(0, np.float32), np.zeros(0), np.zeros(0), np.zeros(0, bool), reason)

    def to_pandas(self) -> pandas.DataFrame:
        """`start`, `end`, `valid`, and a column for each value, missing in rows that are not valid.

        Values without names are numbered along each axis, as in `0` or `3_12`.
        """
        import pandas

        names = value_names(self.values.shape[1:], self.columns, is_empty=not len(self))
        own = {"start": self.start, "end": self.end, "valid": self.valid}
        values = self.values.reshape(len(self), len(names))
        values = values.astype(np.float32) if values.dtype == np.float16 else values  # for pandas
        table = pandas.DataFrame(values, columns=[f"value_{n}" if n in own else n for n in names])
        if not self.valid.all():
            table = table.where(np.broadcast_to(self.valid[:, None], table.shape))
        table = pandas.concat([pandas.DataFrame(own), table], axis=1)
        table.attrs["reason"] = self.reason
        return table

    def __len__(self) -> int:
        return len(self.start)

    def __iter__(self) -> Iterator[Row]:
        columns = self.start.tolist(), self.end.tolist(), self.valid.tolist()
        return map(Row, self.values, *columns, strict=True)

    def __repr__(self) -> str:
        if not len(self):
            return f"Rows(empty: {self.reason})"
        shape = " x ".join(map(str, self.values.shape))
        span = f"{self.start[0]:.2f} to {self.end[-1]:.2f} s"
        dtype = "text" if self.values.dtype.kind == "U" else self.values.dtype
        named = (
            f"; {some(self.columns, 6 if len(self.columns) <= 6 else 1)}" if self.columns else ""
        )
        return f"Rows({shape} {dtype}, {span}, {self.valid.sum()} valid{named})"


def concatenate(blocks: Sequence[Rows]) -> Rows:
    parts = zip(*((b.values, b.start, b.end, b.valid) for b in blocks), strict=True)
    values, start, end, valid = map(np.concatenate, parts)
    return Rows(values, start, end, valid)


def value_names(
    shape: tuple[int, ...], columns: Sequence[str] | None, is_empty: bool = False
) -> list[str]:
    """A name for each value of a row. With no rows, the shape is not known and the columns tell."""
    axes: list[Sequence[Any]] = [range(size) for size in shape]
    if columns and (is_empty or shape[-1:] == (len(columns),)):
        axes[-1:] = [columns]
    return ["_".join(map(str, index)) or "value" for index in product(*axes)]
