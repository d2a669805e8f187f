"""mini-Xception (Arriaga et al. 2017), from its Keras file."""

from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCKS = 4
EPSILON = 1e-3


class KerasLayers:
    """Makes torch layers from a file's weights, by Keras's names for its layers."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def _arrays(self, layer: str) -> dict[str, Tensor]:
        (group,) = self.file["model_weights"][layer].values()
        return {name.removesuffix(":0"): torch.from_numpy(data[()]) for name, data in group.items()}

    def convolution(self, number: int, stride: int = 1, padding: int = 0) -> nn.Module:
        arrays = self._arrays(f"conv2d_{number}")
        kernel = arrays["kernel"].permute(3, 2, 0, 1)
        return _convolution(kernel, arrays.get("bias"), stride, padding)

    def separable(self, number: int) -> nn.Module:
        arrays = self._arrays(f"separable_conv2d_{number}")
        each = arrays["depthwise_kernel"].permute(2, 3, 0, 1)
        across = arrays["pointwise_kernel"].permute(3, 2, 0, 1)
        return nn.Sequential(_convolution(each, padding=1, groups=len(each)), _convolution(across))

    def norm(self, number: int) -> nn.Module:
        arrays = self._arrays(f"batch_normalization_{number}")
        layer = nn.BatchNorm2d(len(arrays["beta"]), EPSILON)
        layer.weight.data, layer.bias.data = arrays["gamma"], arrays["beta"]
        layer.running_mean, layer.running_var = arrays["moving_mean"], arrays["moving_variance"]
        return layer


def _convolution(
    kernel: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0, groups: int = 1
) -> nn.Module:
    outputs, inputs, size, _ = kernel.shape
    layer = nn.Conv2d(inputs * groups, outputs, size, stride, padding, groups=groups)
    layer.weight.data = kernel.contiguous()
    layer.bias = None if bias is None else nn.Parameter(bias)
    return layer


class MiniXception(nn.Module):
    """From grey (faces, 64, 64, 1) to seven probabilities, and to the embedding."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with h5py.File(path, "r", locking=False) as file:
            keras = KerasLayers(file)
            stem = [(keras.convolution(n), keras.norm(n), nn.ReLU()) for n in (1, 2)]
            self.stem = nn.Sequential(*stem[0], *stem[1])
            self.shortcuts, self.blocks = nn.ModuleList(), nn.ModuleList()
            for n in range(1, BLOCKS + 1):
                self.shortcuts.append(nn.Sequential(keras.convolution(n + 2, 2), keras.norm(3 * n)))
                first = keras.separable(2 * n - 1), keras.norm(3 * n + 1), nn.ReLU()
                second = keras.separable(2 * n), keras.norm(3 * n + 2)
                self.blocks.append(nn.Sequential(*first, *second))
            self.head = keras.convolution(BLOCKS + 3, padding=1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.stem(pixels.float().permute(0, 3, 1, 2) / 127.5 - 1)
        for block, shortcut in zip(self.blocks, self.shortcuts, strict=True):
            # Keras pads an odd side at both ends, and an even side only at its far end.
            odd = int(maps.shape[2]) % 2
            padded = functional.pad(block(maps), (odd, 1, odd, 1), value=-1e9)
            maps = functional.max_pool2d(padded, 3, 2) + shortcut(maps)
        return self.head(maps).mean((2, 3)).softmax(1), maps.mean((2, 3))
