"""Clip keys: what a feature read of a clip, and nothing else about it."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from types import SimpleNamespace
from typing import Literal, NamedTuple, NoReturn, cast

from ...data_manifests import Clip

Part = Literal["video", "audio", "face", "text", "frame_labels", "id"]
"""A part of a clip that a feature may depend on."""


class Digests(NamedTuple):
    """Digests of a clip's files. `audio` equals `video` where one file holds both."""

    video: str
    audio: str
    frame_labels: str | None = None


def _span(clip: Clip) -> str:
    if clip.start is None and clip.end is None:  # most clips, and formatting floats is slow
        return "0.0 None"
    return f"{float(clip.start or 0)} {None if clip.end is None else float(clip.end)}"


def _sound_choice(clip: Clip) -> str:
    unset = clip.channel is None and clip.audio_track is None
    return "" if unset else f" {clip.channel} {clip.audio_track}"


def _audio(clip: Clip, digests: Digests) -> str:
    return f"{digests.audio} {_span(clip)}{_sound_choice(clip)}"


def _face(clip: Clip, digests: Digests) -> str | None:
    """Which face is the speaker's depends on the sound."""
    return f"speaker {_audio(clip, digests)}" if clip.face == "speaker" else clip.face


_PARTS: dict[Part, Callable[[Clip, Digests], str | None]] = {
    "video": lambda clip, digests: f"{digests.video} {_span(clip)} {float(clip.fps or 0)}",
    "audio": _audio,
    "face": _face,
    "text": lambda clip, digests: clip.text,
    "frame_labels": lambda clip, digests: digests.frame_labels,
    "id": lambda clip, digests: clip.id,
}


def clip_key(reads: Iterable[Part], clip: Clip, digests: Digests) -> str:
    text = ""
    for name in sorted(reads):
        value = _PARTS[name](clip, digests) or ""
        text += f"{name}:{len(value)}:{value}"
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def content_of(clip: Clip, digests: Digests) -> tuple[object, ...]:
    """Equal for clips with the same media bytes, segment, face, channel, track and text."""
    return digests.video, digests.audio, clip.selection, clip.fps, clip.text


# The fields of a clip that each part's share of the key stands for.
_FIELDS: dict[Part, tuple[str, ...]] = {
    "video": ("path", "start", "end", "fps"),
    "audio": ("path", "audio_path", "start", "end", "channel", "audio_track"),
    "face": ("face",),
    "text": ("text",),
    "frame_labels": ("frame_labels",),
    "id": ("id",),
}


class _DeclaredFields(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        parts = [part for part, fields in _FIELDS.items() if name in fields]
        advice = f"add '{parts[0]}' to its `reads`" if parts else "no feature may depend on it"
        raise AttributeError(f"this feature cannot see clip.{name}: {advice}")


def declared_fields(reads: Collection[Part], clip: Clip) -> Clip:
    """A clip as an operator sees it: only the fields that are in its key."""
    fields = {name: getattr(clip, name) for part in reads for name in _FIELDS[part]}
    if "audio" in reads and "video" not in reads:
        fields["path"] = clip.audio_path or clip.path
    return cast(Clip, _DeclaredFields(**fields))
