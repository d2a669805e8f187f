"""From the probability of speech to utterances. Spans are ranges of the rows of `speech`."""

from collections.abc import Iterator

import numpy as np

BEGINS, ENDS = 0.5, 0.35  # Silero's own thresholds: speech goes on while it is above the second
FRINGE_ROWS = 32  # a second
BELOW_SPEECH_DB, ABOVE_PAUSES_DB = 35, 12


def runs(flags: np.ndarray) -> list[range]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [range(first, stop) for first, stop in edges.reshape(-1, 2).tolist()]


def is_speech(probability: np.ndarray) -> np.ndarray:
    found = np.zeros(len(probability), bool)
    for run in runs(probability >= ENDS):
        found[run.start : run.stop] = np.maximum.accumulate(probability[run] >= BEGINS)
    return found


def with_fringes(heard: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Silero misses whispers and sobs, so sound within a second of speech counts too.

    It must stand out from the pauses, and be nearly as loud as that speech. `level` is in dB.
    """
    from scipy.ndimage import maximum_filter1d

    if heard.all():
        return heard
    nearby = maximum_filter1d(np.where(heard, level, -np.inf), 2 * FRINGE_ROWS + 1)
    least = np.maximum(nearby - BELOW_SPEECH_DB, np.median(level[~heard]) + ABOVE_PAUSES_DB)
    return heard | ((level > least) & np.isfinite(nearby))


def between_pauses(heard: np.ndarray, pause: float) -> list[range]:
    """Stretches of speech with no pause of this many rows in them."""
    spans: list[range] = []
    for run in runs(heard):
        if spans and run.start - spans[-1].stop < pause:
            run = range(spans.pop().start, run.stop)
        spans.append(run)
    return spans


def at_most(span: range, longest: int, probability: np.ndarray) -> Iterator[range]:
    """A long span is cut where speech is least likely, but not near the ends of a part."""
    while len(span) > longest:
        places = span[longest // 4 : min(longest, len(span) - longest // 4)]
        cut = places[int(probability[places].argmin())]
        yield range(span.start, cut)
        span = range(cut, span.stop)
    yield span
