"""Layers that several models share. Padding never affects a real row."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..data.batches import Batch, Series
from ..data.inputs import Input
from ..tasks import Task
from .alignment import align


def masked_softmax(scores: Tensor, mask: Tensor, dim: int = -1) -> Tensor:
    """Weights over the real entries; all zero where there is none."""
    return scores.float().masked_fill(~mask, -1e30).softmax(dim) * mask


def vectors(series: Series) -> Series:
    """One vector for each row: grids are averaged, and layers laid end to end."""
    values = series.values
    flat = values.flatten(2, -2).mean(2) if values.ndim > 4 else values.flatten(2)
    return series._replace(values=flat)


def dense(inputs: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout))


class Projections(nn.Module):
    """Each feature mapped to one width and put on the given steps."""

    def __init__(self, inputs: Sequence[Input], width: int) -> None:
        super().__init__()
        self.names, self.width = [item.name for item in inputs], width
        self.maps = nn.ModuleList(nn.Linear(item.width, width) for item in inputs)

    def each(self, batch: Batch, steps: Series, nearest: bool) -> list[tuple[Tensor, Tensor]]:
        found = []
        for name, layer in zip(self.names, self.maps, strict=True):
            series = vectors(batch[name])
            if series.mask.shape[1] > steps.mask.shape[1]:  # linear, so map whichever is shorter
                values, seen = align(series, steps, nearest)
                found.append((layer(values) * seen[..., None], seen))
            else:
                found.append(align(series._replace(values=layer(series.values)), steps, nearest))
        return found

    def forward(self, batch: Batch, steps: Series, nearest: bool = False) -> tuple[Tensor, Tensor]:
        """Their sum (clips, steps, width), and the steps at which there is any."""
        total = steps.values.new_zeros(*steps.mask.shape, self.width)
        present = torch.zeros_like(steps.mask)
        for values, seen in self.each(batch, steps, nearest):
            total, present = total + values, present | seen
        return total, present


class Lstm(nn.LSTM):
    """Always in float32. Autocast would give it float16, whose gradients underflow unscaled."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs, hidden, batch_first=True)

    def forward(self, values: Tensor) -> Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        with torch.autocast("cuda", enabled=False):
            return super().forward(values.float())[0]


class BiLstm(nn.Module):
    """Each clip is reversed within its own length, which is quicker than packing."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.ahead = Lstm(inputs, hidden)
        self.back = Lstm(inputs, hidden)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        indices = torch.arange(mask.shape[1], device=mask.device)
        mirror = torch.where(mask, mask.sum(1, keepdim=True) - 1 - indices, indices)[..., None]
        back = self.back(values.take_along_dim(mirror, 1)).take_along_dim(mirror, 1)
        return torch.cat([self.ahead(values), back], 2) * mask[..., None]


class Attention(nn.Module):
    """Multi-head attention that gives zero, not NaN, where there is nothing to attend to."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, queries: Tensor, keys: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and the weights (clips, queries, keys) averaged over heads."""
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(queries), self.key(keys), self.value(keys))
        )
        weights = masked_softmax(q @ k.mT / q.shape[-1] ** 0.5, mask[:, None, None])
        return self.out((weights.to(v.dtype) @ v).transpose(1, 2).flatten(2)), weights.mean(1)


def late_average(parts: list[tuple[Tensor, Tensor]], trust: Tensor, task: Task) -> Tensor:
    """The weighted mean of the probabilities, or numbers, of the branches that saw each clip."""
    scores, present = (torch.stack(each, 1) for each in zip(*parts, strict=True))
    shares = masked_softmax(trust.expand_as(present), present)[..., None]
    return task.link((task.activate(scores.float()) * shares).sum(1))
