"""Linear models, each solved together with its cross-validation."""

import torch
from torch import Tensor


def ridge(x: Tensor, y: Tensor, fold: Tensor, folds: int, penalty: float) -> Tensor:
    """Weights fitted without each fold in turn, then with all: (folds + 1, columns, outputs).

    With fewer rows than columns, one inverse of the rows' Gram matrix serves every fold.
    """
    parts = [torch.nonzero(fold == n)[:, 0] for n in range(folds)]
    if len(x) <= x.shape[1]:
        gram = x @ x.T
        gram.diagonal().add_(penalty)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        dual = inverse @ y
        duals = [
            dual - inverse[:, rows] @ torch.linalg.solve(inverse[rows][:, rows], dual[rows])
            for rows in parts
        ]
        return (x.T @ torch.cat([*duals, dual], 1)).unflatten(1, (folds + 1, -1)).transpose(0, 1)
    moments = [(part.T @ part, part.T @ y[rows]) for rows in parts for part in [x[rows]]]
    gram, cross = (torch.stack(each).sum(0) for each in zip(*moments, strict=True))
    gram.diagonal().add_(penalty)
    systems = [*((gram - own, cross - own_cross) for own, own_cross in moments), (gram, cross)]
    return torch.stack([torch.cholesky_solve(b, torch.linalg.cholesky(a)) for a, b in systems])


def logistic(
    x: Tensor, y: Tensor, fold: Tensor, folds: int, penalty: float, offset: Tensor, steps: int = 30
) -> Tensor:
    """The same for logistic regression, all folds in one L-BFGS search.

    `y` is one-hot, times each row's weight. `offset` is added to every row's logits.
    """
    weights = x.new_zeros(x.shape[1], (folds + 1) * y.shape[1])
    # Rows by outputs by folds: a softmax along a short last axis is slow.
    seen = fold[:, None, None] != torch.arange(folds + 1, device=x.device)
    wanted = y[..., None] * seen
    mass = wanted.sum(1, keepdim=True)

    def cost() -> Tensor:
        logs = ((x @ weights).view_as(wanted) + offset[:, None]).log_softmax(1)
        weights.grad = x.T @ (logs.exp() * mass - wanted).flatten(1) + penalty * weights
        return penalty / 2 * weights.square().sum() - (wanted * logs).sum()

    torch.optim.LBFGS([weights], 1, steps, history_size=6, line_search_fn="strong_wolfe").step(cost)
    return weights.view(x.shape[1], -1, folds + 1).permute(2, 0, 1)
