"""Any folder of media, with labels from its subfolders and speakers from file names."""

from ..drafts import finish
from ..folders import folder_drafts
from .corpus import Corpus

LAYOUT = "audio, video or image files"


def read(
    root: str,
    speaker_pattern: str | None = None,
    label_pattern: str | None = None,
    fps: float | None = None,
) -> Corpus:
    drafts, notes = folder_drafts(root, speaker_pattern, label_pattern, fps)
    return Corpus(finish(drafts), notes)
