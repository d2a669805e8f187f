"""Linear models, each solved together with its cross-validation."""

from collections.abc import Callable
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from ...tasks import Probabilities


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
