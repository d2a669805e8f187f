"""The clips in a folder that has no manifest."""

import re
from functools import cache
from typing import Any

from .drafts import Draft
from .errors import InputError, damage_refused, some
from .media_files import IMAGE_SUFFIXES, RECORDING_SUFFIXES, parts, walk
from .names import SPLIT_NAMES


def folder_drafts(
    root: str,
    speaker_pattern: str | None = None,
    label_pattern: str | None = None,
    fps: float | None = None,
) -> tuple[list[Draft], list[str]]:
    """The media below a folder, labelled by the subfolder that holds it, and notes for the user.

    With `fps`, each folder of images is a video. Without, images are clips only where there are
    no recordings, beside which they are thumbnails, cover art or extracted frames.
    """
    files = [(path, *parts(path)) for path in walk(root)]
    paths = [path for path, _, _, suffix in files if suffix in RECORDING_SUFFIXES]
    images = {path: folder for path, folder, _, suffix in files if suffix in IMAGE_SUFFIXES}
    frame_folders = dict.fromkeys(images.values() if fps else ())
    notes = []
    if fps:
        paths += frame_folders
    elif not paths:
        paths = list(images)
        if images:
            notes.append(
                "Each image is a clip. If they are the frames of videos, use "
                "`emofeat manifest folder --fps N`."
            )
    elif images:
        notes.append(f"Images beside the recordings were left out: {len(images):,}.")

    @cache
    def from_folders(folder: str) -> dict[str, str]:
        found = {}
        for name in folder[len(root) :].lower().split("/"):
            if name in SPLIT_NAMES:
                found["split"] = SPLIT_NAMES[name]
            elif name.strip():
                found["label"] = name.strip()
        return found

    records: list[dict[str, Any]] = [
        {"path": path, **from_folders(path.rpartition("/")[0]), "extra": {"corpus": "folder"}}
        for path in paths
    ]
    for record in records if frame_folders else ():
        record["fps"] = float(fps) if fps and record["path"] in frame_folders else None
    for key, pattern in (("speaker", speaker_pattern), ("label", label_pattern)):
        if pattern is not None:
            notes += _match(records, root, key, pattern)
    return [(record, record["path"]) for record in records], notes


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
