"""Clip keys: what a feature read of a clip, and nothing else about it."""

import hashlib
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..data_manifests import Clip

Part = Literal["video", "audio", "face", "text", "frame_labels", "id"]
"""A part of a clip that a feature may depend on."""


class Digests(NamedTuple):
    """Digests of a clip's files. `audio` equals `video` where one file holds both."""

    video: str
    audio: str
    frame_labels: str | None = None


def clip_key(reads: Iterable[Part], clip: Clip, digests: Digests) -> str:
    start = float(clip.start or 0)
    end = None if clip.end is None else float(clip.end)
    parts = {
        "video": f"{digests.video} {start} {end} {float(clip.fps or 0)}",
        "audio": f"{digests.audio} {start} {end}",
        "face": clip.face,
        "text": clip.text,
        "frame_labels": digests.frame_labels,
        "id": clip.id,
    }
    values = [(name, parts[name] or "") for name in sorted(reads)]
    text = "".join(f"{name}:{len(value)}:{value}" for name, value in values)
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
