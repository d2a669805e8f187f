"""The hybrid multi-attention network. Equation numbers are the paper's.

Departures: the backbones are frozen. Spatial attention is a softmax, as the prose says, not the
sigmoid of eq. 7. The second factor of eq. 19 is visual, and the weights of eq. 18 to 21 act on the
feature axis, so that clips may have any length. AdamW takes the place of SGD. docs/models.md has
the others, with their reasons.
"""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.batches import Batch, Reading, Series, real_rows
from ..data.inputs import Input, Role
from ..fitting.alignment import align, steps_of
from ..fitting.layers import Attention, BiLstm, Projections, masked_softmax
from ..fitting.loop import Output
from ..fitting.model import Published
from ..fitting.options import PaperOptions

HEADS = 4


class HmatnOptions(PaperOptions):
    epochs: int = Field(default=16, ge=1)
    batch_size: int = Field(default=16, ge=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    weight_decay: float = Field(default=5e-4, ge=0)
    rebalance: bool = True
    window: float = Field(default=8.5, ge=0.02)  # 8 steps
    step: float = Field(default=32 / 30, ge=0.02)
    """Seconds in a step where there is no video window to follow: 8 frames, every 4th."""
    max_steps: int = Field(default=64, ge=1)
    patch: int = Field(default=107, ge=33)
    """Spectrogram rows in a step."""
    hidden: int = Field(default=128, ge=HEADS, multiple_of=HEADS)
    deviation: bool = True
    """Also read how much the sound varies, which a mean over a whole step would hide."""
    cssa: bool = True
    semat: bool = True
    spaat: bool = True
    sma: bool = True
    pcma: bool = True
    pcma_gates: bool = False


class SpectrogramEncoder(nn.Module):
    """A one-channel ResNet-18, trained from scratch on each step's stretch of spectrogram.

    It is the paper's, and needs a large corpus. The recipe gives a frozen one in its place.
    """

    def __init__(self, width: int, patch: int) -> None:
        from torchvision.models import resnet18

        super().__init__()
        self.width, self.patch = width, patch
        self.network = resnet18(num_classes=width)
        self.network.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)

    def forward(self, series: Series, steps: Series, heard: Tensor) -> tuple[Tensor, Tensor]:
        """`heard` is on the host, and says which steps have any spectrogram."""
        seen = heard.to(steps.mask.device, non_blocking=True)
        real = real_rows(heard, steps.mask.device)
        shares = (torch.arange(self.patch, device=seen.device).double() + 0.5) / self.patch
        moments = torch.lerp(steps.times[..., :1], steps.times[..., 1:], shares).flatten(1)
        ends = series.times[..., 1].masked_fill(~series.mask, torch.inf).contiguous()
        last = (series.mask.sum(1, keepdim=True) - 1).clamp(min=0)
        rows = torch.searchsorted(ends, moments).minimum(last)
        patches = series.values.flatten(2).take_along_dim(rows[..., None], 1)
        patches = patches.unflatten(1, (-1, self.patch))[real]  # (steps, time, bands)
        found = patches.new_zeros(*seen.shape, self.width)
        if len(patches):
            found[real] = self.network(patches.mT[:, None]).to(found.dtype)
        return found, seen


class Cssa(nn.Module):
    """Co-semantic and spatial attention (eq. 3 to 9): audio picks the channels and the places."""

    def __init__(self, width: int, semat: bool, spaat: bool) -> None:
        super().__init__()
        self.semantic, self.spatial = (
            nn.ModuleList(nn.Linear(width, size) for size in (width, width, last)) if on else None
            for on, last in ((semat, width), (spaat, 1))
        )

    def forward(self, video: Tensor, audio: Tensor) -> Tensor:
        """Video (clips, steps, places, width) and audio (clips, steps, width)."""
        found = mean = video.mean(2)
        if self.semantic:
            of_audio, of_video, gate = self.semantic
            found = (1 + gate(of_audio(audio) * of_video(mean)).sigmoid()) * mean
        if self.spatial:
            of_audio, of_video, gate = self.spatial
            places = gate(of_audio(audio)[:, :, None] * of_video(video)).softmax(2)
            spatial = (places * video).sum(2)
            found = found + spatial if self.semantic else spatial
        return found


