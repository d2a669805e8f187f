"""Any folder of media, with labels from its subfolders and speakers from file names."""

import re
from functools import cache
from typing import Any

from ..drafts import Draft, finish
from ..errors import InputError, damage_refused, some
from ..media_files import IMAGE_SUFFIXES, RECORDING_SUFFIXES, parts, walk
from ..names import SPLIT_NAMES
from .corpus import Corpus

LAYOUT = "audio, video or image files"
IMAGES_AS_CLIPS = (
    "Each image is a clip. If they are the frames of videos, use `emofeat manifest folder --fps N`."
)


def read(
    root: str,
    speaker_pattern: str | None = None,
    label_pattern: str | None = None,
    fps: float | None = None,
) -> Corpus:
    drafts, notes = folder_drafts(root, fps)
    for key, pattern in (("speaker", speaker_pattern), ("label", label_pattern)):
        if pattern is not None:
            notes += _match([record for record, _ in drafts], root, key, pattern)
    return Corpus(finish(drafts), notes)


def folder_drafts(root: str, fps: float | None = None) -> tuple[list[Draft], list[str]]:
    """List the media below a folder, labelled by their subfolders, and notes for the user.

    With `fps`, each folder of images is a video. Without it, images are clips only if there are no
    recordings, because beside recordings they are thumbnails, cover art or extracted frames.
    """

    @cache
    def from_folders(folder: str) -> dict[str, str]:
        found = {}
        for name in folder[len(root) :].lower().split("/"):
            if name in SPLIT_NAMES:
                found["split"] = SPLIT_NAMES[name]
            elif name.strip():
                found["label"] = name.strip()
        return found

    def draft(path: str, **fields: Any) -> Draft:
        fields |= from_folders(path.rpartition("/")[0])
        return {"path": path, "extra": {"corpus": "folder"}, **fields}, path

    files = [(path, *parts(path)) for path in walk(root)]
    drafts = [draft(path) for path, _, _, suffix in files if suffix in RECORDING_SUFFIXES]
    images = {path: folder for path, folder, _, suffix in files if suffix in IMAGE_SUFFIXES}
    if not images:
        return drafts, []
    if fps:
        return drafts + [draft(path, fps=float(fps)) for path in dict.fromkeys(images.values())], []
    if drafts:
        return drafts, [f"Images beside the recordings were left out: {len(images):,}."]
    return [draft(path) for path in images], [IMAGES_AS_CLIPS]


def _match(records: list[dict[str, Any]], root: str, key: str, pattern: str) -> list[str]:
    """Set a field from each file's name or, for a pattern with a slash, its path below the root."""
    example = "An example: '^([^_]+)_' takes the start of the name, up to its first underscore."
    with damage_refused(f"The {key} pattern '{pattern}' is not a regular expression", example):
        compiled = re.compile(pattern)
    unmatched = []
    for record in records:
        below = record["path"][len(root) :].lstrip("/")
        name = below if "/" in pattern else below.rpartition("/")[2]
        found = compiled.search(name)
        value = (found and found[compiled.groupindex.get(key, min(compiled.groups, 1))]) or ""
        record[key] = (value.lower() if key == "label" else value).strip() or None
        if not record[key]:
            unmatched.append(name)
    if records and len(unmatched) == len(records):
        raise InputError(f"The {key} pattern '{pattern}' matches none of: {some(unmatched, 3)}.")
    return [f"The {key} pattern does not match: {some(unmatched)}."] if unmatched else []
