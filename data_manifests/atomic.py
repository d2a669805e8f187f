"""Writing a file so that a reader sees all of it or none."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

UNFINISHED = ".tmp"


def unique_name() -> str:
    """A name that no other writer picks, and that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(4)}"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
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
