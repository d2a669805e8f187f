"""Pitch by YIN (de Cheveigne and Kawahara 2002), with a voicing decision."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Aperiodicity is the share of a frame's power that does not repeat.
SURELY_VOICED, PERHAPS_VOICED = 0.2, 0.45
QUIET = 10 ** (-80 / 20)
# Frames on each side that a decision depends on.
CONTEXT = 12


def _aperiodicity(frames: np.ndarray, longest: int) -> np.ndarray:
    """YIN's normalised difference, for lags from 0 to `longest`."""
    size = frames.shape[1]
    width = size // 2
    first = (size - width - longest // 2) // 2
    part = frames[:, first : first + width + longest].astype(np.float64)
    part -= part.mean(axis=1, keepdims=True)
    product = np.fft.rfft(part, size) * np.fft.rfft(part[:, :width], size).conj()
    correlation = np.fft.irfft(product, size)[:, : longest + 1]
    energy = np.pad((part * part).cumsum(axis=1), ((0, 0), (1, 0)))
    energy = energy[:, width:] - energy[:, : longest + 1]
    difference = np.maximum(energy[:, :1] + energy - 2 * correlation, 0)[:, 1:]
    running_mean = difference.cumsum(axis=1) / np.arange(1, longest + 1)
    normalised = np.where(running_mean > width * QUIET**2, difference / (running_mean + 1e-30), 1)
    return np.pad(normalised, ((0, 0), (1, 0)), constant_values=1)


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, reach), 2 * reach + 1)


def pitch(frames: np.ndarray, rate: int, lowest: float, highest: float) -> np.ndarray:
    """(frames, 2): hertz, and voicing from 0.55 to 1. Both are 0 where a frame is not voiced."""
    shortest, longest = math.floor(rate / highest), math.ceil(rate / lowest) + 1
    curve = _aperiodicity(frames, longest)
    before, level, after = (curve[:, shortest + at : longest + at] for at in (-1, 0, 1))
    bend = np.maximum(before - 2 * level + after, 1e-12)
    shift = np.clip((before - after) / (2 * bend), -1, 1)
    depth = np.where((level < before) & (level <= after), level - bend * shift**2 / 2, np.inf)
    # Multiples of the period dip too, so the first dip that is nearly the deepest is taken.
    deepest = depth.min(axis=1, keepdims=True)
    taken = (depth <= np.maximum(deepest + 0.07, 0.1)).argmax(axis=1)
    rows = np.arange(len(frames))
    hertz = rate / (shortest + taken + shift[rows, taken])
    aperiodic = depth[rows, taken].clip(0, 1)

    # A voiced frame continues the pitch of a neighbour, and through such frames reaches a sure one.
    possible = aperiodic < PERHAPS_VOICED
    joined = possible[1:] & possible[:-1] & (np.abs(np.diff(np.log2(hertz))) < 0.15)
    to_next, to_previous = np.append(joined, False), np.insert(joined, 0, False)
    voiced = (aperiodic < SURELY_VOICED) & to_next & to_previous
    for _ in range(CONTEXT - 2):
        near = _around(voiced, 1)
        voiced = voiced | (near[:, 0] & to_previous) | (near[:, 2] & to_next)
    return np.column_stack([hertz, 1 - aperiodic]) * voiced[:, None]
