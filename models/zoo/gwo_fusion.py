"""Correlation-based selection, convolutional fusion, and momentum chosen by a learning automaton.

The Grey Wolf segmentation that names this system is a step of its recipe. Departures: AlexNet is
frozen; the greedy search looks among the values most correlated with the target; and the sizes of
the convolution and the dense layer, which the paper leaves out, are ours.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.batches import Batch, Reading, Series
from ..data.dataset import join
from ..data.examples import Examples
from ..data.inputs import Input, Role
from ..fitting.layers import dense
from ..fitting.loop import Output, Trainable, fit_network
from ..fitting.model import Published
from ..fitting.options import LoopOptions, PaperOptions

SELECTION_VALUES = 100_000_000  # clips times values that selection holds at once
KERNEL, CHANNELS = 32, 16


def relevance(x: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Each column's absolute correlation with the target's columns, averaged by `weights`."""
    x, target = x - x.mean(0), target - target.mean(0)
    sizes = x.square().sum(0).sqrt()[:, None] * target.square().sum(0).sqrt()
    return ((x.T @ target).abs() / sizes.clamp(min=1e-12)) @ weights


def select(x: Tensor, relevant: Tensor, fewest: int, most: int) -> Tensor:
    """Columns that raise the merit `k * r_cf / sqrt(k + k * (k - 1) * r_ff)`, best first.

    This greedy search (Hall, 1999) ends when no column raises it, but not before `fewest`.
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


class GwoFusionOptions(PaperOptions):
    epochs: int = Field(default=20, ge=1)
    learning_rate: float = Field(default=0.02, gt=0)
    weight_decay: float = Field(default=1e-3, ge=0)
    hidden: int = Field(default=128, ge=1)
    selection: bool = True
    fewest: int = Field(default=2048, ge=1)
    most: int = Field(default=2048, ge=1)
    """The number of values chosen from each modality lies between `fewest` and `most`."""
    candidates: int = Field(default=4096, ge=1)
    tanh: bool = True
    """Bound the convolution's output before its softmax, which otherwise picks a single value."""
    automaton: bool = True
    momenta: list[float] = Field(default=[0.9, 0.8, 0.7, 0.5], min_length=1)
    """The automaton's actions. Without it the first is used."""


class LearningAutomaton:
    """Linear reward-penalty: an action gains probability if it helped, and loses if not."""

    reward, penalty = 0.2, 0.1

    def __init__(self, actions: int) -> None:
        self.odds, self.action = torch.full((actions,), 1 / actions), 0

    def act(self) -> int:
        self.action = int(self.odds.multinomial(1))
        return self.action

    def learn(self, helped: bool) -> None:
        taken = torch.eye(len(self.odds))[self.action]
        if helped:
            self.odds += self.reward * (taken - self.odds)
        elif len(self.odds) > 1:
            self.odds += self.penalty * ((1 - taken) / (len(self.odds) - 1) - self.odds)


class SelectedValues(nn.Module):
    """One modality's chosen values, standardised. Places left unused stay zero."""

    columns: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.arange(size))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.zeros(size))

    def keep(self, x: Tensor, columns: Tensor) -> None:
        deviation, centre = torch.std_mean(x[:, columns], 0, correction=0)
        self.columns[: len(columns)], self.centre[: len(columns)] = columns, centre
        self.scale[: len(columns)] = 1 / deviation.clamp(min=0.1)

    def forward(self, series: Series) -> Series:
        return series.having((series.values[..., self.columns] - self.centre) * self.scale)


class ConvolutionalFusion(nn.Module):
    """A strided convolution halves the values, and a softmax of its output weighs them."""

    def __init__(self, size: int, tanh: bool) -> None:
        super().__init__()
        self.tanh = tanh
        self.padding = -size % KERNEL
        self.width = (size + self.padding) // KERNEL * CHANNELS
        self.convolution = nn.Conv1d(1, CHANNELS, KERNEL, KERNEL)

    def forward(self, series: Series) -> Tensor:
        reduced = self.convolution(nn.functional.pad(series.values, (0, self.padding))).flatten(1)
        logits = reduced.tanh() if self.tanh else reduced
        weights = logits.softmax(1) * self.width  # their mean is 1
        return reduced * weights * series.mask


