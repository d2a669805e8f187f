"""Losses, and the weights that even out rare classes."""

import numpy as np
import torch
from torch import Tensor, nn

from ..data.tasks import Task
from .options import WeightedOptions

REBALANCING_BINS = 20


def class_weights(task: Task, options: WeightedOptions, target: Tensor) -> Tensor:
    """A weight for each class; the mean over examples is 1."""
    shares = target.mean(0)
    if not task.classes or options.class_weights == "none":
        return torch.ones_like(shares)
    return torch.where(shares > 0, 1 / (shares * (shares > 0).sum()), 1)


def concordance(scores: Tensor, target: Tensor) -> Tensor:
    x, y = scores.mean(0), target.mean(0)
    covariance = ((scores - x) * (target - y)).mean(0)
    spread = scores.var(0, correction=0) + target.var(0, correction=0) + (x - y).square()
    return 2 * covariance / (spread + 1e-8)


def loss(task: Task, scores: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy, or 1 - CCC."""
    if not len(scores):
        return scores.sum()
    if task.classes:
        return nn.functional.cross_entropy(scores.float(), target, weights)
    return 1 - concordance(scores.float(), target).mean()


def rebalancing(task: Task, target: Tensor) -> Tensor:
    """Sampling weights that even out the classes, or 20 equal bins of each number."""
    if task.classes:
        bins = target.argmax(1, keepdim=True)
    else:
        low, high = target.aminmax(dim=0)
        shares = (target - low) / (high - low).clamp(min=1e-12)
        bins = (shares * REBALANCING_BINS).long().clamp(max=REBALANCING_BINS - 1)
    return torch.stack([1 / part.bincount()[part] for part in bins.T]).mean(0).cpu()


def hard_targets(task: Task, options: WeightedOptions, target: Tensor) -> list[np.ndarray]:
    """For scikit-learn: one-hot classes or the numbers, and a weight for each example."""
    target, weights = target.cpu(), torch.ones(len(target))
    if task.classes:
        weights = class_weights(task, options, target)[target.argmax(1)]
        target = torch.eye(target.shape[1])[target.argmax(1)]
    return [target.numpy(), weights.numpy()]
