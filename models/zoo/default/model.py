"""The default model: linear probes of each feature, joined by a small attention network.

The attention is trained on what the probes say of speakers that they have not seen, so it learns
how far to trust each feature on new people, and its probabilities come out calibrated.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ...data.batches import Batch, Reading, Series
from ...data.examples import Examples
from ...data.inputs import Input
from ...data.splits import assign_folds
from ...fitting.alignment import align, even_steps
from ...fitting.hardware import in_parallel
from ...fitting.layers import masked_softmax
from ...fitting.loop import Output, Trainable, fit_network, scored, weighted_mean
from ...fitting.model import Model
from ...fitting.options import LoopOptions
from ...tasks import Numbers
from .probes import Probes

CHUNK = 128
SALIENCE_SCALE = 0.2  # a stretch is far noisier than its clip, so attention has to move gently
WEAK_SHARE = 0.2  # of the strongest feature's influence on the scores
RESERVE = 10.0  # lowers a logit of trust so far that any other feature outweighs it


class DefaultOptions(LoopOptions):
    epochs: int = Field(default=60, ge=1)
    batch_size: int = Field(default=2048, ge=1)
    learning_rate: float = Field(default=0.05, gt=0)
    mixed_precision: bool = False
    inner_folds: int = Field(default=10, ge=2)
    stretches: int = Field(default=8, ge=1)
    """Parts of a clip that attention chooses among."""
    grid_deviation: bool = True
    """Read how each cell of a grid varies over time, which depends little on who the person is."""
    modality_dropout: float = Field(default=0.1, ge=0, lt=1)


class Fusion(Trainable):
    """Attention over each feature's stretches, then over the features that a clip has."""

    offset: Tensor

    def __init__(self, model: Default) -> None:
        super().__init__()
        self.inputs, self.options, self.finish = model.inputs, model.options, model.finished
        self.modalities = list(dict.fromkeys(item.role for item in self.inputs))
        self.salience = nn.Parameter(torch.zeros(len(self.inputs), model.width))
        self.trust = nn.Parameter(torch.zeros(len(self.inputs)))
        # For numbers, each output weighs the features separately: a face may show valence and a
        # voice arousal. For classes that only overfits.
        self.emphasis = nn.Parameter(
            torch.zeros_like(self.salience), isinstance(model.task, Numbers)
        )
        self.gain = nn.Parameter(torch.zeros(()))
        self.doubt = nn.Parameter(torch.zeros(()))  # how much gain a missing feature costs
        self.register_buffer("offset", torch.zeros(model.width))
        self.examples = 1

    def penalty(self) -> Tensor:
        """An L2 penalty towards equal weights, which are hard to beat with few speakers."""
        weights = torch.cat([self.salience.flatten(), self.emphasis.flatten(), self.trust])
        return weights.square().sum() / self.examples

    @torch.no_grad()
    def reserve_weak_features(self, evidence: Batch) -> None:
        """A feature that barely moves the scores adds more noise than evidence to the others.

        From now on it counts only for clips that lack those others, whose own effect is unchanged.
        """
        shares = self.trust.softmax(0)
        said = (evidence[item.name] for item in self.inputs)
        sizes = torch.stack([series.mean()[series.present].square().mean() for series in said])
        influence = shares * sizes.nan_to_num().sqrt()
        weak = influence < WEAK_SHARE * influence.max()
        self.trust -= RESERVE * weak
        self.gain += shares[~weak].sum().log()

    def attend(self, batch: Batch) -> tuple[Tensor, list[Series]]:
        """Scores, and the weight of each stretch of each feature; a clip's weights add to 1."""
        evidence = [batch[item.name] for item in self.inputs]
        present = torch.stack([series.present for series in evidence], 1)
        if self.training:
            draws = torch.rand(len(batch), len(self.modalities), device=present.device)
            own = draws[:, [self.modalities.index(item.role) for item in self.inputs]]
            left = present & (own >= self.options.modality_dropout)
            present = torch.where(left.any(1, keepdim=True), left, present)
        shares = masked_softmax(self.trust.expand_as(present), present)
        weights, total = [], torch.zeros_like(self.offset)
        for n, series in enumerate(evidence):
            own = series.having(series.values - series.mean()[:, None]).values
            salience = nn.functional.normalize(own, dim=2, eps=1e-3) @ self.salience[n]
            weight = masked_softmax(SALIENCE_SCALE * salience, series.mask) * shares[:, n, None]
            total = total + (series.values * weight[..., None]).sum(1) * self.emphasis[n].exp()
            weights.append(series._replace(values=weight))
        present_share = (self.trust.softmax(0) * present).sum(1, keepdim=True)
        return total * (self.gain + self.doubt * (present_share - 1)).exp() + self.offset, weights

    def forward(self, batch: Batch) -> Output:
        return self.finish(Output(self.attend(batch)[0]))


