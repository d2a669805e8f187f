"""The one training loop, and how much each training example counts in it."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...data_manifests import InputError
from ..data.batches import Batch, Series
from ..data.examples import Examples
from ..tasks import Task
from .alignment import align
from .options import LoopOptions, StoppingOptions, WeightedOptions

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


class Output(NamedTuple):
    scores: Tensor
    """(clips, outputs): logits, or numbers."""
    steps: Series | None = None
    """The same for each step in time, from models that have steps."""
    attention: dict[str, Series] | None = None
    """For each modality, a weight for each step."""
    parts: tuple[tuple[Tensor, Tensor], ...] = ()
    """Scores of branches that have a loss of their own, and which clips each one saw."""
    face: tuple[Tensor, Tensor] | None = None
    """The same for a branch that sees only the face."""


class Trainable(nn.Module):
    """What the loop trains: batches in, `Output` out."""

    def optimiser(self, options: LoopOptions) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), options.learning_rate, weight_decay=options.weight_decay, fused=True
        )

    def learning_rate_factor(self, epoch: int) -> float:
        return 1.0

    def after_epoch(self, optimiser: torch.optim.Optimizer, loss: float) -> dict[str, float]:
        """Adjust the optimiser. What this returns is kept with the learning curve."""
        return {}

    def penalty(self) -> Tensor | float:
        return 0.0


def paired(output: Output, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Scores, targets and weights: for each labelled step if there are such, else for each clip."""
    assert batch.weight is not None
    if output.steps is None or batch.frames is None:
        return output.scores, batch.target, batch.weight
    target, labelled = align(batch.frames, output.steps)
    # Steps with no label get no weight. Leaving them out would wait for a GPU to count them.
    weight = batch.weight[:, None] * labelled / labelled.float().mean().clamp(min=1e-6)
    return output.steps.values.flatten(0, 1), target.flatten(0, 1), weight.flatten()


def outputs(network: nn.Module, examples: Examples, size: int) -> Iterator[tuple[Output, Batch]]:
    """Predictions, always in float32."""
    network.eval()
    for batch in examples.batches(size):
        with torch.no_grad():
            output = network(batch)
        yield output, batch


def scored(network: nn.Module, examples: Examples, size: int) -> tuple[Tensor, ...]:
    """What `paired` gives for all of these examples, but for steps that have no label."""
    parts = zip(*(paired(*pair) for pair in outputs(network, examples, size)), strict=True)
    scores, target, weight = map(torch.cat, parts)
    kept = weight > 0 if examples.frames and weight.any() else ...
    return scores[kept], target[kept], weight[kept]


def fit_network(
    network: Trainable, task: Task, options: LoopOptions, train: Examples, valid: Examples | None
) -> dict[str, Any]:
    """Train, and keep the latest epoch whose loss on `valid`, if given, is near the lowest.

    A loss on n examples is uncertain by about 1 / sqrt(n) of itself, so a smaller rise is ignored.
    On a few speakers, the very lowest loss often comes long before the best accuracy.
    """
    device = train.targets.device
    mixed = device.type == "cuda" and options.mixed_precision
    wide = not mixed or torch.cuda.is_bf16_supported(including_emulation=False)
    scaler = torch.GradScaler(device.type, enabled=not wide)  # only float16 needs scaling
    optimiser = network.optimiser(options)
    weigh = Weighting(task, options, train)
    odds = rebalancing(task, train.target) if options.rebalances else None
    curve: list[dict[str, float]] = []
    lowest, best_epoch, best_state = math.inf, options.epochs, None
    for epoch in range(1, options.epochs + 1):
        network.train()
        for group in optimiser.param_groups:
            group["lr"] = options.learning_rate * network.learning_rate_factor(epoch)
        order = torch.randperm(len(train)) if odds is None else odds.multinomial(len(train), True)
        total = torch.zeros((), device=device)
        for batch in train.batches(options.batch_size, order.numpy()):
            with torch.autocast(device.type, torch.bfloat16 if wide else torch.float16, mixed):
                output: Output = network(batch)
            scores, target, weight = paired(output, batch)
            value = task.loss(scores, target, weigh(target, weight))
            total += value.detach() * len(batch)
            for scores, seen in output.parts:
                assert batch.weight is not None
                share = seen / seen.float().mean().clamp(min=1e-6)  # of the clips that it saw
                weights = weigh(batch.target, batch.weight * share)
                value = value + task.loss(scores, batch.target, weights)
            optimiser.zero_grad()
            scaler.scale(value + network.penalty()).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(network.parameters(), 5.0, foreach=True)
            scaler.step(optimiser)
            scaler.update()
        point = {"epoch": epoch, "train_loss": total.item() / len(train)}
        if not math.isfinite(point["train_loss"]):
            raise InputError(
                f"Training diverged in epoch {epoch}. Try --set "
                f"learning_rate={options.learning_rate / 10:g}."
            )
        point |= network.after_epoch(optimiser, point["train_loss"])
        curve.append(point)
        if valid is None:
            continue
        scores, target, weight = scored(network, valid, options.batch_size)
        weights, lead = weigh(target, weight), task.leads[0]
        point["valid_loss"] = task.loss(scores, target, weights).item()
        answers = task.activate(scores).cpu().numpy()
        point[f"valid_{lead}"] = task.summary(target.cpu().numpy(), answers)[lead]
        # Overconfidence is corrected by the temperature later, so it should not stop training.
        scores = scores / task.temperature(scores, target, weights)
        unavoidable = task.loss(task.link(target), target, weights)  # the entropy of votes
        judged = (task.loss(scores, target, weights) - unavoidable).clamp(min=0).item()
        lowest = min(lowest, judged)
        if judged <= lowest * (1 + len(valid) ** -0.5):
            best_epoch, best_state = epoch, deepcopy(network.state_dict())
        elif isinstance(options, StoppingOptions) and epoch - best_epoch >= options.patience:
            break
    if best_state is not None:
        network.load_state_dict(best_state)
    return {"curve": curve, "epochs": best_epoch}
