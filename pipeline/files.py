"""JSON files, folder listings and the cache folder."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import platformdirs

from ..data_manifests import atomic_write


def cache_folder() -> Path:
    """Where things that can be made again are kept, such as exported networks."""
    return Path(os.environ.get("EMOFEAT_CACHE_DIR") or platformdirs.user_cache_dir("emofeat"))


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent), encoding="utf-8")


def sync_folder(folder: Path) -> None:
    """Put a folder's renames on disk, before deleting what the new files replace."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def visible(folder: Path, suffix: str) -> list[Path]:
    """A folder's files of one type, by name, without the hidden twins that macOS adds."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 - sorting Paths is ten times slower
    except FileNotFoundError, NotADirectoryError:
        return []
    return [folder / name for name in names if name.endswith(suffix) and name[0] != "."]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
