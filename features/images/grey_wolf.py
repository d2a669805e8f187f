"""Multi-level Otsu thresholds by the Grey Wolf Optimiser (Mirjalili et al. 2014)."""

import cv2
import numpy as np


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
    """For each histogram, the levels at which classes begin. All packs hunt at once."""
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
