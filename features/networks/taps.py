"""Wrappers that run a network from raw pixels to one chosen layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...data_manifests import InputError, damage_refused, suggest


class _Reached(Exception):
    """Ends a forward pass at the layer that was asked for."""


class Tap(nn.Module):
    """From uint8 pixels with channels last to one output, also with channels last.

    `preprocess` is the network's own library's, from one RGB image to (3, height, width), without
    resizing or cropping. Its scaling and its order of channels are measured here, and exported.
    """

    def __init__(
        self,
        network: nn.Module,
        preprocess: Callable[[np.ndarray], Tensor],
        call: Callable[[Any, Tensor], Tensor] = lambda network, pixels: network(pixels),
    ) -> None:
        super().__init__()
        self.network, self.call = network, call
        self.preprocess = preprocess
        black, red, white = (
            preprocess(np.full((8, 8, 3), colour, np.uint8))[:, 0, 0].double()
            for colour in (0, (255, 0, 0), 255)
        )
        self.is_bgr = bool(red[0] == black[0])
        self.deviation = nn.Buffer((255 / (white - black)).float())
        self.mean = nn.Buffer((-black * 255 / (white - black)).float())
        self.taken: list[Tensor] = []
        self.grid: int | None = None

    def accept_size(self, side: int) -> None:
        """timm's transformers have to be told. Convolutions take any size as they are."""
        if resize := getattr(self.network, "set_input_size", None):
            resize(img_size=(side, side))

    def stop_after(self, layer: str, grid: int | None = None) -> "Tap":
        self.grid = grid
        layers = {name: module for name, module in self.network.named_modules() if name}
        if layer not in layers:
            choices = ["pooled", "logits", *layers]
            raise InputError(f"output: there is no layer '{layer}'. {suggest(layer, choices)}")
        layers[layer].register_forward_hook(lambda _module, _given, made: self._take(made))
        return self

    def stop_before_classifier(self) -> "Tap":
        classifiers = [
            module
            for name, module in self.network.named_modules()
            if isinstance(module, nn.Linear) and not name.lower().startswith("aux")
        ]
        if not classifiers:
            raise InputError("output: this network has no pooled output. Name one of its layers.")
        classifiers[-1].register_forward_pre_hook(lambda _module, given: self._take(given))
        return self

    def _take(self, made: Any) -> None:
        self.taken.append(made if isinstance(made, Tensor) else made[0])
        raise _Reached

    def scaled(self, pixels: Tensor) -> Tensor:
        return ((pixels.flip(-1) if self.is_bgr else pixels).float() - self.mean) / self.deviation

    def check(self, example: np.ndarray, name: str) -> None:
        """Refuse a network whose values would not be its library's."""
        image, pixels = example.reshape(-1, *example.shape[-3:])[0], torch.from_numpy(example[:1])
        ours = self.scaled(torch.from_numpy(image)).permute(2, 0, 1)
        theirs = self.preprocess(image)
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, 1e-4, 1e-3):
            raise InputError(f"{name} preprocesses images in a way that emofeat cannot repeat.")
        fault = f"{name} cannot run on images of {image.shape[0]} pixels"
        with damage_refused(fault, "Set another `input_size`."), torch.no_grad():
            first, second = (self.eval()(pixels)[0] for _ in range(2))
        if not torch.allclose(first, second, 1e-4, 1e-5):
            raise InputError(f"{name} gives other values on each pass, so they cannot be cached.")

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        # (batch, [time,] height, width, 3) -> (batch, 3, [time,] height, width)
        order = (0, pixels.ndim - 1, *range(1, pixels.ndim - 1))
        scaled = self.scaled(pixels).permute(order)
        try:
            output = self.call(self.network, scaled)
        except _Reached:
            output = self.taken.pop()
        if output.ndim == 5:  # a video network's grid is averaged over its window's time
            output = output.mean(2)
        # Inputs are square, so a grid that ends in two equal axes has its channels first.
        if output.ndim == 4 and output.shape[2] == output.shape[3]:
            output = output.permute(0, 2, 3, 1)
        return (output if self.grid is None else _averaged(output, self.grid),)


def _averaged(layer: Tensor, cells: int) -> Tensor:
    """(batch, cells, cells, channels), from a grid or from a transformer's tokens."""
    if layer.ndim == 3:  # the patches come last, after a few tokens for the whole image
        side = math.isqrt(int(layer.shape[1]))
        layer = layer[:, -side * side :].unflatten(1, (side, side))
    if layer.ndim != 4 or int(layer.shape[1]) < cells:
        shape = " x ".join(str(int(size)) for size in layer.shape[1:])
        raise InputError(f"grid: this layer gives {shape}, which has no {cells} x {cells} cells.")
    maps, side = layer.permute(0, 3, 1, 2), int(layer.shape[1])
    if side % cells:
        pooled = nn.functional.adaptive_avg_pool2d(maps, cells)
    else:  # the same values, which OpenVINO computes far more quickly
        pooled = nn.functional.avg_pool2d(maps, side // cells)
    return pooled.permute(0, 2, 3, 1)
