"""The default model: closed-form probes, joined by attention that is learned on their mistakes."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from .batches import Batch, Reading, Series
from .blocks import masked_softmax
from .dataset import join
from .examples import Examples
from .inputs import Input
from .loop import Network, Options, Output, class_weights, descend
from .model import Model
from .ridge import ridge
from .splits import deal

PROBE_EXAMPLES = 20_000


class DefaultOptions(Options):
    epochs: int = Field(default=60, ge=1)
    batch_size: int = Field(default=2048, ge=1)
    learning_rate: float = Field(default=0.08, gt=0)
    ridge: float = Field(default=1.0, gt=0)
    inner_folds: int = Field(default=10, ge=2)
    stretches: int = Field(default=8, ge=1)
    modality_dropout: float = Field(default=0.1, ge=0, lt=1)


class Probes(nn.Module):
    """A ridge regression for each layer of one feature."""

    coefficients: Tensor

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.layers = shape[0] if len(shape) == 2 else 1
        self.register_buffer("coefficients", torch.zeros(self.layers, shape[-1] + 1, outputs))

    def expand(self, values: Tensor) -> Tensor:
        values = values.reshape(*values.shape[:2], self.layers, -1)
        return nn.functional.pad(values / values.shape[-1] ** 0.5, (0, 1), value=1.0)

    def forward(self, series: Series, coefficients: Tensor | None = None) -> Series:
        weights = self.coefficients if coefficients is None else coefficients
        return series.having(torch.einsum("bsld,ldc->bslc", self.expand(series.values), weights))


class Evidence(nn.Module):
    """One feature's say: a weighted mean over its layers, then attention over time."""

    def __init__(self, layers: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Parameter(torch.zeros(layers))
        self.salience = nn.Parameter(torch.zeros(2 * outputs))

    def forward(self, series: Series) -> tuple[Tensor, Tensor]:
        scores = (series.values * self.layers.softmax(0)[:, None]).sum(2)
        weights = masked_softmax(torch.cat([scores, scores.abs()], 2) @ self.salience, series.mask)
        return (scores * weights[..., None]).sum(1), weights


class Fusion(Network):
    def __init__(self, model: "Default") -> None:
        super().__init__()
        self.inputs, self.finish = model.inputs, model.finished
        self.dropout = model.options.modality_dropout
        self.modalities = list(dict.fromkeys(item.role for item in self.inputs))
        self.evidence = nn.ModuleList(Evidence(p.layers, model.width) for p in model.each_probes)
        self.trust = nn.Parameter(torch.zeros(len(self.inputs)))
        self.gain = nn.Parameter(torch.tensor(2.0 if model.task.classes else 0.0))
        self.doubt = nn.Parameter(torch.zeros(()))
        self.bias = nn.Parameter(torch.zeros(model.width))
        self.examples = 1

    def penalty(self) -> Tensor:
        return (
            sum(p.square().sum() for p in (*self.evidence.parameters(), self.trust)) / self.examples
        )

    def score(self, batch: Batch) -> Output:
        said = [part(batch[i.name]) for i, part in zip(self.inputs, self.evidence, strict=True)]
        present = torch.stack([batch[item.name].present for item in self.inputs], 1)
        if self.training:
            kept = (
                torch.rand(len(batch), len(self.modalities), device=present.device) > self.dropout
            )
            left = present & kept[:, [self.modalities.index(item.role) for item in self.inputs]]
            present = torch.where(left.any(1, keepdim=True), left, present)
        shares = masked_softmax(self.trust.expand_as(present), present)
        heard = (self.trust.softmax(0) * present).sum(1, keepdim=True)
        mixed = (torch.stack([scores for scores, _ in said], 1) * shares[..., None]).sum(1)
        scores = mixed * (self.gain + self.doubt * (heard - 1)).exp() + self.bias
        attention = {
            item.name: batch[item.name].having(weights * shares[:, n, None])
            for n, (item, (_, weights)) in enumerate(zip(self.inputs, said, strict=True))
        }
        return Output(scores, attention=attention)

    def forward(self, batch: Batch) -> Output:
        return self.finish(self.score(batch))


class Default(Model[DefaultOptions]):
    Settings = DefaultOptions
    validation = "own"

    @classmethod
    def reading(cls, item: Input, options: DefaultOptions) -> Reading:
        return Reading(rows=options.stretches, spread=not item.single, grid=False)

    def build(self) -> None:
        self.each_probes = [Probes(shape, self.width) for shape in self.shapes.values()]
        self.probes = nn.ModuleList(self.each_probes)
        self.fusion = Fusion(self)

    def score(self, batch: Batch) -> Output:
        said = {n: probes(batch[n]) for n, probes in zip(self.shapes, self.probes, strict=True)}
        return self.fusion.score(Batch(said, batch.span, batch.target))

    def _probe(self, name: str, probes: Probes, train: Examples, fold: np.ndarray) -> Series:
        """Fit one feature's probes, and give each example the scores of those that left it out."""
        folds, examples = int(fold.max()) + 1, train.only(name)
        weights = class_weights(self.task, self.options, train.target)
        target = self.standard_target(train.target)
        root = (target @ weights if self.task.classes else torch.ones_like(target[:, 0])).sqrt()
        target = target - (target * root[:, None] ** 2).mean(0)
        parts = [self.standardised(batch)[name] for batch in examples.batches(256)]
        present = torch.cat([part.present for part in parts])
        x = torch.cat([part.having(probes.expand(part.values)).mean() for part in parts])[present]
        root, inner = root[present, None], torch.from_numpy(fold).to(present.device)[present]
        y = target[present] * root
        fitted = [ridge(v * root, y, inner, folds, self.options.ridge) for v in x.unbind(1)]
        stacked = torch.stack(fitted, 1)
        probes.coefficients.copy_(stacked[-1])
        return join(
            [
                probes(self.standardised(batch)[name], stacked[n])
                for n in range(folds)
                for batch in examples.take(fold == n).batches(256)
            ]
        )

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        train = train.at_most(PROBE_EXAMPLES)
        groups = train.group if len(set(train.group)) > 1 else np.arange(len(train))
        fold = deal(groups, min(self.options.inner_folds, len(set(groups))), torch.initial_seed())
        order = np.argsort(fold, kind="stable")
        train, fold = train.take(order), fold[order]
        with self.stage("probes"):
            pairs = zip(self.shapes, self.each_probes, strict=True)
            said = train.derive({name: self._probe(name, p, train, fold) for name, p in pairs})
        self.fusion.examples = len(train)
        with self.stage("descent"):
            return descend(self.fusion, self.task, self.options, said, None)

    def weights(self) -> dict[str, Any]:
        shares = dict(zip(self.shapes, self.fusion.trust.softmax(0).tolist(), strict=True))
        modalities: Counter[str] = Counter()
        for item in self.inputs:
            modalities.update({item.role: shares[item.name]})
        layers = {
            name: part.get_parameter("layers").softmax(0).tolist()
            for name, part in zip(self.shapes, self.fusion.evidence, strict=True)
            if len(self.shapes[name]) == 2
        }
        return {"features": shares, "modalities": dict(modalities), "layers": layers}
