"""The default model's first stage: linear probes of one feature, chosen on held-out speakers."""

from collections.abc import Callable, Iterator
from functools import cache

import torch
from torch import Tensor, nn

from ...data.batches import Series
from ...fitting import MOST_DEVIATIONS, weighted_mean
from ...tasks import Probabilities, Task
from .solvers import logistic, ridge

NARROW = 256  # rows of up to this many values also get a radial kernel
FREQUENCIES = 1024
KERNEL_GAMMA = 0.4  # for rows of unit length
PENALTIES = (0.25, 1.0, 4.0, 16.0, 64.0)
LOGISTIC_PENALTY = 0.06  # as a share of the ridge penalty
LAYER_TOLERANCE = 0.05  # a layer that explains this share less than the best has 1/e of its weight
MOST_LAYERS = 4
ROWS_AT_ONCE = 4096


class Probes(nn.Module):
    """Evidence for each output in each stretch of a clip, as a weighted mean over layers."""

    coefficients: Tensor
    layer_weights: Tensor
    frequencies: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        layers, width = shape[0] if len(shape) == 2 else 1, shape[-1]
        waves = FREQUENCIES if width <= NARROW and layers == 1 else 0
        self.linear_part = 0.5 if waves else 1.0
        self.register_buffer("frequencies", torch.randn(width, waves) * (2 * KERNEL_GAMMA) ** 0.5)
        self.register_buffer("coefficients", torch.zeros(layers, width + 2 * waves + 1, outputs))
        self.register_buffer("scale", torch.zeros(layers, width))
        self.register_buffer("layer_weights", torch.ones(layers) / layers)

    def design(self, means: Tensor, layers: slice = slice(None)) -> Tensor:
        """From clips' means, rows of (clips, layers, columns) that end in a constant.

        The training clips have about unit length in each layer. Random Fourier features stand for
        the kernel, so that no training clip need be kept.
        """
        limit, scale = MOST_DEVIATIONS / self.scale.shape[1] ** 0.5, self.scale[layers]
        rows = (means.reshape(-1, *scale.shape) * scale).clamp_(-limit, limit)
        angles = rows @ self.frequencies
        waves = [angles.cos() / FREQUENCIES**0.5, angles.sin() / FREQUENCIES**0.5]
        return torch.cat([rows.mul_(self.linear_part), *waves, torch.ones_like(rows[..., :1])], 2)

    def forward(self, series: Series, coefficients: Tensor | None = None) -> Series:
        """For each stretch: the whole clip's scores, plus that stretch's linear deviation from
        them.
        """
        weights = self.coefficients if coefficients is None else coefficients
        mean = series.mean()
        whole = self.design(mean).flatten(1) @ weights.flatten(0, 1)
        own = (series.values - mean[:, None]).flatten(2) * self.scale.flatten()
        linear = weights[:, : self.scale.shape[1]].flatten(0, 1)
        return series.having(whole[:, None] + own @ linear * self.linear_part)

    def _load(self, layer: int, means: Iterator[Tensor], x: Tensor) -> None:
        """Set one layer's scale from the clips' means, and fill `x` with its design."""
        width, row = self.scale.shape[1], 0
        for chunk in means:
            x[row : row + len(chunk), :width] = chunk
            row += len(chunk)
        parts = x.split(ROWS_AT_ONCE)
        squares = torch.stack([part[:, :width].square().sum(0) for part in parts]).sum(0)
        length = (squares * width / len(x)).sqrt()
        self.scale[layer] = torch.where(length > 1e-3, 1 / length, 0)
        for part in parts:
            part.copy_(self.design(part[:, :width], slice(layer, layer + 1))[:, 0])

    def fit(
        self,
        means: Callable[[int], Iterator[Tensor]],
        task: Task,
        y: Tensor,
        weights: Tensor,
        fold: Tensor,
        folds: int,
    ) -> Tensor:
        """Fit on each layer's means of clips, which come in the order of their `fold`. Gives the
        coefficients that leave out each fold.
        """
        sizes = fold.bincount(minlength=folds).tolist()
        x, mass = y.new_empty(len(y), self.coefficients.shape[1]), weights.mean(1, keepdim=True)
        centred, root = y - weighted_mean(y, mass), mass.sqrt()

        def held_out(found: Tensor) -> Tensor:
            return torch.cat([rows @ found[n] for n, rows in enumerate(x.split(sizes))])

        def explained(found: Tensor) -> float:
            """The share of variance in held-out speakers."""
            said, wanted = (held_out(found) * root).ravel(), (centred * root).ravel()
            return torch.cosine_similarity(said, wanted, 0).clamp(min=0).item() ** 2

        def blended(task: Probabilities, found: Tensor, penalty: float) -> Tensor:
            """Ridge and logistic regression make different mistakes, so their mean is better than
            either, unless some classes are rare: ridge is poor at those.
            """
            offset = task.link(weighted_mean(y, weights), 1e-6)

            def loss(tried: Tensor) -> float:
                held = held_out(tried)
                held = held / task.temperature(held, y, weights, offset)
                return task.loss(held + offset, y, weights).item()

            found = found / task.temperature(held_out(found), y, weights, offset)
            strength = LOGISTIC_PENALTY * penalty
            # With fewer clips than columns both fit every clip, so the ridge is a close start.
            start, steps = (found, 8) if len(x) <= x.shape[1] else (torch.zeros_like(found), 30)
            other = logistic(x, y, weights, task, fold, strength, offset, start, steps)
            return min((found + other) / 2, other, key=loss)

        best: list[tuple[float, int, Callable[[float], Tensor]]] = []
        for layer in range(len(self.scale)):
            self._load(layer, means(layer), x)
            solve = cache(ridge(x, centred, root, sizes))
            best.append((explained(solve(1.0)), layer, solve))
            best = sorted(best, key=lambda tried: -tried[0])[:MOST_LAYERS]
        gains = x.new_tensor([gain for gain, _, _ in best])
        parts = (gains / gains[0].clamp(min=1e-9) / LAYER_TOLERANCE).softmax(0)
        fitted, penalty = x.new_zeros(folds + 1, *self.coefficients.shape), None
        self.layer_weights.zero_()
        for (_, layer, solve), part in zip(best, parts, strict=True):
            if len(self.scale) > 1:
                self._load(layer, means(layer), x)
            penalty = penalty or max(PENALTIES, key=lambda value: explained(solve(value)))
            found = solve(penalty)
            if isinstance(task, Probabilities):
                found = blended(task, found, penalty)
            fitted[:, layer], self.layer_weights[layer] = part * found, part
        self.coefficients.copy_(fitted[-1])
        return fitted
