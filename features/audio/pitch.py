"""Pitch by autocorrelation, with several candidates for each frame and the best path through them.

The method is from Boersma (1993), "Accurate short-term analysis of the fundamental frequency and
the harmonics-to-noise ratio of a sampled sound", and the costs are Praat's default settings. The
paper judges silence against the peak of the whole recording. Here the thresholds follow the sound
nearby instead, and mains hum is subtracted from the spectrum.
"""

import math

import numpy as np
from scipy import fft, ndimage

from ..media.sound import Sound
from .spectra import Framing

VOICING_THRESHOLD = 0.45
SILENCE_THRESHOLD = 0.05
# A voice is this high only when it is loud. Faint peaks above it are whistles and fricatives.
SCREAM_HERTZ, SCREAM_SILENCE_THRESHOLD = 800, 0.25
# Sound whose level hardly varies is a room's noise in a long pause, unless it is clearly periodic.
# The threshold falls from this to the usual one between these ratios of highest to lowest level.
STEADY_THRESHOLD, LEVEL_RATIOS = 0.75, (2, 3)
OCTAVE_COST, OCTAVE_JUMP_COST, VOICING_CHANGE_COST = 0.01, 0.35, 0.14
CANDIDATES = 8
# The autocorrelation is computed at half samples, since a high voice has narrow peaks in it.
OVERSAMPLING = 2
QUIET = 10 ** (-80 / 20)

# These lengths are in frames of 10 ms. The level of the sound nearby is the highest within
# LEVEL_REACH that lasts for over half of SUSTAINED, which a knock does not.
LEVEL_REACH, SUSTAINED = 150, 21
# The spectrum is averaged over HUM_STEP, which holds whole periods of both mains frequencies.
HUM_STEP, HUM_LASTS = 10, 410
MAINS_HERTZ = (50, 60)
# A steady tone above this level is the subject of the recording, and not hum behind it.
LOUDEST_HUM = 10 ** (-30 / 20)
# The frames on each side of a block that are analysed with it. The last second lets paths merge.
CONTEXT = HUM_LASTS + 100


