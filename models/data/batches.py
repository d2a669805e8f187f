"""Padded batches, and what is done to a clip's stored rows on their way into one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Series(NamedTuple):
    """One feature of several clips. Real rows come first; a clip that lacks it has none."""

    values: Tensor
    """(clips, rows, ...)"""
    mask: Tensor
    """(clips, rows): true for real rows."""
    times: Tensor
    """(clips, rows, 2): start and end in seconds."""

    @property
    def present(self) -> Tensor:
        return self.mask[:, 0]

    def having(self, values: Tensor) -> Series:
        """A series of these values with this one's mask and times. Padding is zeroed."""
        mask = self.mask.reshape(*self.mask.shape, *[1] * (values.ndim - 2))
        # On a CPU this product is several times as fast as `torch.where`.
        return Series(values * mask.to(values.dtype), self.mask, self.times)

    def mean(self) -> Tensor:
        """Over real rows; zero where there are none."""
        total = self.having(self.values).values.sum(1)
        return total / self.mask.sum(1).clamp(min=1).reshape(-1, *[1] * (total.ndim - 1))


def real_rows(mask: Tensor, device: torch.device) -> tuple[Tensor, ...]:
    """Indices for a mask on the host. Indexing by a GPU's own mask would wait to count it."""
    return tuple(part.to(device, non_blocking=True) for part in mask.nonzero(as_tuple=True))


@dataclass(frozen=True)
class Batch:
    """Several clips. `batch["mfcc"]` is a `Series`."""

    features: dict[str, Series]
    span: Tensor
    """(clips, 2): start and end in seconds."""
    target: Tensor
    """(clips, outputs): the share of each class, or the numbers."""
    frames: Series | None = None
    """Targets for each labelled frame, where labels are per frame."""
    ids: tuple[str, ...] = ()
    weight: Tensor | None = None
    """(clips,): how much each counts in training."""
    on_host: Batch | None = None
    """Its spans, masks and times as the host has them."""

    @property
    def timing(self) -> Batch:
        """A batch whose spans, masks and times can be read without waiting for a GPU."""
        return self.on_host or self

    def __getitem__(self, name: str) -> Series:
        return self.features[name]

    def __len__(self) -> int:
        return len(self.span)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        return replace(
            self,
            features={name: Series(*map(change, series)) for name, series in self.features.items()},
            span=change(self.span),
            target=change(self.target),
            frames=self.frames and Series(*map(change, self.frames)),
            weight=None if self.weight is None else change(self.weight),
        )

    def to(self, device: torch.device | str) -> Batch:
        return self._map(lambda tensor: tensor.to(device, non_blocking=tensor.is_pinned()))

    def pin_memory(self) -> Batch:
        return self._map(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)


@dataclass(frozen=True)
class Reading:
    """How a feature's rows are reduced for a model, once and for each clip separately."""

    rows: int | None = None
    """Longer clips are averaged in this many equal runs."""
    spread: bool = False
    """Append each run's contribution to the clip's standard deviation, so that their mean is that
    deviation.
    """
    grid: bool = True
    """Keep a spatial grid, rather than average it."""
    flat: bool = False
    """Lay a grid's cells end to end, as one vector."""

    def shape(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        *outer, last = [math.prod(stored)] if self.flat else stored
        return (*(outer if self.grid or len(outer) < 2 else ()), last * (1 + self.spread))

    def apply(self, values: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = len(values)
        values = values.reshape(count, -1) if self.flat else values
        kept = min(count, self.rows or count)
        pooled = not self.grid and values.ndim > 3
        if kept == count and not self.spread and not pooled:
            return values, times
        rows = torch.from_numpy(values).float()  # torch converts float16 far faster than numpy
        rows = rows.flatten(1, -2).mean(1) if pooled else rows
        edges = np.arange(kept + 1) * count // kept
        run = torch.from_numpy(np.repeat(np.arange(kept), np.diff(edges)))
        sizes = torch.from_numpy(np.diff(edges)).reshape(-1, *[1] * (rows.ndim - 1))

        def by_run(part: Tensor) -> Tensor:
            return part.new_zeros(kept, *part.shape[1:]).index_add_(0, run, part) / sizes

        means = by_run(rows)
        times = np.stack([times[edges[:-1], 0], times[edges[1:] - 1, 1]], 1)
        if not self.spread:
            return means.numpy().astype(values.dtype), times
        squares = by_run((rows - means.mean(0)).square_())
        deviations = squares / squares.mean(0).sqrt().clamp(min=1e-12)
        return torch.cat([means, deviations], -1).numpy(), times
