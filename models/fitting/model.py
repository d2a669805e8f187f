"""What every model shares: its inputs, their scaling, fitting and calibration."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..data.batches import Batch, Reading, Series
from ..data.examples import Examples
from ..data.inputs import Input, Role
from ..tasks import Numbers, Task
from .loop import Output, Trainable, Weighting, fit_network, scored, weighted_mean
from .options import LoopOptions, ModelOptions, PaperOptions, WeightedOptions

MOST_DEVIATIONS = 6.0


class Scaler(nn.Module):
    """Standardises by the training clips: each value of a row, or each channel of a grid."""

    centre: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        shape = shape if len(shape) < 3 else shape[-1:]
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def fit(self, batches: Iterator[Series]) -> None:
        count, origin = 0, None
        total, squares = (torch.zeros_like(self.centre, dtype=torch.float64) for _ in range(2))
        for series in batches:
            rows = series.values[series.mask].float().reshape(-1, *self.centre.shape)
            if len(rows):
                origin = rows[0].clone() if origin is None else origin  # keeps float32 accurate
                rows -= origin
                count += len(rows)
                total += rows.sum(0)
                squares += rows.square_().sum(0)
        if origin is None:
            self.scale.zero_()
            return
        deviation = (squares / count - (total / count).square()).clamp(min=0).sqrt()
        self.centre.copy_(origin + total / count)
        # A value that was constant in training is zeroed, so that it has no effect later.
        self.scale.copy_(
            torch.where(deviation > 1e-6 * self.centre.abs() + 1e-12, 1 / deviation, 0)
        )

    def forward(self, series: Series, part: Any = ...) -> Series:
        """`part` says which part of each row the series holds."""
        values = series.values.to(self.centre.dtype, copy=True)  # mixed types would be slower
        values.sub_(self.centre[part]).mul_(self.scale[part])
        return series.having(values.clamp_(-MOST_DEVIATIONS, MOST_DEVIATIONS))


class Model[OptionsType: ModelOptions](Trainable):
    """A subclass gives `Settings`, builds its layers in `build`, and defines `score`."""

    Settings: ClassVar[type[ModelOptions]] = ModelOptions
    validation: ClassVar[Literal["stop", "refit", "calibrate", "own"]] = "stop"
    """What validation speakers are for.

    `stop`: choosing the epoch and the temperature. `refit`: the same, and then the model is
    trained again with them. `calibrate`: the temperature alone, and then the same refit. `own`:
    nothing, because the model cross-validates within itself.
    """
    uses_seed: ClassVar[bool] = True
    """False for a model with no random start. Its samples and validation speakers are fixed."""
    temperature: Tensor
    prior: Tensor
    target_scale: Tensor

    def __init__(self, inputs: Sequence[Input], task: Task, options: OptionsType) -> None:
        super().__init__()
        if isinstance(task, Numbers) and isinstance(options, LoopOptions):
            task = replace(task, objective=options.loss)
        self.inputs, self.task = list(inputs), task
        self.options: OptionsType = options
        self.width = len(task.names)
        self.batch_size = options.batch_size if isinstance(options, LoopOptions) else 32
        self.readings = self.readings_of(inputs, options)
        self.shapes = {item.name: how.shape(item.shape) for item, how in self.readings.items()}
        self.scaler_of = {name: Scaler(shape) for name, shape in self.shapes.items()}
        self.scalers = nn.ModuleList(self.scaler_of.values())
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("prior", torch.zeros(self.width))
        self.register_buffer("target_scale", torch.ones(self.width))
        self.stages: dict[str, float] = {}
        self.sampled: dict[str, tuple[int, int]] = {}
        """For each step that took a sample, its size and the number that it was drawn from."""
        self.held_out: tuple[np.ndarray, Tensor] | None = None
        """From a model that cross-validates: its training clips, and their held-out scores."""
        self.build()

    @classmethod
    def roles(cls, options: OptionsType) -> Mapping[str, Role]:
        return {}

    @classmethod
    def reading(cls, item: Input, options: OptionsType) -> Reading:
        """How to reduce a feature. By default, to its mean and deviation over time."""
        return Reading(rows=1, spread=not item.single, grid=False)

    @classmethod
    def readings_of(cls, inputs: Sequence[Input], options: OptionsType) -> dict[Input, Reading]:
        """A coarse grid is read as one vector, so that each of its cells has its own weights."""
        readings = {item: cls.reading(item, options) for item in inputs}
        return {item: replace(how, flat=item.cells) for item, how in readings.items()}

    def build(self) -> None:
        """Make the layers."""

    def score(self, batch: Batch) -> Output:
        """From standardised features, logits or standardised numbers."""
        raise NotImplementedError

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        """Fit everything but the scalers, and return what is worth recording."""
        assert isinstance(self.options, LoopOptions)
        with self.stage("descent"):
            return fit_network(self, self.task, self.options, train, valid)

    def weights(self) -> dict[str, Any]:
        """Learned weights that a person can read: `features`, `modalities`, `layers`."""
        return {}

    def inputs_of(self, *roles: str) -> list[Input]:
        """The inputs in these roles, with the shapes that their rows have once they are read."""
        own = (item for item in self.inputs if item.role in roles)
        return [replace(item, shape=self.shapes[item.name]) for item in own]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = perf_counter()
        yield
        self.stages[name] = self.stages.get(name, 0) + perf_counter() - began

    def sample(self, examples: Examples, count: int, step: str) -> Examples:
        """At most this many examples, drawn at random. The run's notes will say so."""
        if len(examples) <= count:
            return examples
        self.sampled[step] = max(self.sampled.get(step, (0, 0)), (count, len(examples)))
        return examples.take(torch.randperm(len(examples))[:count].sort().values.numpy())

    def weighting(self, train: Examples) -> Weighting:
        assert isinstance(self.options, WeightedOptions)
        return Weighting(self.task, self.options, train)

    def standardised(self, batch: Batch) -> Batch:
        return replace(batch, features={n: self.scaler_of[n](s) for n, s in batch.features.items()})

    def standard_target(self, target: Tensor) -> Tensor:
        return self.task.standardise(target, self.prior, self.target_scale)

    def unscaled(self, scores: Tensor) -> Tensor:
        return self.task.finish(scores, self.prior, self.target_scale, self.temperature)

    def finished(self, output: Output) -> Output:
        """Scores in the labels' own units."""
        steps = output.steps and output.steps.having(self.unscaled(output.steps.values))
        parts = tuple((self.unscaled(scores), seen) for scores, seen in output.parts)
        return Output(self.unscaled(output.scores), steps, output.attention, parts, output.face)

    def forward(self, batch: Batch) -> Output:
        return self.finished(self.score(self.standardised(batch)))

    def fit(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        """Fit scalers, model and temperature, using only these examples."""
        with self.stage("scaling"):
            for name, scaler in self.scaler_of.items():
                scaler.fit(batch[name] for batch in train.only(name).batches(64))
            self.prior.copy_(weighted_mean(train.target, train.weight[:, None]))
            self.target_scale.copy_(train.target.std(0, correction=0).clamp(min=1e-6))
        record = self.learn(train, valid)
        if valid is not None:
            scores, target, weight = scored(self, valid, self.batch_size)
            weights = self.weighting(train)(target, weight)
            self.temperature.fill_(self.task.temperature(scores, target, weights))
        self.eval()
        return record

    def set_buffers(self, names: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
        for name, array in zip(names, arrays, strict=True):
            setattr(self, name, torch.tensor(array, dtype=torch.float32, device=self.prior.device))

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load weights. Buffers such as support vectors take the size that training gave them."""
        for name, buffer in self.named_buffers():
            if name in state and not buffer.numel():
                buffer.resize_(state[name].shape)
        self.load_state_dict(state)
        self.eval()


class Published[PaperType: PaperOptions](Model[PaperType]):
    """A paper's network. Corpora have few speakers, so it also learns from those that validated."""

    validation = "refit"

    def learning_rate_factor(self, epoch: int) -> float:
        """Half a cosine wave, from 1 towards 0."""
        return (1 + math.cos(math.pi * (epoch - 1) / self.options.epochs)) / 2
