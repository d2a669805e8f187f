"""Speakers and their turns in a recording, also from a diarisation tool's RTTM file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data_manifests import some
from ..data_manifests.tables.reading import read_text
from ..pipeline import ClipError


@dataclass(frozen=True)
class Voice:
    """A speaker, and the manifest's columns that follow them."""

    name: str | None
    """None for a face that talks, but that cannot be told from other people's."""
    channel: int | None = None

    def face(self, start: float, end: float) -> str | None:
        """The manifest's `face` for an utterance between these times."""
        return None


class Turn(NamedTuple):
    start: float
    end: float
    voice: Voice | None


Evidence = dict[Voice, np.ndarray]
"""For each voice, a value for each moment: above 0 where it seems to be the one heard."""


def read_rttm(recording: Path) -> list[Turn]:
    """The turns in `NAME.rttm` beside a recording, in the order of their starts."""
    path = recording.with_suffix(".rttm")
    if not path.is_file():
        raise ClipError(f"--speakers rttm needs its turns in {path}, which does not exist")
    lines = read_text(path).splitlines()
    by_recording: dict[str, list[Turn]] = {}
    for number, fields in enumerate(map(str.split, lines), 1):
        if fields[:1] == ["SPEAKER"]:
            turn = _turn(fields, f"line {number} of {path.name}")
            by_recording.setdefault(fields[1], []).append(turn)
    if not by_recording and any(line.strip() for line in lines):
        raise ClipError(f"{path.name} has no SPEAKER lines; save the turns in the RTTM format")
    if len(by_recording) > 1 and recording.stem not in by_recording:
        raise ClipError(
            f"{path.name} has the turns of {some(list(by_recording))}; "
            f"name this recording {recording.stem} in it"
        )
    turns = by_recording.get(recording.stem) or next(iter(by_recording.values()), [])
    return sorted(turns, key=lambda turn: turn.start)


def _turn(fields: list[str], where: str) -> Turn:
    try:
        start, duration, name = float(fields[3]), float(fields[4]), fields[7]
    except ValueError, IndexError:
        start, duration, name = math.nan, math.nan, ""
    # More fields mean a name with a space, whose first word may be another person's too.
    if not (0 <= start < math.inf and 0 <= duration < math.inf) or len(fields) > 10:
        raise ClipError(
            f"{where} must read `SPEAKER RECORDING 1 START DURATION <NA> <NA> NAME <NA> <NA>`, "
            "with times in seconds and no spaces in names"
        )
    return Turn(start, start + duration, Voice(None if name == "<NA>" else name))
