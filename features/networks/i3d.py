"""Inflated Inception-v1 (Carreira and Zisserman 2017), under the names of its usual checkpoint.

It was trained in TensorFlow, hence the SAME padding and the batch-norm epsilon of 1e-3.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = tuple[int, ...]

# Channels of each block's branches: 1x1 | 1x1, 3x3 | 1x1, 3x3 | pool, 1x1.
MIXED = {
    "3b": (64, 96, 128, 16, 32, 32),
    "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64),
    "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64),
    "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128),
    "5c": (384, 192, 384, 48, 128, 128),
}


def _pad_same(x: Tensor, kernel: Triple, stride: Triple) -> Tensor:
    """Pad so that each axis comes out as ceil(size / stride); an odd zero goes at the end."""
    padding = []
    axes = list(zip(map(int, x.shape[2:]), kernel, stride, strict=True))
    for size, width, step in reversed(axes):
        total = max((math.ceil(size / step) - 1) * step + width - size, 0)
        padding += [total // 2, total - total // 2]
    return functional.pad(x, padding)


class ConvBlock(nn.Module):
    def __init__(self, given: int, made: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride
        padding = kernel // 2 if stride == 1 else 0
        self.conv3d = nn.Conv3d(given, made, kernel, stride, padding, bias=False)
        self.bn = nn.BatchNorm3d(made, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        if self.stride > 1:
            x = _pad_same(x, (self.kernel,) * 3, (self.stride,) * 3)
        return self.bn(self.conv3d(x)).relu()


class SamePool(nn.Module):
    def __init__(self, kernel: Triple, stride: Triple) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride

    def forward(self, x: Tensor) -> Tensor:
        # Zeros never win, since every input here has been through a ReLU.
        padded = _pad_same(x, self.kernel, self.stride)
        return functional.max_pool3d(padded, self.kernel, self.stride)


class Mixed(nn.Module):
    def __init__(self, given: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.b0 = ConvBlock(given, widths[0])
        self.b1a, self.b1b = ConvBlock(given, widths[1]), ConvBlock(widths[1], widths[2], 3)
        self.b2a, self.b2b = ConvBlock(given, widths[3]), ConvBlock(widths[3], widths[4], 3)
        self.b3a, self.b3b = nn.MaxPool3d(3, 1, 1), ConvBlock(given, widths[5])

    def forward(self, x: Tensor) -> Tensor:
        pairs = ((self.b1a, self.b1b), (self.b2a, self.b2b), (self.b3a, self.b3b))
        return torch.cat([self.b0(x), *(second(first(x)) for first, second in pairs)], dim=1)


class Logits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv3d = nn.Conv3d(1024, 400, 1)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.conv3d(pooled[..., None, None, None]).flatten(1)


class Average(nn.Module):
    """The paper's 2x7x7 average pool, then the mean over the time steps that it leaves."""

    def forward(self, x: Tensor) -> Tensor:
        steps = x.mean((3, 4))
        return (steps if steps.shape[2] == 1 else (steps[..., 1:] + steps[..., :-1]) / 2).mean(2)


class InceptionI3d(nn.Sequential):
    """(batch, 3, time, 224, 224) in [-1, 1] -> (batch, 1024), or the 400 Kinetics logits."""

    def __init__(self, logits: bool = False) -> None:
        super().__init__()
        self.add_module("Conv3d_1a_7x7", ConvBlock(3, 64, 7, 2))
        self.add_module("MaxPool3d_2a_3x3", SamePool((1, 3, 3), (1, 2, 2)))
        self.add_module("Conv3d_2b_1x1", ConvBlock(64, 64))
        self.add_module("Conv3d_2c_3x3", ConvBlock(64, 192, 3))
        pools = {
            "3b": ("MaxPool3d_3a_3x3", SamePool((1, 3, 3), (1, 2, 2))),
            "4b": ("MaxPool3d_4a_3x3", SamePool((3, 3, 3), (2, 2, 2))),
            "5b": ("MaxPool3d_5a_2x2", SamePool((2, 2, 2), (2, 2, 2))),
        }
        channels = 192
        for name, widths in MIXED.items():
            if name in pools:
                self.add_module(*pools[name])
            self.add_module(f"Mixed_{name}", Mixed(channels, widths))
            channels = widths[0] + widths[2] + widths[4] + widths[5]
        self.add_module("avg_pool", Average())
        if logits:
            self.add_module("logits", Logits())
