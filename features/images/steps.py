"""Steps that change an image, be it a face or a spectrogram: uint8, with one or three channels."""

from collections.abc import Callable
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from ...pipeline import Options
from .grey_wolf import segment


def _on_luma(image: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Equalising red, green and blue each alone would change the colours."""
    if image.shape[-1] == 1:
        return change(image)
    luma, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    return cv2.cvtColor(cv2.merge([change(luma), *chroma]), cv2.COLOR_YCrCb2RGB)


class Clahe(Options):
    method: Literal["clahe"] = "clahe"
    clip_limit: float = Field(default=2.0, gt=0)
    tiles: int = Field(default=8, ge=1)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return _on_luma(image, cv2.createCLAHE(self.clip_limit, (self.tiles, self.tiles)).apply)


class Equalise(Options):
    method: Literal["equalise"] = "equalise"

    def apply(self, image: np.ndarray) -> np.ndarray:
        return _on_luma(image, cv2.equalizeHist)


class Gamma(Options):
    method: Literal["gamma"] = "gamma"
    gamma: float = Field(default=0.8, gt=0)
    """The exponent on values from 0 to 1; below 1 brightens."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        table = np.round(255 * np.linspace(0, 1, 256) ** self.gamma).astype(np.uint8)
        return cv2.LUT(image, table)


class Sharpen(Options):
    """Subtracts the Laplacian."""

    method: Literal["sharpen"] = "sharpen"
    amount: float = Field(default=1.0, gt=0)

    def apply(self, image: np.ndarray) -> np.ndarray:
        kernel = -self.amount * np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32)
        kernel[1, 1] += 1
        return cv2.filter2D(image, -1, kernel)


class Blur(Options):
    """A Gaussian low-pass filter."""

    method: Literal["blur"] = "blur"
    sigma: float = Field(default=1.0, gt=0, le=50)
    """In pixels."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(image, (0, 0), self.sigma)


class GreyWolf(Options):
    """Segments each channel at the thresholds that a Grey Wolf Optimiser finds."""

    method: Literal["grey_wolf"] = "grey_wolf"
    thresholds: int = Field(default=4, ge=1, le=32)
    wolves: int = Field(default=30, ge=3)
    iterations: int = Field(default=50, ge=1)
    seed: int = Field(default=0, ge=0)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return segment(image, self.thresholds, self.wolves, self.iterations, self.seed)


Step = Annotated[
    Clahe | Equalise | Gamma | Sharpen | Blur | GreyWolf, Field(discriminator="method")
]


def apply_steps(image: np.ndarray, steps: tuple[Step, ...]) -> np.ndarray:
    shape = (*image.shape[:2], -1)  # OpenCV drops the axis of a single channel
    for step in steps:
        image = step.apply(image.reshape(shape))
    return image.reshape(shape)
