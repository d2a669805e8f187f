"""Face, speech and text, joined by hierarchical attention, by a late average, or by both.

Departures: VGG16 and BERT are frozen, so there is one squeeze-and-excitation block, on VGG16's last
map, and no augmentation. The branches train together, each with a loss of its own. The calibration
that the paper leaves unspecified is temperature scaling. docs/models.md has the other departures.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.batches import Batch, Reading, Series, real_rows
from ..data.inputs import Input, Role
from ..fitting.alignment import align, steps_of
from ..fitting.layers import BiLstm, Lstm, dense, late_average, vectors
from ..fitting.loop import Output
from ..fitting.model import Published
from ..fitting.options import PaperOptions
from ..tasks import Numbers

WIDTHS = {"video": 1024, "audio": 256, "text": 512}
SQUEEZE = 16


class TrimodalOptions(PaperOptions):
    epochs: int = Field(default=16, ge=1)
    deviation: bool = True
    """Also read how far each frame's embedding is from the clip's mean."""
    face: Literal["vgg16", "light"] = "vgg16"
    fusion: Literal["both", "attention", "late"] = "both"
    """With `both`, attention learns a correction to the branches' own scores."""
    excitation: bool = True
    stride: int = Field(default=3, ge=1, le=3)
    """Of the first convolution on the spectrogram."""
    hidden: int = Field(default=128, ge=1)
    step: float = Field(default=0.5, ge=0.02)
    max_steps: int = Field(default=32, ge=1)


class SqueezeExcitation(nn.Module):
    """Gates a map's channels, then pools it. The gate is the same everywhere, so pool first."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        few = max(1, channels // SQUEEZE)
        self.gate = nn.Sequential(nn.Linear(channels, few), nn.ReLU(), nn.Linear(few, channels))

    def forward(self, series: Series) -> Series:
        return series.having(series.values * self.gate(series.values).sigmoid())


class LightFace(nn.Module):
    """The paper's small CNN on stored faces."""

    width = 128 * 3 * 3

    def __init__(self, channels: int) -> None:
        super().__init__()
        layers = []
        for before, after in ((channels, 32), (32, 64), (64, 128)):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
            layers += [nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3), nn.Flatten())

    def forward(self, series: Series, on_host: Tensor) -> Series:
        found = series.values.new_zeros(*series.mask.shape, self.width)
        real = real_rows(on_host, series.mask.device)
        found[real] = self.layers(series.values[real].permute(0, 3, 1, 2)).to(found.dtype)
        return series._replace(values=found)


