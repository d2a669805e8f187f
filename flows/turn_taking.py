"""Speakers and their turns in a recording."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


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
