"""What a command's SOURCE arguments mean: manifests, folders and media files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .clip import Clip
from .corpora.folder import folder_drafts
from .drafts import Draft, finish
from .errors import InputError, NoClipsError, some, without_password
from .garbage_collector import paused_gc
from .manifests import ANCHORS, manifest_drafts
from .media_files import absolute, parts
from .tables.reading import TABLE_SUFFIXES, read_table

# One slash is enough, because `Path` turns `://` into `:/`.
URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/")


@dataclass(frozen=True)
class Source:
    """Clips, and the dataset that they make unless another is named."""

    clips: list[Clip]
    name: str
    location: str
    """The manifest or folder; of several sources, the folder that holds them all."""
    origins: list[str]
    """For each clip, the manifest or folder that lists it; empty for a loose file."""
    own_ids: list[bool]
    """For each clip, whether the user gave its id. The others are made from file names."""
    columns: list[frozenset[str]]
    """For each clip, the fields and extra columns that its source has, be they filled or empty."""
    manifests: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as files that were left out."""


@paused_gc()
def read_sources(sources: Sequence[str | Path]) -> Source:
    """Read the clips of any mix of manifests, folders and media files."""
    given = [sources] if isinstance(sources, str | Path) else sources
    paths = dict.fromkeys(_existing(source) for source in given)
    rows: list[tuple[Draft, str]] = []
    found: dict[str, tuple[Draft, str]] = {}  # a file that is reached twice is one clip
    notes, folders, headers = [], [], {}
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112
            inside, remarks = folder_drafts(path)
            found.update((draft[1], (draft, path)) for draft in inside)
            notes += remarks
            folders.append(path)
        elif parts(path)[2] in TABLE_SUFFIXES:
            table = read_table(path, ANCHORS)
            rows += [(draft, path) for draft in manifest_drafts(table, notes)]
            headers[path] = frozenset(table.keys)
        else:
            found.setdefault(path, (({"path": path}, path), ""))
    rows += found.values()
    manifests = list(headers)
    drafts, origins = [draft for draft, _ in rows], [origin for _, origin in rows]
    if not drafts:
        raise NoClipsError(
            f"There are no clips in {some(paths) or 'an empty list of sources'}. Name a manifest "
            "that has rows, a folder that holds audio or video, or media files."
        )
    homes = {path if path in folders else parts(path)[0] or "/" for path in paths}
    location = Path(manifests[0] if list(paths) == manifests[:1] else os.path.commonpath(homes))
    name = location.name if location.is_dir() else location.stem
    name = re.sub(r"[,/\\:\x00-\x1f]", "_", re.sub(r"^[\s.]+", "", name))[:60].strip()
    own_ids = [bool(fields.get("id")) for fields, _ in drafts]
    columns = [headers.get(origin) or _filled(fields) for (fields, _), origin in rows]
    clips = finish(drafts)
    return Source(
        clips, name or "clips", str(location), origins, own_ids, columns, manifests, folders, notes
    )


def _filled(fields: dict[str, Any]) -> frozenset[str]:
    """List the fields that a folder, or a file that is given directly, has set for a clip."""
    return frozenset([*fields, *fields.get("extra", ())])


def _existing(source: str | Path) -> str:
    path = absolute(source)
    if str(source) and os.path.exists(path):  # noqa: PTH110
        return path
    if URL.match(str(source)):
        shown = without_password(source)
        raise InputError(f"'{shown}' is a URL. Download the file and give its path.")
    raise InputError(f"There is no file or folder at '{source}'.")