class Default(Model[DefaultOptions]):
    Settings = DefaultOptions
    validation = "own"

    @classmethod
    def reading(cls, item: Input, options: DefaultOptions) -> Reading:
        spread = not item.single and (options.grid_deviation or not item.cells)
        return Reading(rows=options.stretches, spread=spread, grid=False)

    def build(self) -> None:
        self.probes_of = {name: Probes(shape, self.width) for name, shape in self.shapes.items()}
        self.probes = nn.ModuleList(self.probes_of.values())
        self.fusion = Fusion(self)

    def score(self, batch: Batch) -> Output:
        evidence = {name: probes(batch[name]) for name, probes in self.probes_of.items()}
        scores, weights = self.fusion.attend(Batch(evidence, batch.span, batch.target))
        steps, attention = even_steps(batch, self.options.stretches), {}
        for item, series in zip(self.inputs, weights, strict=True):
            spread = align(series._replace(values=series.values[..., None]), steps)[0][..., 0]
            spread *= series.values.sum(1, True) / spread.sum(1, True).clamp(min=1e-12)
            attention[item.role] = attention.get(item.role, 0) + spread
        return Output(scores, attention={role: steps.having(w) for role, w in attention.items()})

    def _evidence(self, name: str, train: Examples, fold: np.ndarray) -> Series:
        """Fit one feature's probes, and score each example by those that left out its speaker."""
        probes, folds, own = self.probes_of[name], int(fold.max()) + 1, train.only(name)
        lengths = np.diff(own.tables[name].offsets)[own.indices]
        present = torch.from_numpy(lengths > 0)

        def means(layer: int) -> Iterator[Tensor]:
            """One layer at a time, so that memory need not hold them all."""
            part = layer if len(self.shapes[name]) == 2 else ...
            for batch in own.take(present.numpy()).part(name, part).batches(CHUNK):
                yield self.scaler_of[name](batch[name], part).mean()

        y, weights = self.standard_target(train.target), self.weighting(train).of(train)
        inner, fitted = torch.from_numpy(fold).to(y.device), None
        if present.any():
            fitted = probes.fit(
                means, self.task, y[present], weights[present], inner[present], folds
            )
        # Made beforehand: small results kept between large temporaries would fragment the heap.
        shape = len(own), int(lengths.max(initial=1))
        times = y.new_zeros(*shape, 2, dtype=own.spans.dtype)
        evidence = Series(y.new_zeros(*shape, self.width), y.new_zeros(shape).bool(), times)
        row = 0
        for n in range(folds):
            for batch in own.take(fold == n).batches(CHUNK):
                said = probes(self.standardised(batch)[name], None if fitted is None else fitted[n])
                for whole, part in zip(evidence, said, strict=True):
                    whole[row : row + len(batch), : part.shape[1]] = part
                row += len(batch)
        return evidence

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        groups = train.group if len(set(train.group)) > 1 else np.arange(len(train))
        fold = assign_folds(
            groups, min(self.options.inner_folds, len(set(groups))), torch.initial_seed()
        )
        order = np.argsort(fold, kind="stable")  # so that the folds' evidence joins up in order
        train, fold = train.take(order), fold[order]
        with self.stage("probes"):
            # The widest features go first, so that all cores finish together.
            names = sorted(self.shapes, key=lambda name: -math.prod(self.shapes[name]))
            found = in_parallel(lambda name: self._evidence(name, train, fold), names)
            evidence = train.derive(dict(zip(names, found, strict=True)))
        usual = weighted_mean(self.standard_target(train.target), self.weighting(train).of(train))
        self.fusion.offset.copy_(self.task.link(usual, 1e-6))
        self.fusion.examples = len(train)
        with self.stage("descent"):
            record = fit_network(self.fusion, self.task, self.options, evidence, None)
        self.fusion.reserve_weak_features(evidence.batch(evidence.indices))
        self.held_out = evidence.clip, scored(self.fusion, evidence, self.batch_size)[0]
        return record

    def weights(self) -> dict[str, Any]:
        shares = dict(zip(self.shapes, self.fusion.trust.softmax(0).tolist(), strict=True))
        modalities: Counter[str] = Counter()
        for item in self.inputs:
            modalities.update({item.role: shares[item.name]})
        layers = {name: probes.layer_weights.tolist() for name, probes in self.probes_of.items()}
        layers = {name: weights for name, weights in layers.items() if len(weights) > 1}
        return {"features": shares, "modalities": dict(modalities), "layers": layers}
