"""Writing a file so that a reader sees all of it or none."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from subprocess import PIPE, Popen

UNFINISHED = ".tmp"


def unique_name() -> str:
    """Make a name that no other writer picks, and that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(4)}"


def move_into_place(finished: Path, path: Path) -> None:
    with finished.open("r+b") as file:
        os.fsync(file.fileno())
    finished.replace(path)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path. If the block succeeds, that file is synced and renamed to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{unique_name()}{UNFINISHED}")
    try:
        yield temporary
        move_into_place(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder, which is removed even if this process is killed."""
    folder = parent.absolute() / f".{unique_name()}{UNFINISHED}"
    # The shell waits for the end of its input, which comes when this process dies.
    remove_later = ["/bin/sh", "-c", 'read line; command -p rm -rf "$0"', folder]
    with Popen(remove_later, stdin=PIPE, start_new_session=True) as cleaner:
        try:
            folder.mkdir(parents=True)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            cleaner.kill()
