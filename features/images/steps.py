"""Steps that change an image, be it a face or a spectrogram: uint8, with one or three channels."""

from collections.abc import Callable
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from ...pipeline import Options


def _running_sums(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of pixels below each level from 0 to 256, and their first moment."""
    shares = np.pad(histograms / histograms.sum(axis=1, keepdims=True), ((0, 0), (1, 0)))
    return shares.cumsum(axis=1), (shares * np.arange(-1, 256)).cumsum(axis=1)


def _classes(
    sums: tuple[np.ndarray, np.ndarray], thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share and mean, for thresholds of shape (channels, candidates, count)."""
    edges = np.empty((*thresholds.shape[:2], thresholds.shape[2] + 2), np.intp)
    edges[..., 0], edges[..., 1:-1], edges[..., -1] = 0, thresholds, 256
    edges += 257 * np.arange(len(edges))[:, None, None]
    share, moment = (np.diff(running.take(edges)) for running in sums)
    return share, moment / np.maximum(share, 1e-12)


def find_thresholds(
    histograms: np.ndarray, count: int, wolves: int, iterations: int, seed: int
) -> np.ndarray:
    """Each histogram's multi-level Otsu thresholds, by Grey Wolves (Mirjalili et al. 2014)."""
    sums, random = _running_sums(histograms), np.random.default_rng(seed)
    channels = np.arange(len(histograms))[:, None]
    # One draw serves every channel, so that a channel's result does not depend on the others.
    pack = np.tile(np.sort(random.uniform(1, 256, (wolves, count))), (len(channels), 1, 1))
    leaders = pack[:, :0]
    draws = random.uniform(0, 2, (iterations + 1, 2, 3, wolves, count))
    for reach, (stride, pull) in zip(np.linspace(2, 0, iterations + 1), draws, strict=True):
        candidates = np.concatenate([leaders, pack], axis=1)
        share, mean = _classes(sums, candidates)
        # The variance between classes, less a constant.
        best = np.argsort(-(share * mean * mean).sum(axis=-1), axis=1, kind="stable")[:, :3]
        leaders = candidates[channels, best]
        ahead = leaders[:, :, None]
        moves = ahead - reach * (stride - 1) * np.abs(pull * ahead - pack[:, None])
        pack = np.sort(moves.mean(axis=1).clip(1, 255.99))
    return leaders[:, 0].astype(int)


def segment(image: np.ndarray, count: int, wolves: int, iterations: int, seed: int) -> np.ndarray:
    """Each pixel becomes the mean of its class, channel by channel."""
    channels = range(image.shape[-1])
    counts = [cv2.calcHist([image], [c], None, [256], [0, 256]).ravel() for c in channels]
    histograms = np.array(counts, float)
    thresholds = find_thresholds(histograms, count, wolves, iterations, seed)
    _, means = _classes(_running_sums(histograms), thresholds[:, None])
    levels = np.arange(256)
    tables = [means[c, 0][np.searchsorted(thresholds[c], levels, side="right")] for c in channels]
    return cv2.LUT(image, np.round(tables).astype(np.uint8).T[None].copy())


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
