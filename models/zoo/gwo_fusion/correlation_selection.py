"""Correlation-based feature selection (Hall, 1999), as a greedy forward search."""

import torch
from torch import Tensor


def relevance(x: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Each column's absolute correlation with the target's columns, averaged by `weights`."""
    x, target = x - x.mean(0), target - target.mean(0)
    sizes = x.square().sum(0).sqrt()[:, None] * target.square().sum(0).sqrt()
    return ((x.T @ target).abs() / sizes.clamp(min=1e-12)) @ weights


def select(x: Tensor, relevant: Tensor, fewest: int, most: int) -> Tensor:
    """Columns that raise the merit `k * r_cf / sqrt(k + k * (k - 1) * r_ff)`, best first.

    The search ends when no column raises it, but not before it has `fewest`.
    """
    unit = torch.nn.functional.normalize(x - x.mean(0), dim=0).T.contiguous()
    overlap = torch.zeros_like(relevant)  # each column's summed correlation with the chosen
    free = torch.ones_like(relevant, dtype=torch.bool)
    chosen: list[int] = []
    best = gained = shared = 0.0
    while len(chosen) < min(most, len(relevant)):
        merits = (gained + relevant) / (len(chosen) + 1 + 2 * (shared + overlap)).sqrt()
        column = int(merits.masked_fill(~free, -1).argmax())
        if merits[column] <= best and len(chosen) >= fewest:
            break
        best = float(merits[column])
        gained, shared = gained + float(relevant[column]), shared + float(overlap[column])
        overlap += (unit @ unit[column]).abs()
        free[column] = False
        chosen.append(column)
    return torch.tensor(chosen, dtype=torch.long, device=x.device)
