"""The MFCC that the speaker network was trained on, which are python_speech_features' defaults."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..media.sound import Sound

RATE, WINDOW, HOP, N_FFT = 16000, 400, 160, 512
BANDS, COEFFICIENTS, LIFTER, EMPHASIS = 26, 13, 22, 0.97


@cache
def _bank() -> np.ndarray:
    """Triangles whose corners lie on whole bins."""
    mels = np.linspace(0, np.log10(1 + RATE / 2 / 700), BANDS + 2)
    corners = np.floor((N_FFT + 1) * 700 * (10**mels - 1) / RATE)
    bins = np.arange(N_FFT // 2 + 1)
    return np.array([np.interp(bins, corners[n : n + 3], [0, 1, 0]) for n in range(BANDS)]).T


@cache
def _cosines() -> np.ndarray:
    """An orthonormal DCT, liftered. Its first column is not used."""
    order = np.arange(COEFFICIENTS)
    cosines = np.cos(np.pi / BANDS * np.outer(np.arange(BANDS) + 0.5, order)) * (2 / BANDS) ** 0.5
    return cosines * (1 + LIFTER / 2 * np.sin(np.pi * order / LIFTER))


def coefficients(sound: Sound, start: float, count: int) -> np.ndarray:
    """`count` rows, 10 ms apart, from this time on. Beyond the sound's ends there is silence."""
    sound = sound.at(RATE)
    first, length = round((start - sound.start) * RATE) - 1, (count - 1) * HOP + WINDOW + 1
    samples, heard = np.zeros(length), sound.read(first, first + length)
    samples[max(0, -first) :][: len(heard)] = 32768 * heard
    frames = sliding_window_view(samples[1:] - EMPHASIS * samples[:-1], WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames, N_FFT)) ** 2 / N_FFT
    least = np.finfo(float).eps
    found = np.log(np.maximum(power @ _bank(), least)) @ _cosines()
    found[:, 0] = np.log(np.maximum(power.sum(1), least))
    return found.astype(np.float32)