def pitch(sound: Sound, block: range, hop: int, lowest: float, highest: float) -> np.ndarray:
    """(frames, 2): hertz, and periodicity up to 1. Both are 0 where a frame is not voiced."""
    # The window holds three of the longest periods, and always enough of them to recognise hum.
    period = math.ceil(sound.rate / min(lowest, 65))
    framing = Framing(3 * period, 3 * period, hop, "constant")
    first = max(0, block.start - CONTEXT) // HUM_STEP * HUM_STEP
    wider = range(first, min(block.stop + CONTEXT, 1 + len(sound) // hop))
    frames = framing.frames(framing.samples(sound, wider))
    frames = frames - frames.mean(axis=1, keepdims=True)

    correlation = _autocorrelation(frames, sound.rate)
    hertz, periodicity = _candidates(correlation, sound.rate * OVERSAMPLING, lowest, highest)
    unvoiced = _unvoiced_strength(np.abs(frames[:, period:-period]).max(axis=1), hertz[:, 0])
    path = _best_path(hertz, _strength(hertz, periodicity, highest), unvoiced)

    rows = np.arange(len(path))
    found = np.column_stack([hertz[rows, path - 1], periodicity[rows, path - 1].clip(0, 1)])
    found[path == 0] = 0
    return found[block.start - first : block.stop - first]


def _autocorrelation(frames: np.ndarray, rate: int) -> np.ndarray:
    """(frames, lags): each frame's normalised autocorrelation, divided by that of the window."""
    width = frames.shape[1]
    # The padding is over a third of the window, so that no lag of a pitch wraps around.
    size, lags = 128 * math.ceil((width * 4 / 3 + 2) / 128), width * OVERSAMPLING // 2
    window = np.hanning(width + 2)[1:-1].astype(np.float32)

    def spectrum(samples: np.ndarray) -> np.ndarray:
        return np.abs(np.asarray(fft.rfft(samples, size))) ** 2

    def correlate(power: np.ndarray) -> np.ndarray:
        return np.asarray(fft.irfft(power, size * OVERSAMPLING))[..., :lags]

    power, of_window = spectrum(frames * window), correlate(spectrum(window))
    steady = _steady_spectrum(power)
    of_steady = correlate(steady) / of_window
    steady_power = of_steady[:, 0]
    at_mains = of_steady[:, [round(rate * OVERSAMPLING / hertz) for hertz in MAINS_HERTZ]]
    is_hum = (at_mains.max(axis=1) > steady_power / 2) & (steady_power < LOUDEST_HUM**2)
    step = np.arange(len(power)) // HUM_STEP
    # Neighbouring harmonics of the hum beat, and so reach twice their mean power.
    of_rest = correlate(np.maximum(power - 2 * (steady * is_hum[:, None])[step], 0)) / of_window
    # The hum stays in the divisor, so that what is left of it never looks periodic.
    total = of_rest[:, 0] + (steady_power * is_hum)[step]
    return of_rest / np.maximum(total, QUIET**2)[:, None]


def _steady_spectrum(power: np.ndarray) -> np.ndarray:
    """For each HUM_STEP frames, the power at each frequency that lasts for HUM_LASTS frames."""
    whole = np.pad(power, ((0, -len(power) % HUM_STEP), (0, 0)), "symmetric")
    means = whole.reshape(-1, HUM_STEP, power.shape[1]).mean(axis=1)
    return ndimage.grey_opening(means, size=(HUM_LASTS // HUM_STEP, 1))


def _candidates(
    correlation: np.ndarray, rate: int, lowest: float, highest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies and heights of each frame's strongest peaks. A missing one is -inf high."""
    shortest, longest = math.floor(rate / highest), math.ceil(rate / lowest)
    before, level, after = (correlation[:, shortest + at : longest + at + 1] for at in (-1, 0, 1))
    is_peak = (level > before) & (level >= after) & (level > VOICING_THRESHOLD / 2)
    frame, lag = np.nonzero(is_peak)
    # A parabola through three points gives the place and the height of each peak.
    slope = (after[is_peak] - before[is_peak]) / 2
    shift = slope / ((level[is_peak] - before[is_peak]) + (level[is_peak] - after[is_peak]))
    hertz, height = rate / (shortest + lag + shift), level[is_peak] + slope * shift / 2
    # A height above 1 comes from a change of level within the frame, and counts against the peak.
    height = np.minimum(height, 1 / height)

    order = np.lexsort((-_strength(hertz, height, highest), frame))
    rank = np.arange(len(frame)) - np.searchsorted(frame, frame)
    kept = rank < CANDIDATES
    all_hertz = np.full((len(correlation), CANDIDATES), float(lowest))
    all_heights = np.full(all_hertz.shape, -np.inf)
    all_hertz[frame[kept], rank[kept]] = hertz[order[kept]].clip(lowest, highest)
    all_heights[frame[kept], rank[kept]] = height[order[kept]]
    return all_hertz, all_heights


def _strength(hertz: np.ndarray, height: np.ndarray, highest: float) -> np.ndarray:
    """Multiples of the period correlate as well as the period does, so lower pitches cost more."""
    return height - OCTAVE_COST * np.log2(highest / hertz)


def _unvoiced_strength(peaks: np.ndarray, best_hertz: np.ndarray) -> np.ndarray:
    """The strength of each frame's unvoiced candidate, which grows as the frame nears silence."""
    sustained = np.maximum(ndimage.median_filter(peaks, SUSTAINED), QUIET)
    loudest = ndimage.maximum_filter1d(sustained, 2 * LEVEL_REACH + 1)
    quietest = ndimage.minimum_filter1d(sustained, 2 * LEVEL_REACH + 1)
    voicing = np.interp(loudest / quietest, LEVEL_RATIOS, (STEADY_THRESHOLD, VOICING_THRESHOLD))
    silence = np.where(best_hertz > SCREAM_HERTZ, SCREAM_SILENCE_THRESHOLD, SILENCE_THRESHOLD)
    return voicing + np.maximum(0, 2 - peaks / loudest * (1 + VOICING_THRESHOLD) / silence)


def _best_path(hertz: np.ndarray, voiced: np.ndarray, unvoiced: np.ndarray) -> np.ndarray:
    """Viterbi's algorithm. Gives 0 for an unvoiced frame, and n for a frame's nth candidate."""
    strengths, octaves = np.column_stack([unvoiced, voiced]), np.log2(hertz)
    # costs[frame, candidate in the next frame, candidate in this frame]
    costs = np.full((len(hertz) - 1, CANDIDATES + 1, CANDIDATES + 1), VOICING_CHANGE_COST)
    costs[:, 0, 0] = 0
    costs[:, 1:, 1:] = OCTAVE_JUMP_COST * np.abs(octaves[1:, :, None] - octaves[:-1, None, :])
    scores = strengths.copy()
    for frame, cost in enumerate(costs):
        scores[frame + 1] += (scores[frame] - cost).max(axis=1)
    best_before = (scores[:-1, None, :] - costs).argmax(axis=2)
    path = [scores[-1].argmax()]
    for choices in best_before[::-1]:
        path.append(choices[path[-1]])
    return np.array(path[::-1])
