"""Multi-feature audio encoding and attention fusion, with an SVM as the final classifier.

Departures: the backbones are frozen. The audio BiLSTM runs over time, where the paper gives it one
step, and every audio feature has a projection, so that any may take a place. The width is 128,
which scores as the paper's 512 does in a fifth of the time.
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.batches import Batch, Reading, Series
from ..data.examples import Examples
from ..data.inputs import Input, Role
from ..fitting.alignment import steps_of
from ..fitting.layers import Attention, BiLstm, Projections, dense, masked_softmax
from ..fitting.loop import Output
from ..fitting.model import Published
from ..fitting.options import PaperOptions
from ..fitting.svm import KERNEL_EXAMPLES, apply_svm, fit_svm

HEADS = 8
SVM = ("support", "coefficients", "intercepts")


class MultiFeatureOptions(PaperOptions):
    epochs: int = Field(default=16, ge=1)
    batch_size: int = Field(default=16, ge=1)
    hidden: int = Field(default=128, ge=HEADS, multiple_of=HEADS)
    step: float = Field(default=0.2, ge=0.01)
    """Seconds of audio in a step."""
    max_steps: int = Field(default=64, ge=1)
    fusion: Literal["attention", "concat"] = "attention"
    video_dropout: float = Field(default=0.5, ge=0, lt=1)
    deviation: bool = True
    """Also read how far each row is from its clip's mean."""
    svm: bool = True
    linear_svm: bool = True
    """As in eq. 13. Otherwise its kernel is RBF."""
    c: float = Field(default=1.0, gt=0)


class Encoder(nn.Module):
    """Features projected to one width, summed with weights that add to 1, then a BiLSTM."""

    def __init__(self, inputs: list[Input], options: MultiFeatureOptions) -> None:
        super().__init__()
        self.projections = Projections(inputs, options.hidden)
        self.shares = nn.Parameter(torch.zeros(len(inputs)))
        self.dropout = nn.Dropout(options.dropout)
        self.memory = BiLstm(options.hidden, options.hidden // 2)

    def forward(self, batch: Batch, steps: Series) -> Series:
        """Its mask is false throughout for a clip that lacks the modality."""
        found = self.projections.each(batch, steps, nearest=True)
        if not found:
            blank = steps.values.new_zeros(*steps.mask.shape, self.projections.width)
            return Series(blank, torch.zeros_like(steps.mask), steps.times)
        values, seen = (torch.stack(each, 2) for each in zip(*found, strict=True))
        summed = (values * masked_softmax(self.shares.expand_as(seen), seen)[..., None]).sum(2)
        return Series(self.memory(self.dropout(summed), seen.any(2)), seen.any(2), steps.times)


class CrossAttentionFusion(nn.Module):
    """Cross-attention with video as queries and audio as keys, then add, norm and feed-forward (eq.
    12).
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.attention = Attention(width, HEADS)
        self.feed = nn.Sequential(dense(width, 2 * width, dropout), nn.Linear(2 * width, width))

    def forward(self, video: Tensor, audio: Series) -> tuple[Tensor, Tensor]:
        queries = self.norms[0](video)
        heard, weights = self.attention(queries, self.norms[1](audio.values), audio.mask)
        joined = self.norms[2](queries + heard)
        return joined + self.feed(joined), weights


class MultiFeature(Published[MultiFeatureOptions]):
    Settings = MultiFeatureOptions

    @classmethod
    def roles(cls, options: MultiFeatureOptions) -> Mapping[str, Role]:
        return {
            "video": Role("video", ("resnet50",)),
            "audio": Role("audio", ("wav2vec2_conv", "mfcc", "audio_stats")),
        }

    @classmethod
    def reading(cls, item: Input, options: MultiFeatureOptions) -> Reading:
        rows = options.max_steps * (1 if item.role == "video" else 2)
        return Reading(rows, spread=options.deviation and not item.single, grid=False)

    def build(self) -> None:
        options, width = self.options, self.options.hidden
        self.video, self.audio = (Encoder(self.inputs_of(r), options) for r in ("video", "audio"))
        self.video_dropout = nn.Dropout(options.video_dropout)
        attends = options.fusion == "attention"
        self.fusion = CrossAttentionFusion(width, options.dropout) if attends else None
        self.norm = nn.LayerNorm(width if attends else 2 * width, elementwise_affine=False)
        fused = self.norm.normalized_shape[0]
        self.head = nn.Sequential(nn.Dropout(options.dropout), nn.Linear(fused, self.width))
        for name in SVM:
            self.register_buffer(name, torch.zeros(0))

    def fused(self, batch: Batch) -> tuple[Tensor, dict[str, Series] | None]:
        seen, heard, most = self.inputs_of("video"), self.inputs_of("audio"), self.options.max_steps
        # Video steps are the selected frames, however far apart they lie.
        frames = steps_of(batch, seen, 1e6, most, next((i for i in seen if not i.single), None))
        video = self.video(batch, frames)
        # Faces are soon learned by heart, and the network would then never learn to listen.
        kept = self.video_dropout(video.values.new_ones(len(batch), 1, 1))
        video = video._replace(values=video.values * kept)
        audio = self.audio(batch, steps_of(batch, heard, self.options.step, most))
        if self.fusion is None:
            return self.norm(torch.cat([video.mean(), audio.mean()], 1)), None
        joined, weights = self.fusion(video.values, audio)
        attention = {"audio": audio.having(frames.having(weights).mean())}
        return self.norm(frames.having(joined).mean()), attention

    def score(self, batch: Batch) -> Output:
        fused, attention = self.fused(batch)
        if self.get_buffer("intercepts").numel():
            scores = apply_svm(fused, *map(self.get_buffer, SVM), linear=self.options.linear_svm)
            return Output(scores, attention=attention)
        return Output(self.head(fused), attention=attention)

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        record = super().learn(train, valid)
        if not self.options.svm:
            return record
        with self.stage("svm"), torch.no_grad():
            self.eval()
            train = self.sample(train, KERNEL_EXAMPLES, "The SVM")
            batches = train.batches(self.options.batch_size)
            x = torch.cat([self.fused(self.standardised(batch))[0] for batch in batches]).cpu()
            y, weights = self.standard_target(train.target), self.weighting(train).of(train)
            arrays = x.numpy(), y.cpu().numpy(), weights.cpu().numpy()
            machines = fit_svm(*arrays, self.task, self.options.c, self.options.linear_svm)
            self.set_buffers(SVM, machines)
        return record

    def weights(self) -> dict[str, Any]:
        names = [item.name for item in self.inputs_of("audio")]
        return {"features": dict(zip(names, self.audio.shares.softmax(0).tolist(), strict=True))}
