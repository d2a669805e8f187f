"""LR-ASD (Liao et al. 2025), an active-speaker network. Layers are named as in its checkpoint."""

import re
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..networks.weights import Weights

CHANNELS = (1, 32, 64, 128)
EPSILON = 1e-3
GREY_MEAN, GREY_DEVIATION = 0.4161, 0.1688


class Block(nn.Module):
    """Two convolutions within a moment, then two along time."""

    def __init__(self, before: int, after: int, is_video: bool) -> None:
        super().__init__()
        own = "s" if is_video else "m"
        steps = [(own, 1, before, after // 2), (own, 2, after // 2, after)]
        steps += [("t", 1, after, after), ("t", 2, after, after)]
        for axis, number, inputs, outputs in steps:
            size = 5 if number == 1 else 3
            if is_video:  # (time, height, width)
                kernel = (size, 1, 1) if axis == "t" else (1, size, size)
                stride = (1, 2, 2) if inputs == 1 else 1
                layer = nn.Conv3d(inputs, outputs, kernel, stride, _half(kernel), bias=False)
            else:  # (coefficient, time)
                kernel = (1, size) if axis == "t" else (size, 1)
                layer = nn.Conv2d(inputs, outputs, kernel, 1, _half(kernel), bias=False)
            norm = (nn.BatchNorm3d if is_video else nn.BatchNorm2d)(outputs, EPSILON)
            self.add_module(f"{axis}_{number}", layer)
            self.add_module(f"{axis}_norm_{number}", norm)

    def forward(self, maps: Tensor) -> Tensor:
        layers = list(self.children())
        for convolution, norm in zip(layers[::2], layers[1::2], strict=True):
            maps = norm(convolution(maps)).relu()
        return maps


def _half(kernel: tuple[int, ...]) -> Any:
    return tuple(size // 2 for size in kernel)


class ThreeBlocks(nn.Module):
    def __init__(self, is_video: bool) -> None:
        super().__init__()
        pairs = pairwise(CHANNELS)
        self.block1, self.block2, self.block3 = (Block(*pair, is_video) for pair in pairs)


class LipEncoder(ThreeBlocks):
    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """From grey (frames, 112, 112) to (frames, 128)."""
        maps = ((pixels.float() / 255 - GREY_MEAN) / GREY_DEVIATION)[None, None]
        for block in (self.block1, self.block2):
            maps = functional.max_pool3d(block(maps), (1, 3, 3), (1, 2, 2), (0, 1, 1))
        return (self.block3(maps).amax((3, 4))[0].T,)


class VoiceEncoder(ThreeBlocks):
    def forward(self, mfcc: Tensor) -> tuple[Tensor]:
        """From (4 x frames, 13) to (frames, 128)."""
        maps = mfcc.T[None, None]
        for block in (self.block1, self.block2):
            maps = functional.max_pool2d(block(maps), (1, 3), (1, 2), (0, 1))
        return (self.block3(maps).mean(2)[0].T,)


class Gate(nn.Module):
    """Weighs each value of (frames, width) by a function of them all."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.Conv1d(width, width, 1, bias=False)
        self.bn = nn.BatchNorm1d(width, EPSILON)

    def forward(self, values: Tensor) -> Tensor:
        return values * self.bn(self.attention(values.T[None]))[0].T.sigmoid()


class SpeakerHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fusion, self.FC = Gate(256), nn.Linear(128, 2)
        self.gru_forward, self.gru_backward = (nn.GRU(256, 64, batch_first=True) for _ in range(2))
        self.attention = Gate(128)

    def forward(self, both: Tensor) -> tuple[Tensor]:
        """From each frame's voice and lip embeddings, end to end, to its score."""
        fused = self.fusion(both)[None]
        ahead, back = self.gru_forward(fused)[0], self.gru_backward(fused.flip(1))[0].flip(1)
        return (self.FC(self.attention(torch.cat([ahead, back], 2)[0]))[:, 1],)


def load_part(part: str, weights: Weights) -> nn.Module:
    """`lips`, `voice` or `head`."""
    module, prefixes = {
        "lips": (LipEncoder(True), "model.visualEncoder."),
        "voice": (VoiceEncoder(False), "model.audioEncoder."),
        "head": (SpeakerHead(), r"model\.(?=fusion)|model.detector.|lossAV."),
    }[part]
    named = (
        (re.match(prefixes, name), name, tensor) for name, tensor in weights.state_dict().items()
    )
    state = {name[found.end() :]: tensor for found, name, tensor in named if found}
    return weights.load_into(module, state=state)
