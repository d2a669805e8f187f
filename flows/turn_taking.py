"""Who speaks when in a recording, by its channels or by its faces."""

from dataclasses import dataclass

import numpy as np

from ..pipeline import Rows

LEAST_LEAD_DB, FULL_LEAD_DB = 3, 9  # by which a speaker's own channel is louder than any other


@dataclass(frozen=True)
class Voice:
    """A speaker, and the manifest's columns that follow them."""

    name: str | None
    """None for a face that talks, but that cannot be told from other people's."""
    channel: int | None = None

    def face(self, start: float, end: float) -> str | None:
        """The manifest's `face` for an utterance between these times."""
        return None


Evidence = dict[Voice, np.ndarray]
"""For each voice, a value for each moment: above 0 where it seems to be the one heard."""


def at(rows: Rows, values: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.interp(times, (rows.start + rows.end) / 2, values)


def by_channel(levels: list[np.ndarray]) -> Evidence:
    """From each channel's level in dB. A microphone hears the others too, but more quietly."""
    evidence = {}
    for n, level in enumerate(levels):
        lead = level - np.max(levels[:n] + levels[n + 1 :], 0)
        scaled = (lead - LEAST_LEAD_DB) / (FULL_LEAD_DB - LEAST_LEAD_DB)
        evidence[Voice(f"channel{n}", channel=n)] = 2 * scaled.clip(-1, 1)
    return evidence
