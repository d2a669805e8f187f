"""The one training loop: losses, class weights, rebalancing, early stopping, mixed precision."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ...data_manifests import InputError
from ..data.batches import Batch, Series
from ..data.examples import Examples
from ..data.tasks import Task
from .alignment import align

REBALANCING_BINS = 20


class Options(BaseModel):
    """What every model can be told. Each adds its own, and may change these defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    epochs: int = Field(default=40, ge=1)
    patience: int = Field(default=8, ge=1)
    batch_size: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=1e-2, ge=0)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    class_weights: Literal["none", "balanced"] = "none"
    rebalance: bool = False
    window: float = Field(default=1.0, ge=0.02)
    """Seconds in an example, where labels are per frame."""
    roles: dict[str, list[str]] = {}
    mixed_precision: bool = True
    memory_gb: float | None = Field(default=None, ge=0)


class Output(NamedTuple):
    scores: Tensor
    """(clips, outputs): logits, or numbers."""
    steps: Series | None = None
    """The same for each step in time, from models that have steps."""
    attention: dict[str, Series] | None = None
    """For each modality, a weight for each step."""
    parts: tuple[tuple[Tensor, Tensor], ...] = ()
    """Scores of branches that have a loss of their own, and which clips each one saw."""


class Network(nn.Module):
    """What the loop trains: batches in, `Output` out."""

    def optimiser(self, options: Options) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), options.learning_rate, weight_decay=options.weight_decay, fused=True
        )

    def after_epoch(self, optimiser: torch.optim.Optimizer, loss: float) -> dict[str, float]:
        """Adjust the optimiser. What this returns is kept with the learning curve."""
        return {}

    def penalty(self) -> Tensor | float:
        return 0.0


def class_weights(task: Task, options: Options, target: Tensor) -> Tensor:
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


def paired(output: Output, batch: Batch) -> tuple[Tensor, Tensor]:
    """Scores and their targets: for each labelled step if there are such, else for each clip."""
    if output.steps is None or batch.frames is None:
        return output.scores, batch.target
    target, labelled = align(batch.frames, output.steps)
    return output.steps.values[labelled], target[labelled]


def outputs(network: nn.Module, examples: Examples, size: int) -> Iterator[tuple[Output, Batch]]:
    """Predictions, always in float32."""
    network.eval()
    for batch in examples.batches(size):
        with torch.no_grad():
            output = network(batch)
        yield output, batch


def scored(network: nn.Module, examples: Examples, size: int) -> tuple[Tensor, Tensor]:
    scores, target = zip(*(paired(*p) for p in outputs(network, examples, size)), strict=True)
    return torch.cat(scores), torch.cat(target)


def rebalancing(task: Task, target: Tensor) -> Tensor:
    """Sampling weights that even out the classes, or 20 equal bins of each number."""
    if task.classes:
        bins = target.argmax(1, keepdim=True)
    else:
        low, high = target.aminmax(dim=0)
        shares = (target - low) / (high - low).clamp(min=1e-12)
        bins = (shares * REBALANCING_BINS).long().clamp(max=REBALANCING_BINS - 1)
    return torch.stack([1 / part.bincount()[part] for part in bins.T]).mean(0).cpu()


def descend(
    network: Network, task: Task, options: Options, train: Examples, valid: Examples | None
) -> dict[str, Any]:
    """Train, and keep the epoch that does best on `valid`; without it, the last."""
    device = train.targets.device
    mixed = device.type == "cuda" and options.mixed_precision
    wide = not mixed or torch.cuda.is_bf16_supported(including_emulation=False)
    scaler = torch.GradScaler(device.type, enabled=not wide)  # only float16 needs scaling
    optimiser = network.optimiser(options)
    weights = class_weights(task, options, train.target)
    odds = rebalancing(task, train.target) if options.rebalance else None
    curve: list[dict[str, float]] = []
    best, best_epoch, best_state = math.inf, options.epochs, None
    for epoch in range(1, options.epochs + 1):
        network.train()
        order = torch.randperm(len(train)) if odds is None else odds.multinomial(len(train), True)
        total = torch.zeros((), device=device)
        for batch in train.batches(options.batch_size, order.numpy()):
            with torch.autocast(device.type, torch.bfloat16 if wide else torch.float16, mixed):
                output: Output = network(batch)
            value = loss(task, *paired(output, batch), weights)
            total += value.detach() * len(batch)
            for scores, seen in output.parts:
                value = value + loss(task, scores[seen], batch.target[seen], weights)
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
        scores, target = scored(network, valid, options.batch_size)
        point["valid_loss"] = loss(task, scores, target, weights).item()
        if task.classes:
            point["valid_accuracy"] = (scores.argmax(1) == target.argmax(1)).float().mean().item()
            # Overconfidence is mended by the temperature later, so it should not stop training.
            scores = scores / temperature(scores, target, weights)
        if (judged := loss(task, scores, target, weights).item()) < best - 1e-4:
            best, best_epoch, best_state = judged, epoch, deepcopy(network.state_dict())
        elif epoch - best_epoch >= options.patience:
            break
    if best_state is not None:
        network.load_state_dict(best_state)
    return {"curve": curve, "epochs": best_epoch}


def temperature(scores: Tensor, target: Tensor, weights: Tensor, offset: Tensor | int = 0) -> float:
    """The divisor of logits that fits held-out clips best.

    Targets are softened as if one more clip had been wrong, so that a few clips, all right, do
    not prove certainty.
    """
    soft = (target * len(target) + 1 / target.shape[1]) / (len(target) + 1) * weights
    tried = torch.logspace(-1.3, 1.3, 105)
    losses = [-(soft * (scores / value + offset).log_softmax(1)).sum() for value in tried.tolist()]
    return tried[int(np.argmin(torch.stack(losses).tolist()))].item()
