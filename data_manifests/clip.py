"""The clip record: one row of a manifest."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or a segment of one, and what is known about it. Paths are absolute."""

    id: str
    path: str
    """A media file, or a folder of images that are the frames of a video."""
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
    """`left` or `right`: whom to follow where two people are in the picture."""
    fps: float | None = None
    """The frame rate of a folder of images."""
    frame_labels: str | None = None
    """A file with a label, or valence and arousal, for each video frame."""
    extra: dict[str, str] = field(default_factory=dict)
    """The manifest's other columns."""
