"""Turning rows into clips: ids are made unique, and spellings are unified."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from .clip import Clip
from .errors import InputError
from .media_files import MEDIA_SUFFIXES, parts
from .names import label_key, person_key, spellings

Draft = tuple[dict[str, Any], str]
"""A clip's fields, of which `id` may be absent, and where they were found."""


def finish(drafts: Sequence[Draft]) -> list[Clip]:
    records = [fields for fields, _ in drafts]
    for column, key in (("label", label_key), ("speaker", person_key), ("split", label_key)):
        filled = [fields for fields in records if fields.get(column)]
        spelling = spellings((fields[column] for fields in filled), key)
        for fields in filled:
            fields[column] = spelling[fields[column]]
    unnamed = [fields for fields in records if not fields.get("id")]
    _name_texts([fields for fields in unnamed if not fields["path"]])
    unnamed = [fields for fields in unnamed if fields["path"]]
    uses = Counter(fields["path"] for fields in unnamed)
    names = _file_names(list(uses))
    for fields in unnamed:
        path = fields["path"]
        fields["id"] = names[path] + (_segment_name(fields) if uses[path] > 1 else "")
    seen: dict[str, str] = {}
    for fields, where in drafts:
        if fields["id"] in seen:
            raise InputError(
                f"Two clips have the id '{fields['id']}': {seen[fields['id']]} and {where}. "
                "Remove one, or give each its own value in an `id` column."
            )
        seen[fields["id"]] = where
    return [Clip(**fields) for fields in records]


def _name_texts(records: list[dict[str, Any]]) -> None:
    """Give each row of text alone an id from its text, dialogue and turn.

    Rows that agree in all three are numbered in the order of their other cells, so that the order
    of the rows never matters.
    """
    by_id: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for fields in records:
        said = [fields["text"], *map(fields["extra"].get, ("dialogue", "turn"))]
        by_id[f"text-{hashlib.sha256(json.dumps(said).encode()).hexdigest()[:12]}"].append(fields)
    for id, alike in by_id.items():
        if len(alike) > 1:
            alike.sort(key=lambda fields: json.dumps(fields, sort_keys=True))
        for number, fields in enumerate(alike, 1):
            fields["id"] = id if number == 1 else f"{id}~{number}"


def _segment_name(fields: dict[str, Any]) -> str:
    """Make an id's suffix from the segment and face, so that it does not depend on row order."""
    start, end, face = fields.get("start"), fields.get("end"), fields.get("face")
    times = [repr(time).removesuffix(".0") for time in (start or 0, end or 0)]
    span = f"@{times[0]}-{times[1] if end else 'end'}" if start or end else ""
    sound = (f"_{key}{fields[key]}" for key in ("audio_track", "channel") if key in fields)
    return span + (f"_{face}" if face else "") + "".join(sound)


def _file_names(paths: list[str]) -> dict[str, str]:
    """Name each file by its stem, and add as many of its folders as make that name unique."""
    by_stem: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for path in paths:
        folder, stem, suffix = parts(path)
        if suffix not in MEDIA_SUFFIXES and os.path.isdir(path):  # noqa: PTH112
            stem = path[len(folder) + 1 :]
        by_stem[stem.strip() or stem].append((path, folder))
    names = {}
    for stem, files in by_stem.items():
        if len(files) == 1:
            names[files[0][0]] = stem
            continue
        in_folder = Counter(folder for _, folder in files)
        above = {folder: folder.split("/") for folder in in_folder}
        depth = next(
            depth
            for depth in range(max(map(len, above.values())) + 1)
            if len({tuple(f[::-1][:depth]) for f in above.values()}) == len(above)
        )
        for path, folder in files:
            name = stem if in_folder[folder] == 1 else path[len(folder) + 1 :]
            names[path] = "/".join([*above[folder][::-1][:depth][::-1], name]).strip()
    return names