class Sma(nn.Module):
    """Single-modal attention (eq. 12 to 17)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.norm = Attention(width, HEADS), nn.LayerNorm(width)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        return self.norm(values + self.attention(values, values, mask)[0])


class Pcma(nn.Module):
    """Parallel cross-modal attention (eq. 18 to 23): each modality's steps attend to each other."""

    def __init__(self, width: int, scores: int = 1) -> None:
        super().__init__()
        self.first = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        self.second = nn.ModuleList(nn.Linear(width, scores, bias=False) for _ in range(2))

    def forward(self, video: Tensor, audio: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        video, audio = video * mask[..., None], audio * mask[..., None]
        affinity = self.first[0](video) @ self.first[1](audio).mT / video.shape[2] ** 0.5
        affinity = affinity / mask.sum(1)[:, None, None]  # products over steps become means
        v, a = self.second[0](video), self.second[1](audio)
        of_video = self.attend(video, v, a, affinity, mask)
        return of_video, self.attend(audio, a, v, affinity.mT, mask)

    def attend(
        self, values: Tensor, own: Tensor, other: Tensor, affinity: Tensor, mask: Tensor
    ) -> Tensor:
        pairs = (own + other.mT).tanh()  # (clips, steps, steps)
        return masked_softmax(pairs @ affinity, mask[:, None]).to(values.dtype) @ values


class GatedPcma(Pcma):
    """The same affinities gate each step's channels instead, so that steps are never mixed."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width)

    def attend(
        self, values: Tensor, own: Tensor, other: Tensor, affinity: Tensor, mask: Tensor
    ) -> Tensor:
        return (own + affinity @ other).tanh().softmax(2) * values.shape[2] * values


class Cmra(nn.Module):
    """Cross-modal relation attention (eq. 24 to 26): the modalities' product is the query."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention, self.norm = Attention(width, HEADS), nn.LayerNorm(width)

    def forward(self, video: Tensor, audio: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """`present` is (clips, 2, steps). Where one modality is missing the other stands alone."""
        sees, hears = present[..., None].unbind(1)
        joint = torch.where(sees, video, 1) * torch.where(hears, audio, 1)
        found, weights = self.attention(joint, torch.cat([video, audio], 1), present.flatten(1))
        return self.norm(joint + found), weights


class Hmatn(Published[HmatnOptions]):
    Settings = HmatnOptions

    @classmethod
    def roles(cls, options: HmatnOptions) -> Mapping[str, Role]:
        return {
            "video": Role("video", ("i3d_grid",), optional=("hmatn_r3d", "hmatn_resnet18")),
            "audio": Role("audio", ("hmatn_audio_resnet18", "hmatn_mfcc")),
            "spectrogram": Role("audio", kinds=("spectrogram", "logmel")),
        }

    @classmethod
    def reading(cls, item: Input, options: HmatnOptions) -> Reading:
        if item.role == "video":
            return Reading(rows=options.max_steps, grid=options.cssa and options.spaat)
        per_step = options.patch if item.role == "spectrogram" else 8
        spread = options.deviation and item.role == "audio" and not item.single
        return Reading(rows=options.max_steps * per_step, spread=spread, grid=False)

    def build(self) -> None:
        options, width, video = self.options, self.options.hidden, self.inputs_of("video")
        self.lead = next((item for item in video if not item.single), None)
        self.grid = next((item for item in video if len(self.shapes[item.name]) == 3), None)
        self.places = self.grid and nn.Linear(self.grid.width, width)
        self.video = Projections([item for item in video if item != self.grid], width)
        self.audio = Projections(self.inputs_of("audio"), width)
        self.spectrograms = nn.ModuleList(
            SpectrogramEncoder(width, options.patch) for _ in self.inputs_of("spectrogram")
        )
        self.cssa = Cssa(width, options.cssa and options.semat, options.cssa and options.spaat)
        self.memories = nn.ModuleList(BiLstm(width, width // 2) for _ in range(2))
        self.sma = nn.ModuleList(Sma(width) for _ in range(2 * options.sma))
        self.pcma = (GatedPcma if options.pcma_gates else Pcma)(width) if options.pcma else None
        self.cmra = Cmra(width)
        self.dropout = nn.Dropout(options.dropout)
        self.head = nn.Linear(3 * width, self.width)

    def score(self, batch: Batch) -> Output:
        options = self.options
        planned = steps_of(batch.timing, self.inputs, options.step, options.max_steps, self.lead)
        steps = Series(*(part.to(batch.span.device, non_blocking=True) for part in planned))
        audio, hears = self.audio(batch, steps)
        for item, encoder in zip(self.inputs_of("spectrogram"), self.spectrograms, strict=True):
            timing = batch.timing[item.name]
            heard = align(timing._replace(values=timing.times[..., :1]), planned)[1]
            values, seen = encoder(batch[item.name], steps, heard)
            audio, hears = audio + values, hears | seen
        video, sees = self.video(batch, steps)
        video = video[:, :, None]
        if self.grid and self.places:
            grid = batch[self.grid.name]
            projected = self.places(grid.values.flatten(2, 3))
            values, seen = align(grid._replace(values=projected), steps)
            video, sees = video + values, sees | seen
        present = torch.stack([sees, hears], 1)
        pair = [self.cssa(video, audio), audio]
        for n, memory in enumerate(self.memories):
            pair[n] = memory(self.dropout(pair[n]), steps.mask)
            pair[n] = self.sma[n](pair[n], present[:, n]) if self.sma else pair[n]
            pair[n] = pair[n] * present[:, n, :, None]
        crossed = self.pcma(*pair, steps.mask) if self.pcma else pair
        fused, weights = self.cmra(*crossed, present)
        # The head sees the fused and the single-modal representations (section 3.5).
        scores = steps.having(self.head(self.dropout(torch.cat([fused, *pair], 2))))
        given = steps.having(weights).mean().chunk(2, 1)
        attention = {"video": steps.having(given[0]), "audio": steps.having(given[1])}
        return Output(scores.mean(), scores, attention)
