"""From rows of speech to utterances. Spans are ranges of the rows of `voice_activity`."""

from collections.abc import Iterator

import numpy as np


def runs(flags: np.ndarray) -> list[range]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [range(first, stop) for first, stop in edges.reshape(-1, 2).tolist()]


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
