"""The clip record: one row of a manifest."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace

from .errors import check_among
from .names import person_key, spellings

FACES = ("speaker", "left", "right")
FACE_AT = re.compile(r"at (\d{1,5}) (\d{1,5})", re.ASCII)
"""The face at a point of the upright picture, in pixels from its left and its top."""


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or a segment of one, and what is known about it. Paths are absolute."""

    id: str
    path: str
    """A media file, or a folder of images that are the frames of a video. Empty for text alone."""
    audio_path: str | None = None
    """Sound to use in place of that in `path`. Both files start at the same instant."""
    start: float | None = None
    """Seconds from the start of the recording; likewise `end`."""
    end: float | None = None
    label: str | None = None
    valence: float | None = None
    arousal: float | None = None
    speaker: str | None = None
    split: str | None = None
    text: str | None = None
    face: str | None = None
    """`speaker`, `left`, `right` or `at X Y`: whom to follow among several people."""
    fps: float | None = None
    """The frame rate of a folder of images."""
    frame_labels: str | None = None
    """A file with a label, or valence and arousal, for each video frame."""
    extra: dict[str, str] = field(default_factory=dict)
    """The manifest's other columns."""
    channel: int | None = None
    """The one audio channel to use, from 0. By default they are mixed."""
    audio_track: int | None = None
    """From 0. By default the file's own default, unless that is silent."""

    @property
    def selection(self) -> tuple[object, ...]:
        """The segment, face, channel and track that this clip takes from its recording."""
        return self.start or 0, self.end, self.face, self.channel, self.audio_track

    @property
    def files(self) -> list[str]:
        return [path for path in (self.path, self.audio_path, self.frame_labels) if path]


COLUMNS = [field.name for field in fields(Clip) if field.name != "extra"]


def qualified_speaker(clip: Clip) -> str | None:
    corpus = clip.extra.get("corpus")
    return f"{corpus}/{clip.speaker}" if corpus and clip.speaker else clip.speaker


def with_distinct_speakers(clips: Sequence[Clip]) -> list[Clip]:
    """Rename speakers so that each person has one name, and each name belongs to one person.

    A person gets their most frequent spelling. A name that several corpora use, such as `03`,
    becomes `ravdess/03` and `emodb/03`. If one of its clips names no corpus, it may be one person
    after all, and stays as it is.
    """
    corpora: dict[str, set[str | None]] = defaultdict(set)
    for clip in clips:
        if clip.speaker:
            corpora[person_key(clip.speaker)].add(clip.extra.get("corpus"))
    shared = {person for person, found in corpora.items() if len(found) > 1 and all(found)}
    names = [
        qualified_speaker(clip) if person_key(clip.speaker or "") in shared else clip.speaker
        for clip in clips
    ]
    spelling = spellings(filter(None, names), person_key)
    return [
        replace(clip, speaker=spelling[name]) if name and spelling[name] != clip.speaker else clip
        for clip, name in zip(clips, names, strict=True)
    ]


def updated(stored: Clip, row: Clip, columns: Collection[str]) -> Clip:
    """Copy these columns from a row to a stored clip, which keeps its id and its other fields."""
    cells = {name: getattr(row, name) for name in COLUMNS if name in columns and name != "id"}
    extra = {name: cell for name, cell in stored.extra.items() if name not in columns}
    extra |= {name: cell for name, cell in row.extra.items() if name in columns}
    return replace(stored, **cells, extra=extra)


def check_face(face: str) -> str | None:
    """Check the option `--face`, and return the value that it gives to a clip's `face`."""
    check_among(face, (*FACES, "prominent"), "The face to follow cannot be")
    return face if face in FACES else None