class SpeechBranch(nn.Module):
    """Two convolutions with batch norm and pooling, then a BiLSTM of 128."""

    width = 256

    def __init__(self, bands: int, stride: int) -> None:
        super().__init__()
        first, second = nn.Conv2d(1, 32, 3, stride, 1), nn.Conv2d(32, 64, 3, 1, 1)
        self.convolutions = nn.ModuleList([first, second])
        self.norms = nn.ModuleList(nn.BatchNorm1d(channels) for channels in (32, 64))
        self.memory = BiLstm(64 * math.ceil(bands / (4 * stride)), self.width // 2)

    def forward(self, series: Series, on_host: Tensor) -> Series:
        maps, mask, times = series.values.flatten(2)[:, None], series.mask, series.times
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            stride = cast(nn.Conv2d, convolution).stride[0]
            rows = convolution(maps).transpose(1, 2)  # (clips, time, channels, bands)
            at = real_rows(on_host[:, ::stride], mask.device)
            real, kept = rows[at], torch.zeros_like(rows)
            if real.numel() > rows.shape[2] or not self.training:  # statistics of real rows alone
                kept[at] = norm(real).relu().to(kept.dtype)
            maps = nn.functional.max_pool2d(kept.transpose(1, 2), 2, ceil_mode=True)
            ends, joined = times[..., 1].masked_fill(~mask, -torch.inf)[:, None], 2 * stride
            ends = nn.functional.max_pool1d(ends, joined, ceil_mode=True)[:, 0]
            mask, on_host = mask[:, ::joined], on_host[:, ::joined]
            times = torch.stack([times[:, ::joined, 0], ends.masked_fill(~mask, 0)], 2)
        return Series(self.memory(maps.transpose(1, 2).flatten(2), mask), mask, times)


class Branch(nn.Module):
    """One modality: an encoder for each feature, and a dense layer over them at each step."""

    def __init__(self, inputs: list[Input], width: int, options: TrimodalOptions) -> None:
        super().__init__()
        self.names, self.encoders, total = [item.name for item in inputs], nn.ModuleList(), 0
        for item in inputs:
            encoder, size = nn.Identity(), item.width
            if item.image:
                encoder, size = LightFace(item.shape[2]), LightFace.width
            elif item.role == "spectrogram":
                encoder, size = SpeechBranch(item.width, options.stride), SpeechBranch.width
            elif item.role == "video" and options.excitation:
                encoder = SqueezeExcitation(item.width)
            self.encoders.append(encoder)
            total += size
        self.dense = dense(total, width, options.dropout)

    def forward(self, batch: Batch, steps: Series) -> Series:
        encoded = []
        for name, encoder in zip(self.names, self.encoders, strict=True):
            series = batch[name] if isinstance(encoder, LightFace) else vectors(batch[name])
            if isinstance(encoder, LightFace | SpeechBranch):
                encoded.append(encoder(series, batch.timing[name].mask))
            else:
                encoded.append(encoder(series))
        values, seen = zip(*(align(series, steps, nearest=True) for series in encoded), strict=True)
        found = Series(self.dense(torch.cat(values, 2)), torch.stack(seen).any(0), steps.times)
        return found.having(found.values)


class ModalityAttention(nn.Module):
    """`softmax(W tanh(W' m + b)) * m`, scaled so that equal weights leave `m` as it is."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.scores = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, width))

    def forward(self, values: Tensor) -> Tensor:
        return self.scores(values).softmax(2) * values.shape[2] * values


class HierarchicalFusion(nn.Module):
    """Attention within each modality, a dense layer across them, an LSTM over time."""

    def __init__(self, widths: list[int], outputs: int, options: TrimodalOptions) -> None:
        super().__init__()
        hidden = options.hidden
        self.attentions = nn.ModuleList(ModalityAttention(width, hidden) for width in widths)
        self.across = nn.ModuleList(nn.Linear(width, hidden) for width in widths)
        self.memory = Lstm(hidden, hidden)
        self.head = nn.Sequential(nn.Dropout(options.dropout), nn.Linear(hidden, outputs))

    def forward(self, branches: list[Series], steps: Series) -> tuple[Series, Tensor]:
        """Scores at each step, and each modality's share of the dense layer's input."""
        parts = zip(branches, self.attentions, self.across, strict=True)
        # A dense layer on the concatenation is the sum of one on each part.
        given = torch.stack([s.having(mix(attend(s.values))).values for s, attend, mix in parts])
        sizes = given.detach().float().norm(dim=3)
        scores = self.head(self.memory(given.sum(0).relu()))
        return steps.having(scores), sizes / sizes.sum((0, 2), keepdim=True).clamp(min=1e-12)


class Trimodal(Published[TrimodalOptions]):
    Settings = TrimodalOptions

    @classmethod
    def roles(cls, options: TrimodalOptions) -> Mapping[str, Role]:
        return {
            "video": Role("video", ("vgg16_grid" if options.face == "vgg16" else "grey_faces",)),
            "audio": Role("audio"),
            "spectrogram": Role("audio", ("logmel128",), ("logmel", "spectrogram")),
            "text": Role("text", ("bert",)),
        }

    @classmethod
    def reading(cls, item: Input, options: TrimodalOptions) -> Reading:
        rows = options.max_steps * (16 if item.role == "spectrogram" else 1)
        is_embedded_face = item.role == "video" and not (item.single or item.image)
        return Reading(rows, spread=options.deviation and is_embedded_face, grid=item.image)

    def build(self) -> None:
        options = self.options
        own = {role: self.inputs_of(role) for role in WIDTHS}
        own["audio"] += self.inputs_of("spectrogram")
        self.branches = nn.ModuleDict(
            {role: Branch(inputs, WIDTHS[role], options) for role, inputs in own.items() if inputs}
        )
        widths = [WIDTHS[role] for role in self.branches]
        self.heads = nn.ModuleList(nn.Linear(width, self.width) for width in widths)
        late = options.fusion == "late"
        self.fusion = None if late else HierarchicalFusion(widths, self.width, options)
        self.trust = nn.Parameter(torch.zeros(len(widths)), late)

    def score(self, batch: Batch) -> Output:
        steps = steps_of(batch, self.inputs, self.options.step, self.options.max_steps)
        branches = [branch(batch, steps) for branch in self.branches.values()]
        parts = [(head(s.mean()), s.present) for head, s in zip(self.heads, branches, strict=True)]
        face = dict(zip(self.branches, parts, strict=True)).get("video")
        if self.fusion is None:
            return Output(late_average(parts, self.trust, self.task), parts=tuple(parts), face=face)
        scores, shares = self.fusion(branches, steps)
        if self.options.fusion == "both":
            # The face branch soon knows the training clips by heart, so attention alone ignores
            # the others. Logits add up as independent evidence does, and numbers are averaged.
            own = (s.having(head(s.values)) for head, s in zip(self.heads, branches, strict=True))
            late = torch.stack([series.values for series in own]).detach()
            joined = late.mean(0) if isinstance(self.task, Numbers) else late.sum(0)
            scores = steps.having(scores.values + joined)
        attention = {role: steps.having(s) for role, s in zip(self.branches, shares, strict=True)}
        return Output(scores.mean(), scores, attention, tuple(parts), face)

    def weights(self) -> dict[str, Any]:
        shares = dict(zip(self.branches, self.trust.softmax(0).tolist(), strict=True))
        return {} if self.fusion else {"modalities": shares}
