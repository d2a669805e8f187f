"""Putting features of different rates on the same steps, by their stored times."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..data.batches import Batch, Series
from ..data.inputs import Input


def _edges(start: float, end: float, centres: np.ndarray, seconds: float) -> np.ndarray:
    marks = [start - seconds / 2, *centres.clip(start, end), end + seconds / 2]
    gaps = [np.linspace(a, b, 1 + max(1, round((b - a) / seconds)))[1:] for a, b in pairwise(marks)]
    filled = np.concatenate(gaps)[:-1]
    return np.concatenate([[start], (filled[1:] + filled[:-1]) / 2, [end]])


def steps_of(
    batch: Batch, inputs: Sequence[Input], seconds: float, most: int, lead: Input | None = None
) -> Series:
    """Steps that tile each clip: one for each row of `lead`, and every `seconds` where it has none.

    Inputs that all describe the whole clip get one step. The values are ones.
    """
    spans = batch.timing.span.tolist()
    if all(item.single for item in inputs):
        edges = [np.array(span) for span in spans]
    else:
        centres = [np.zeros(0)] * len(spans)
        if lead and not lead.single:
            _, mask, times = batch.timing[lead.name]
            pairs = zip(times.mean(2).cpu().numpy(), mask.cpu().numpy(), strict=True)
            centres = [row[real] for row, real in pairs]
        edges = [
            _edges(start, end, found, max(seconds, (end - start) / most))
            for (start, end), found in zip(spans, centres, strict=True)
        ]
    times = np.zeros((len(edges), max(map(len, edges)) - 1, 2))
    mask = np.zeros(times.shape[:2], bool)
    for index, row in enumerate(edges):
        times[index, : len(row) - 1] = np.stack([row[:-1], row[1:]], 1)
        mask[index, : len(row) - 1] = True
    real, edges = (
        torch.from_numpy(a).to(batch.span.device, non_blocking=True) for a in (mask, times)
    )
    return Series(real.float(), real, edges)


def even_steps(batch: Batch, count: int) -> Series:
    """The same number of equal steps in every clip."""
    shares = torch.linspace(0, 1, count + 1, dtype=batch.span.dtype, device=batch.span.device)
    edges = torch.lerp(batch.span[:, :1], batch.span[:, 1:], shares)
    mask = torch.ones_like(edges[:, 1:], dtype=torch.bool)
    return Series(mask.float(), mask, torch.stack([edges[:, :-1], edges[:, 1:]], 2))


def align(series: Series, steps: Series, nearest: bool = False) -> tuple[Tensor, Tensor]:
    """For each step, the mean of the rows that overlap it, and whether there are any.

    With `nearest`, a step that no row overlaps takes the closest row.
    """
    rows, step = series.times[:, None], steps.times[:, :, None]
    # Seconds in common, (clips, steps, rows); negative for the gap between them.
    shared = torch.minimum(rows[..., 1], step[..., 1]) - torch.maximum(rows[..., 0], step[..., 0])
    real = series.mask[:, None] & steps.mask[:, :, None]
    instant = (shared >= 0) & (rows[..., 1] == rows[..., 0])
    weights = torch.where(real & ((shared > 1e-6) | instant), shared.clamp(min=1e-6), 0)
    if nearest:
        closest = shared.masked_fill(~real, -torch.inf).argmax(2, keepdim=True)
        fallback = torch.zeros_like(weights).scatter_(2, closest, 1.0) * real
        weights = torch.where(weights.sum(2, keepdim=True) > 0, weights, fallback)
    total = weights.sum(2, keepdim=True)
    values = series.values
    mixed = (weights / total.clamp(min=1e-12)).to(values.dtype) @ values.flatten(2)
    return mixed.unflatten(2, values.shape[2:]), total[..., 0] > 0
