"""Who speaks when in a recording, by its channels or by its faces."""

from dataclasses import dataclass

import numpy as np

from ..features.faces.people import Shot, shots
from ..features.speaker.choice import evidence_by_shot
from ..pipeline import Rows, StoredClip

LEAST_LEAD_DB, FULL_LEAD_DB = 3, 9  # by which a speaker's own channel is louder than any other


@dataclass(frozen=True)
class Voice:
    """A speaker, and the manifest's columns that follow them."""

    name: str | None
    """None for a face that talks, but that cannot be told from those of other shots."""
    face: str | None = None
    channel: int | None = None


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


def _voices(shot: Shot, is_only_shot: bool) -> dict[int, Voice]:
    """Faces are known by where they sit, so across cuts only the sides of a pair have names."""
    counts = shot.seen[:, shot.cast].sum(1)
    left, right = shot.on_side("left"), shot.on_side("right")
    voices = dict.fromkeys(range(shot.seen.shape[1]), Voice(None, "speaker"))
    if left and right and shot.meet(left[0], right[0]) and np.median(counts) <= 2:
        voices |= dict.fromkeys(left, Voice("left", "left"))
        voices |= dict.fromkeys(right, Voice("right", "right"))
    elif is_only_shot:
        in_order = sorted(shot.cast, key=lambda person: shot.across[person])
        if counts.max() == len(in_order):  # else one person may have several tracks
            voices |= {p: Voice(f"face{n}", "speaker") for n, p in enumerate(in_order, 1)}
    return voices


def by_face(clip: StoredClip, times: np.ndarray) -> Evidence:
    if not len(speaking := clip["speaking"]):
        return {}
    found, evidence = list(shots(clip["people"])), {}
    for shot, scores in zip(found, evidence_by_shot(found, speaking), strict=True):
        during = slice(*np.searchsorted(times, [shot.rows.start[0], shot.rows.end[-1]]))
        for person, voice in _voices(shot, len(found) == 1).items() if shot.cast else ():
            own = np.where(shot.seen[:, person], scores[:, person], np.nan)
            known = evidence.setdefault(voice, np.full(len(times), np.nan))
            known[during] = np.fmax(known[during], at(shot.rows, own, times[during]))
    return {voice: np.nan_to_num(values) for voice, values in evidence.items()}
