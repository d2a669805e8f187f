"""Writing files so that a reader sees all of one or none of it."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import platformdirs

UNFINISHED = ".tmp"


def unique_name() -> str:
    """A name that no other writer picks, and that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(4)}"


def cache_folder() -> Path:
    """Where things that can be made again are kept, such as exported networks."""
    return Path(os.environ.get("EMOFEAT_CACHE_DIR") or platformdirs.user_cache_dir("emofeat"))


@contextmanager
def committed(path: Path) -> Iterator[Path]:
    """Give a temporary path to write; it becomes `path`, on disk, if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{unique_name()}{UNFINISHED}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with committed(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent), encoding="utf-8")


def sync_folder(folder: Path) -> None:
    """Put a folder's renames on disk, before deleting what the new files replace."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def visible(folder: Path, suffix: str) -> list[Path]:
    """A folder's files of one type, by name, without the hidden twins that macOS adds."""
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 - sorting Paths is ten times slower
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [folder / name for name in names if name.endswith(suffix) and name[0] != "."]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