class Classifier(Trainable):
    def __init__(self, model: GwoFusion) -> None:
        super().__init__()
        self.options, self.finish = model.options, model.finished
        fusions = {r: ConvolutionalFusion(n, self.options.tanh) for r, n in model.sizes.items()}
        self.fusions = nn.ModuleDict(fusions)
        width = sum(fusion.width for fusion in fusions.values())
        hidden = dense(width, self.options.hidden, self.options.dropout)
        self.head = nn.Sequential(hidden, nn.Linear(self.options.hidden, model.width))
        self.automaton = LearningAutomaton(len(self.options.momenta))
        self.last_loss = math.inf

    def score(self, batch: Batch) -> Output:
        return Output(self.head(torch.cat([f(batch[r]) for r, f in self.fusions.items()], 1)))

    def forward(self, batch: Batch) -> Output:
        return self.finish(self.score(batch))

    def optimiser(self, options: LoopOptions) -> torch.optim.Optimizer:
        rate, momentum = options.learning_rate, self.options.momenta[0]
        return torch.optim.SGD(self.parameters(), rate, momentum, weight_decay=options.weight_decay)

    def after_epoch(self, optimiser: torch.optim.Optimizer, loss: float) -> dict[str, float]:
        used = optimiser.param_groups[0]["momentum"]
        if self.options.automaton:
            self.automaton.learn(helped=loss < self.last_loss)
            self.last_loss = loss
            optimiser.param_groups[0]["momentum"] = self.options.momenta[self.automaton.act()]
        return {"momentum": used}


class GwoFusion(Published[GwoFusionOptions]):
    Settings = GwoFusionOptions

    @classmethod
    def roles(cls, options: GwoFusionOptions) -> Mapping[str, Role]:
        return {
            "video": Role("video", ("face_alexnet",)),
            "audio": Role("audio", ("speech_alexnet",)),
        }

    @classmethod
    def reading(cls, item: Input, options: GwoFusionOptions) -> Reading:
        return Reading(rows=1)

    def build(self) -> None:
        self.sizes: dict[str, int] = {}
        for role in self.roles(self.options):
            if size := sum(math.prod(item.shape) for item in self.inputs_of(role)):
                self.sizes[role] = min(size, self.options.most) if self.options.selection else size
        self.selections = nn.ModuleDict({role: SelectedValues(n) for role, n in self.sizes.items()})
        self.classifier = Classifier(self)

    def flat(self, batch: Batch, role: str) -> Series:
        own = [batch[item.name] for item in self.inputs_of(role)]
        mask = torch.stack([series.mask for series in own]).any(0)
        values = torch.cat([series.values.flatten(2) for series in own], 2)
        return Series(values, mask, own[0].times)

    def selected(self, batch: Batch) -> dict[str, Series]:
        return {role: pick(self.flat(batch, role)) for role, pick in self.selections.items()}

    def score(self, batch: Batch) -> Output:
        return self.classifier.score(Batch(self.selected(batch), batch.span, batch.target))

    def _choose(self, role: str, train: Examples) -> Series:
        """Fit one modality's selection, and give the training clips as it leaves them."""
        options, selection = self.options, self.selections[role]
        assert isinstance(selection, SelectedValues)
        own = train.only(*(item.name for item in self.inputs_of(role)))
        size = sum(math.prod(item.shape) for item in self.inputs_of(role))
        sample = self.sample(own, max(2, SELECTION_VALUES // size), "Selection")
        with self.stage("gathering"):
            parts = [self.flat(self.standardised(batch), role) for batch in sample.batches(64)]
            x = torch.cat([part.values[part.mask] for part in parts])
            target = sample.target[torch.cat([part.present for part in parts])]
        if len(x) and options.selection:
            with self.stage("selection"):
                # Classes count by their share of the clips, and numbers equally.
                weights = self.standard_target(target).square().mean(0).clamp(min=1e-12)
                relevant = relevance(x, target, weights / weights.sum())
                best, pool = relevant.topk(min(options.candidates, size))
                selection.keep(x, pool[select(x[:, pool], best, options.fewest, options.most)])
        elif len(x):
            selection.keep(x, selection.columns)
        with self.stage("gathering"):
            if len(sample) < len(own):
                parts = (self.flat(self.standardised(batch), role) for batch in own.batches(64))
            return join([selection(part) for part in parts])

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        train = train.derive({role: self._choose(role, train) for role in self.sizes})
        if valid is not None:
            parts = [self.selected(self.standardised(batch)) for batch in valid.batches(64)]
            valid = valid.derive({role: join([p[role] for p in parts]) for role in self.sizes})
        with self.stage("descent"):
            record = fit_network(self.classifier, self.task, self.options, train, valid)
        counts = {r: int(s.get_buffer("scale").count_nonzero()) for r, s in self.selections.items()}
        return record | {"selected": counts}
