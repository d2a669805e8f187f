"""The default model's first stage: linear probes of one feature, chosen on held-out speakers."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from ...data.batches import Series
from ...fitting.loop import weighted_mean
from ...fitting.model import MOST_DEVIATIONS
from ...tasks import Probabilities, Task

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


def ridge(x: Tensor, y: Tensor, root: Tensor, sizes: list[int]) -> Callable[[float], Tensor]:
    """A function from the penalty to the weights fitted without each fold in turn, then with all:
    (folds + 1, columns, outputs).

    The rows come fold by fold, in these `sizes`. `root` is the square root of each row's weight.
    """
    parts = [slice(*edges) for edges in pairwise(accumulate(sizes, initial=0))]
    if len(x) <= x.shape[1]:
        return _by_rows(x * root, y * root, parts)
    grams, crosses = x.new_empty(len(parts), x.shape[1], x.shape[1]), []
    for gram, rows in zip(grams, parts, strict=True):
        part = x[rows] * root[rows]
        torch.mm(part.T, part, out=gram)
        crosses.append(part.T @ (y * root)[rows])

    def solve(penalty: float) -> Tensor:
        gram, cross = grams.sum(0), torch.stack(crosses).sum(0)
        gram.diagonal().add_(penalty)
        own = zip([*grams, 0], [*crosses, 0], strict=True)
        factored = ((torch.linalg.cholesky(gram - a), cross - b) for a, b in own)
        return torch.stack([torch.cholesky_solve(b, factor) for factor, b in factored])

    return solve


def _by_rows(x: Tensor, y: Tensor, parts: list[slice]) -> Callable[[float], Tensor]:
    """With fewer rows than columns, one inverse of the rows' Gram matrix serves every fold."""
    # NumPy sees that the product is symmetric, and computes half of it.
    gram = torch.from_numpy((rows := x.numpy()) @ rows.T) if x.is_cpu else x @ x.T

    def solve(penalty: float) -> Tensor:
        penalised = gram.diagonal_scatter(gram.diagonal() + penalty)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(penalised.T))  # LAPACK's order
        dual = inverse @ y
        duals = [
            dual - inverse[:, rows] @ torch.linalg.solve(inverse[rows, rows], dual[rows])
            for rows in parts
        ]
        return (x.T @ torch.cat([*duals, dual], 1)).unflatten(1, (-1, y.shape[1])).transpose(0, 1)

    return solve


def logistic(
    x: Tensor,
    y: Tensor,
    weights: Tensor,
    task: Probabilities,
    fold: Tensor,
    penalty: float,
    offset: Tensor,
    start: Tensor,
    steps: int = 30,
) -> Tensor:
    """The same for logistic regression, all folds in one L-BFGS search.

    `weights` has the shape of `y`. `offset` is added to every row's logits. The search begins
    at the weights `start`.
    """
    folds = len(start) - 1
    found = start.permute(1, 2, 0).flatten(1).clone(memory_format=torch.contiguous_format)
    # Rows by outputs by folds: a softmax along a short last axis is slow.
    mass = weights[..., None] * (fold[:, None, None] != torch.arange(folds + 1, device=x.device))
    wanted = y[..., None]

    def cost() -> Tensor:
        logits = (x @ found).view_as(mass) + offset[:, None]
        errors = (task.activate(logits, 1) - wanted) * mass
        found.grad = x.T @ errors.flatten(1) + penalty * found
        return (
            penalty / 2 * found.square().sum()
            + (task.cross_entropy(logits, wanted, 1) * mass).sum()
        )

    torch.optim.LBFGS([found], 1, steps, history_size=6, line_search_fn="strong_wolfe").step(cost)
    return found.view(x.shape[1], -1, folds + 1).permute(2, 0, 1)
