"""What every corpus reader returns, and how it finds its files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ..clip import Clip
from ..errors import some
from ..media_files import RECORDING_SUFFIXES, VIDEO_SUFFIXES, parts


@dataclass(frozen=True)
class Corpus:
    """The clips that a copy of a corpus holds."""

    clips: list[Clip]
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as how much of the corpus is missing."""


def recordings(files: Iterable[str]) -> list[tuple[str, str]]:
    """List each recording's stem and path: video first, then lossless audio, then the rest."""

    def rank(file: tuple[str, str, str]) -> int:
        return 0 if file[2] in VIDEO_SUFFIXES else 1 if file[2] in (".wav", ".flac") else 2

    named = ((path, *parts(path)[1:]) for path in files)
    found = sorted((file for file in named if file[2] in RECORDING_SUFFIXES), key=rank)
    return [(stem, path) for path, stem, _ in found]


def richest(files: Iterable[str]) -> dict[str, str]:
    """Choose for each stem the file that comes first in `recordings`."""
    return dict(reversed(recordings(files)))


@lru_cache
def split_of(folder: str, root: str, names: tuple[str, ...]) -> str:
    """Find the last of `names` in a folder's path from the root on, as in `Train_AFEW/Angry`."""
    words = re.split("[^a-z]+", folder[root.rfind("/") :].lower())
    return next((word for word in reversed(words) if word in names), "")


def shortfall(found: int, expected: int, what: str) -> list[str]:
    missing = expected - found
    return [f"{missing:,} of the {expected:,} {what} are missing."] if missing > 0 else []


def left_out(names: Iterable[str], why: str) -> list[str]:
    listed = sorted(names)
    return [f"Left out, {why} ({len(listed):,}): {some(listed, 3)}."] if listed else []
