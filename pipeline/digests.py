"""Digests of files' bytes, remembered so that an unchanged file is read once."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..data_manifests import Clip, frame_files, paused_gc
from ..data_manifests.spacing import frame_positions
from .files import read_json, write_json
from .graph.keys import Digests
from .validation import validated

# Some file systems keep times to 2 s, so a younger file could change again and look the same.
SETTLED_SECONDS = 2.0
Entries = dict[str, tuple[str, str]]
"""The signature and the digest of each path."""


def signature(path: str) -> tuple[str, float]:
    """What differs once a file or a folder of frames was written to, and when that last was.

    The text starts with the size in bytes and a colon.
    """
    status = os.stat(path)  # noqa: PTH116 - a Path for each of 100,000 clips is too slow
    if stat.S_ISDIR(status.st_mode):
        parts = [(frame.name, *signature(str(frame))) for frame in frame_files(Path(path))]
        changed = max((part[2] for part in parts), default=status.st_ctime)
        size = sum(int(part[1].partition(":")[0]) for part in parts)
        return f"{size}:{hashlib.sha256(repr(parts).encode()).hexdigest()}", changed
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "not a regular file", path)
    # `cp -p` and rsync put the modification time back; nothing puts the change time back.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}", status.st_ctime


def digest(path: Path) -> str:
    if path.is_dir():
        positions = frame_positions(files := frame_files(path))
        gaps = "" if positions == list(range(len(files))) else str(positions)
        return hashlib.sha256(("".join(map(digest, files)) + gaps).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class DigestMemo:
    """Digests by path and signature, in one file. A lost or damaged file only costs time."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.signatures: dict[str, str] = {}
        self.grown = False

    @cached_property
    def known(self) -> Entries:
        """Read on first use, under the run's lease, so that it brings no dropped path back."""
        with suppress(OSError, ValueError):
            return validated(Entries, read_json(self.file))
        return {}

    def digests(self, paths: Iterable[str], settle: float = 0) -> dict[str, str | OSError]:
        """Each path's digest, or the error that reading it gave, in the order given.

        Files that changed in the last `settle` seconds are left out.
        """
        found: dict[str, str | OSError] = {}
        unread: dict[str, bool] = {}
        for path in (given := dict.fromkeys(paths)):
            try:
                self.signatures[path], changed = signature(path)
            except OSError as error:
                found[path] = error
                continue
            entry = self.known.get(path)
            if entry and entry[0] == self.signatures[path]:
                found[path] = entry[1]
            elif not settle or time.time() - changed > settle:
                unread[path] = time.time() - changed > SETTLED_SECONDS
        with ThreadPoolExecutor() as pool:
            for path, result in zip(unread, pool.map(_digest_or_error, unread), strict=True):
                found[path] = result
                if unread[path] and isinstance(result, str):
                    self.known[path] = self.signatures[path], result
                    self.grown = True
        return {path: found[path] for path in given if path in found}

    def save(self) -> None:
        if self.grown:
            with suppress(OSError):
                write_json(self.file, self.known)
            self.grown = False

    def replace(self, entries: Entries) -> None:
        """Save only these entries. If that fails, as on a full disk, delete the file."""
        try:
            write_json(self.file, entries)
        except OSError:
            self.file.unlink(missing_ok=True)


def _digest_or_error(path: str) -> str | OSError:
    try:
        return digest(Path(path))
    except OSError as error:
        return error


@paused_gc()
def digest_clips(
    clips: Sequence[Clip], memo: DigestMemo, settle: float = 0
) -> tuple[list[Digests | None], dict[int, str]]:
    """Each clip's digests or None, and the reason for each row whose files cannot be read.

    A clip with neither has a file that changed in the last `settle` seconds.
    """
    found = memo.digests((path for clip in clips for path in clip.files), settle)
    read = {path: result for path, result in found.items() if isinstance(result, str)}
    read[""] = ""  # text alone
    digests, failed = [], {}
    for row, clip in enumerate(clips):
        try:
            labels = read[clip.frame_labels] if clip.frame_labels else None
            digests.append(Digests(read[clip.path], read[clip.audio_path or clip.path], labels))
        except KeyError as unread:
            digests.append(None)
            if isinstance(error := found.get(unread.args[0]), OSError):
                failed[row] = f"cannot read {unread.args[0]}: {error.strerror}"
    return digests, failed
