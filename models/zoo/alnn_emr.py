"""ResLeNet features, chosen by Bald Hawk optimisation, into a CNN with attention after each layer.

Departures: the backbones are frozen. A choice of features is judged by a linear stand-in for the
CNN, and hyperparameters by one short epoch of the CNN itself. The convolutions stride along the
feature axis, where the paper gives no stride; `stride: 1` does not.
"""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.batches import Batch, Reading
from ..data.examples import Examples
from ..data.inputs import Input, Role
from ..data.splits import hold_out
from ..fitting.alignment import align, even_steps
from ..fitting.layers import vectors
from ..fitting.loop import Output, fit_network
from ..fitting.model import Published
from ..fitting.options import PaperOptions

GAMMA = 2.0  # the reach of a move, and half turns of the spiral
TURNS = 1.0  # the paper's P
PULL = 1.0  # the paper's k1 and k2
LAYERS = ((64, 5), (128, 5), (256, 5), (64, 3))  # channels and kernel
REDUCTION = 16
FIRST_BIAS = 3.0  # in deviations of a convolution's output, so that nearly every ReLU is open
SELECTION_EXAMPLES = 4096
TRIAL_EXAMPLES = 128


def _unit(values: np.ndarray) -> np.ndarray:
    return values / np.abs(values).max()


def minimise(
    cost: Callable[[np.ndarray], np.ndarray],
    dimensions: int,
    birds: int,
    rounds: int,
    random: np.random.Generator,
    hawk: float = 0.5,
) -> tuple[np.ndarray, float]:
    """Bald Hawk optimisation: the best point found in [-1, 1] on every axis, and its cost.

    Each phase moves the whole flock at once, and a bird keeps a move only if it is better.
    `cost` takes (birds, dimensions), and is called `1 + 3 * rounds` times. `hawk` is the besiege's
    share of the last move.
    """
    flock = random.uniform(-1, 1, (birds, dimensions))
    costs = np.array(cost(flock), float)

    def attempt(moved: np.ndarray) -> None:
        moved = moved.clip(-1, 1)
        found = cost(moved)
        better = found < costs
        flock[better], costs[better] = moved[better], found[better]

    def each() -> np.ndarray:
        return random.random((birds, 1))

    for done in range(rounds):
        # Select a space (eq. 5).
        towards_mean = GAMMA * random.random(flock.shape) * (flock.mean(0) - flock)
        attempt(flock[costs.argmin()] + towards_mean)
        # Search it in a spiral (eq. 6).
        angle = GAMMA * np.pi * each()
        radius = angle + TURNS * each()
        along = _unit(radius * np.sin(angle)) * (flock - np.roll(flock, -1, 0))
        attempt(flock + along + _unit(radius * np.cos(angle)) * (flock - flock.mean(0)))
        # Swoop, and besiege a prey whose energy runs out (eq. 7 and 8).
        best, angle = flock[costs.argmin()], GAMMA * np.pi * each()
        swoop = each() * best + _unit(angle * np.sinh(angle)) * (flock - PULL * flock.mean(0))
        swoop += _unit(angle * np.cosh(angle)) * (flock - PULL * best)
        energy = 2 * random.uniform(-1, 1, flock.shape) * (1 - done / rounds)
        besiege = (best - flock) + best - energy * np.abs(best - flock)
        attempt((1 - hawk) * swoop + hawk * besiege)
    return flock[costs.argmin()], float(costs.min())


class AlnnEmrOptions(PaperOptions):
    epochs: int = Field(default=12, ge=1)
    batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=3e-4, gt=0)
    keyframes: int = Field(default=2, ge=1)
    stride: int = Field(default=3, ge=1)
    selection: bool = True
    keep: int = Field(default=1000, ge=1)
    """The number of values to choose; at most half of them are."""
    birds: int = Field(default=20, ge=2)
    rounds: int = Field(default=15, ge=1)
    hawk: float = Field(default=0.5, ge=0, le=1)
    """The hawk's share of the last move in selection. With 0 it is a bald eagle's search alone."""
    tuning: bool = True
    tuning_birds: int = Field(default=3, ge=2)
    tuning_rounds: int = Field(default=1, ge=1)
    channel_attention: bool = True
    spatial_attention: bool = True


def _start_constant(gate: nn.Module, bias: float) -> None:
    nn.init.zeros_(gate.get_parameter("weight"))
    nn.init.constant_(gate.get_parameter("bias"), bias)


class ChannelAttention(nn.Module):
    """Eq. 1 and 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        few = channels // REDUCTION
        self.mix = nn.Sequential(nn.Linear(channels, few), nn.ReLU(), nn.Linear(few, channels))
        _start_constant(self.mix[2], 0)

    def forward(self, maps: Tensor) -> Tensor:
        gate = self.mix(maps.amax((2, 3))) + self.mix(maps.mean((2, 3)))
        return maps * gate.sigmoid()[..., None, None]


class SpatialAttention(nn.Module):
    """Eq. 3 and 4."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv2d(2, 1, 3, padding=1)
        _start_constant(self.mix, 2)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.mix(torch.stack([maps.amax(1), maps.mean(1)], 1)).sigmoid()


