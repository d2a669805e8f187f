"""Who speaks when in a recording that has a channel for each person's microphone."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from ..features.speaker.choice import best_path
from ..features.speech.detection import SECOND, Activity, between_pauses

PEAK_ROWS = 7  # levels are the peaks of so many rows, which is about a syllable
ECHO_DECAY_DB = 3  # in each row, as in a room that reverberates for 0.6 s
LEAST_LEAD_DB = 6  # by which a person's own voice exceeds what their microphone hears of others
CHANGE_COST = 8  # rows of evidence that it takes to start or stop speaking without a pause


def own_speech(channels: Sequence[Activity]) -> list[np.ndarray]:
    """For each channel, the rows in which its own person speaks.

    A microphone hears the others too. Its person speaks where it is louder than that crosstalk
    and its own noise explain, so gains do not matter and several people can speak at once.
    """
    from scipy.ndimage import maximum_filter1d

    peaks = maximum_filter1d([channel.level for channel in channels], PEAK_ROWS)
    decay = ECHO_DECAY_DB * np.arange(len(peaks[0]))
    with_echoes = np.maximum.accumulate(peaks + decay, axis=1) - decay
    noise = np.percentile(peaks, 5, axis=1)
    explained = np.zeros_like(peaks) + noise[:, None]
    for own, other in permutations(range(len(channels)), 2):
        spoken = channels[own].is_word | channels[other].is_word
        spoken &= channels[other].level > peaks[other] - LEAST_LEAD_DB
        differences = (channels[own].level - channels[other].level)[spoken]
        crosstalk = _crosstalk(differences, noise[own] - noise[other])
        explained[own] = np.maximum(explained[own], with_echoes[other] + crosstalk)
    evidence = (2 * (peaks - explained) / LEAST_LEAD_DB - 2).clip(-1, 1)
    found = [channel.is_speech.copy() for channel in channels]
    for speech, own_evidence in zip(found, evidence, strict=True):
        for span in between_pauses(speech, PEAK_ROWS):
            speech[span] &= best_path(own_evidence[span, None], CHANGE_COST) == 0
    return found


def _crosstalk(differences: np.ndarray, noise_difference: float) -> float:
    """How many dB louder one channel is than another, while the other's person speaks alone.

    `differences` are between their levels during loud speech. If these never change, only one
    person speaks or the channels are copies, and only their noise can show their gains.
    """
    from scipy.ndimage import median_filter

    steady = median_filter(differences, SECOND // 2)
    if not len(steady) or np.ptp(steady) < LEAST_LEAD_DB:
        return noise_difference
    lowest_third = steady < steady.min() + np.ptp(steady) / 3
    # A person who only ever interrupts is alone in the gaps between the other's syllables.
    return float(np.percentile(differences[lowest_third], 20))
