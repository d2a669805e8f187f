"""What a command's SOURCE arguments mean: manifests, folders and media files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .clip import Clip
from .drafts import Draft, finish
from .errors import InputError, NoClipsError, some
from .folders import folder_drafts
from .garbage_collector import paused_gc
from .manifests import manifest_drafts
from .media_files import absolute, parts
from .tables.reading import TABLE_SUFFIXES

# A Path has made one slash of the two.
URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/")


@dataclass(frozen=True)
class Source:
    """Clips, and the dataset that they make unless another is named."""

    clips: list[Clip]
    name: str
    location: str
    """The manifest or folder; of several sources, the folder that holds them all."""
    complete: bool
    """Manifests and folders define a whole dataset. Loose files are added to one."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as files that were left out."""


@paused_gc()
def read_sources(sources: Sequence[str | Path]) -> Source:
    """The clips of any mix of manifests, folders and media files."""
    given = [sources] if isinstance(sources, str | Path) else sources
    paths = dict.fromkeys(_existing(source) for source in given)
    drafts: list[Draft] = []
    found: dict[str, Draft] = {}  # a file that is reached twice is one clip
    notes, folders, loose = [], [], False
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112
            inside, remarks = folder_drafts(path)
            found.update((draft[1], draft) for draft in inside)
            notes += remarks
            folders.append(path)
            continue
        folders.append(os.path.dirname(path))  # noqa: PTH120
        if parts(path)[2] in TABLE_SUFFIXES:
            drafts += manifest_drafts(Path(path))
        else:
            found.setdefault(path, ({"path": path}, path))
            loose = True
    drafts += found.values()
    if not drafts:
        raise NoClipsError(
            f"There are no clips in {some(paths) or 'an empty list of sources'}. Name a manifest "
            "that has rows, a folder that holds audio or video, or media files."
        )
    single = len(paths) == 1 and not loose
    location = Path(next(iter(paths)) if single else os.path.commonpath(set(folders)))
    name = location.name if location.is_dir() else location.stem
    name = re.sub(r"[,/\\:\x00-\x1f]", "_", re.sub(r"^[\s.]+", "", name))[:60].strip()
    return Source(finish(drafts), name or "clips", str(location), not loose, notes)


def _existing(source: str | Path) -> str:
    path = absolute(source)
    if str(source) and os.path.exists(path):  # noqa: PTH110
        return path
    if URL.match(str(source)):
        raise InputError(f"'{source}' is a URL. Download the file and give its path.")
    raise InputError(f"There is no file or folder at '{source}'.")
