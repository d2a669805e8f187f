"""An image network that is published as an ONNX file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from ...data_manifests import InputError, check_among
from .runtime import Precision, compile_graph, read_graph

Channels = Literal["rgb", "bgr"]


class OnnxImages:
    """The file tells the order of its axes, whether it takes grey, and usually its size."""

    def __init__(self, path: Path, side: int | None, output: str) -> None:
        try:
            self.graph = read_graph(path.read_bytes(), ".onnx")
        except RuntimeError as error:
            cause = " ".join(str(error).split())[-200:]
            raise InputError(f"{path} is not a whole ONNX network in one file: {cause}") from error
        shape = self.graph.inputs[0].partial_shape
        axes = [axis.get_length() if axis.is_static else None for axis in shape]
        self.channels_first = axes[1:2] in ([1], [3])
        is_image = len(axes) == 4 and (self.channels_first or axes[3] in (1, 3))
        if len(self.graph.inputs) > 1 or not is_image:
            raise InputError(f"{path} must take one batch of images with 1 or 3 channels.")
        self.channels = axes[1 if self.channels_first else 3]
        if not (side := side or axes[2]):
            raise InputError(f"{path} takes images of any size. Give `input_size` in the recipe.")
        self.side: int = side
        image = [self.channels, side, side] if self.channels_first else [side, side, self.channels]
        try:
            self.graph.reshape([1, *image])
        except RuntimeError as error:
            raise InputError(f"{path} cannot take images of {side} pixels.") from error
        names = [port.any_name for port in self.graph.outputs]
        check_among(output, ("pooled", "logits", *names), f"output: {path} has no")
        self.output = names.index(output) if output in names else 0
        self.width: int = self.graph.outputs[self.output].partial_shape[-1].get_length()

    def forward(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        order: Channels | None,
        threads: int,
        precision: Precision,
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        """From RGB images of the right size. Pixels from 0 to 1 become `(pixel - mean) / std`."""
        run = compile_graph(self.graph, threads, precision)

        def one(image: np.ndarray) -> np.ndarray:
            if self.channels == 1:
                image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
            scaled = ((image[..., ::-1] if order == "bgr" else image) / 255 - mean) / std
            pixels = scaled.transpose(2, 0, 1) if self.channels_first else scaled
            return run(pixels[None].astype(np.float32))[self.output][0]

        return lambda images: [np.stack([one(image) for image in images])]