class AlnnEmr(Published[AlnnEmrOptions]):
    Settings = AlnnEmrOptions
    chosen: Tensor

    @classmethod
    def roles(cls, options: AlnnEmrOptions) -> Mapping[str, Role]:
        return {"keyframes": Role(None, ("resnet101_logits", "googlenet_logits"))}

    @classmethod
    def reading(cls, item: Input, options: AlnnEmrOptions) -> Reading:
        return Reading(rows=options.keyframes, grid=False)

    def build(self) -> None:
        options, total = self.options, sum(item.width for item in self.inputs)
        self.rows = 1 if all(item.single for item in self.inputs) else options.keyframes
        size = min(options.keep, math.ceil(total / 2)) if options.selection else total
        self.register_buffer("chosen", torch.arange(size))
        layers, before = [], 1
        for channels, kernel in LAYERS:
            # The network starts out linear. From a random start it learns each actor by heart.
            convolution = nn.Conv2d(before, channels, kernel, (1, options.stride), kernel // 2)
            nn.init.orthogonal_(convolution.weight)
            nn.init.constant_(convolution.get_parameter("bias"), FIRST_BIAS)
            layers += [
                convolution,
                nn.ReLU(),
                ChannelAttention(channels) if options.channel_attention else nn.Identity(),
                # Normalised within each clip: batch statistics are unsound in the short trials.
                nn.GroupNorm(1, channels),
                SpatialAttention() if options.spatial_attention else nn.Identity(),
            ]
            before, size = channels, math.ceil(size / options.stride)
        self.convolutions = nn.Sequential(*layers, nn.MaxPool2d(2, ceil_mode=True), nn.Flatten())
        self.dropout = nn.Dropout(options.dropout)
        self.head = nn.Linear(before * math.ceil(self.rows / 2) * math.ceil(size / 2), self.width)

    def resle(self, batch: Batch) -> Tensor:
        """The map of keyframes by features, of the same size for every clip."""
        steps = even_steps(batch, self.rows)
        return torch.cat([align(vectors(batch[n]), steps, nearest=True)[0] for n in self.shapes], 2)

    def score(self, batch: Batch) -> Output:
        maps = self.resle(batch)[:, None, :, self.chosen]
        return Output(self.head(self.dropout(self.convolutions(maps))))

    def _select(self, train: Examples, valid: Examples, random: np.random.Generator) -> None:
        """Select features. A bird ranks all values, and its cost is a linear model's validation
        error.

        Each value has its own weights, so a whole flock is judged in one product.
        """

        def table(examples: Examples) -> tuple[Tensor, Tensor]:
            examples = self.sample(examples, SELECTION_EXAMPLES, "Selection")
            rows = [self.resle(self.standardised(batch)).mean(1) for batch in examples.batches(64)]
            return torch.cat(rows), (examples.target - self.prior) / self.target_scale.mean()

        (x, y), (held, truth), keep = table(train), table(valid), len(self.chosen)
        weights = x.T @ y / x.square().sum(0).clamp(min=1e-6)[:, None]

        def best(flock: np.ndarray) -> Tensor:
            return torch.from_numpy(flock).topk(keep, -1, sorted=False).indices.to(x.device)

        def cost(flock: np.ndarray) -> np.ndarray:
            masks = x.new_zeros(flock.shape).scatter_(1, best(flock), 1.0)
            said = torch.einsum("nd,bdc->bnc", held, masks[..., None] * weights)
            scale = (said * truth).sum((1, 2)) / said.square().sum((1, 2)).clamp(min=1e-12)
            error = said * scale.clamp(min=0)[:, None, None] - truth
            return error.square().mean((1, 2)).cpu().numpy()

        options = self.options
        found, _ = minimise(cost, x.shape[1], options.birds, options.rounds, random, options.hawk)
        self.chosen.copy_(best(found).sort().values)

    def _tuned(self, point: np.ndarray) -> dict[str, float]:
        """Up to three times the options' rate and ten times their decay, either way."""
        return {
            "learning_rate": self.options.learning_rate * 3 ** float(point[0]),
            "weight_decay": self.options.weight_decay * 10 ** float(point[1]),
            "dropout": float(np.clip(self.options.dropout + 0.2 * point[2], 0, 0.9)),
        }

    def _tune(self, train: Examples, valid: Examples, random: np.random.Generator) -> np.ndarray:
        train = self.sample(train, min(TRIAL_EXAMPLES, max(2, len(train) // 3)), "Tuning")
        valid, start = self.sample(valid, len(train), "Tuning"), deepcopy(self.state_dict())

        def trial(point: np.ndarray) -> float:
            options = self.options.model_copy(update={**self._tuned(point), "epochs": 1})
            self.dropout.p = options.dropout
            record = fit_network(self, self.task, options, train, valid)
            self.load_state_dict(start)
            return record["curve"][0]["valid_loss"]

        birds, rounds = self.options.tuning_birds, self.options.tuning_rounds
        return minimise(lambda flock: np.array([*map(trial, flock)]), 3, birds, rounds, random)[0]

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        # The search has validation speakers of its own, so those that stop training stay unseen.
        held = hold_out(train.group, torch.initial_seed())
        held = held if held.any() else hold_out(np.arange(len(train)), torch.initial_seed())
        random, tuned = np.random.default_rng(torch.initial_seed()), {}
        if self.options.selection and held.any():
            with self.stage("selection"):
                self._select(train.take(~held), train.take(held), random)
        if self.options.tuning and held.any():
            with self.stage("tuning"):
                tuned = self._tuned(self._tune(train.take(~held), train.take(held), random))
        options = self.options.model_copy(update=tuned)
        self.dropout.p = options.dropout
        with self.stage("descent"):
            return fit_network(self, self.task, options, train, valid) | {"tuned": tuned}
