"""How much each training example counts: its own weight, and its class's."""

import torch
from torch import Tensor

from ..data.examples import Examples
from ..tasks import Task
from .options import WeightedOptions

POWERS = {"none": 0.0, "damped": 1 / 3, "balanced": 1.0}


class Weighting:
    """Weights whose mean over the training examples is 1."""

    def __init__(self, task: Task, options: WeightedOptions, train: Examples) -> None:
        self.task, self.power = task, POWERS[options.class_weights]
        self.rebalances = options.rebalances
        self.prior = weighted_mean(train.target, train.weight[:, None])
        self.unit = train.weight.mean().clamp(min=1e-12)

    def __call__(self, truth: Tensor, weight: Tensor) -> Tensor:
        """A weight for each value of `truth`, given each row's own."""
        return self.task.class_weights(truth, self.prior, self.power) * weight[:, None] / self.unit

    def of(self, examples: Examples) -> Tensor:
        """For a fit on all examples at once. Rebalancing weighs them, where a loop draws them."""
        weights = self(examples.target, examples.weight)
        if not self.rebalances:
            return weights
        odds = rebalancing(self.task, examples.target).to(weights.device)
        return weights * (odds / odds.mean())[:, None]


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(0) / weights.sum(0).clamp(min=1e-12)


def rebalancing(task: Task, truth: Tensor) -> Tensor:
    """Sampling weights that even out the classes, or 20 equal bins of each number."""
    return torch.stack([1 / bins.bincount()[bins] for bins in task.strata(truth).T]).mean(0).cpu()
