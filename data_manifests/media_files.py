"""Which files are media, and where they are. Paths are strings: a Path for each is too slow."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .names import natural_order

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
    | {".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}
)
AUDIO_SUFFIXES = frozenset(
    {".aac", ".ac3", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mka", ".mp2"}
    | {".mp3", ".oga", ".ogg", ".opus", ".sph", ".wav", ".wma"}
)
RECORDING_SUFFIXES = VIDEO_SUFFIXES | AUDIO_SUFFIXES
MEDIA_SUFFIXES = RECORDING_SUFFIXES | IMAGE_SUFFIXES
LFS_POINTER = "version https://git-lfs"


def frame_files(folder: Path) -> list[Path]:
    """The images in a folder, in the order of the numbers in their names."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    images = (path for path in visible if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(images, key=lambda path: natural_order(path.name))


def expanded(path: str | Path) -> Path:
    """Expand `~` as a shell does: `~x` stays as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises instead


def absolute(path: str | Path) -> str:
    """An absolute path without `..`, in which links are followed only where `..` needs it."""
    full = expanded(path).absolute()
    if ".." not in full.parts:
        return str(full)
    last = len(full.parts) - full.parts[::-1].index("..")
    return str(Path(*full.parts[:last]).resolve().joinpath(*full.parts[last:]))


def parts(path: str) -> tuple[str, str, str]:
    """A path's folder, stem and lower-case suffix."""
    folder, _, name = path.rpartition("/")
    stem, dot, suffix = name.rpartition(".")
    return (folder, stem, dot + suffix.lower()) if stem else (folder, name, "")


def walk(root: str, _above: frozenset[tuple[int, int]] = frozenset()) -> Iterator[str]:
    """Yield the visible files below a folder, sorted by name. Links are followed, except loops."""
    status = Path(root).stat()
    if (identity := (status.st_dev, status.st_ino)) in _above:
        return
    with os.scandir(root) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found", "@eaDir"):
            continue
        if entry.is_dir():
            yield from walk(entry.path, _above | {identity})
        else:
            yield entry.path


def is_lfs_pointer(path: str) -> bool:
    """Tell whether this is the placeholder that a clone without Git LFS has for a large file."""
    with suppress(OSError):
        file = Path(path)
        return 0 < file.stat().st_size < 1024 and file.read_bytes().startswith(LFS_POINTER.encode())
    return False


def _from_header(path: str, read: Callable[[Any], Any]) -> float | None:
    """Read a number from a header, or return None. Files or URLs that it names are not opened."""
    import av.error

    with (
        suppress(OSError, av.error.FFmpegError, IndexError),
        Path(path).open("rb") as file,
        av.open(file, "r", container_options={"protocol_whitelist": "none"}) as media,
    ):
        return float(read(media) or 0) or None
    return None


def stated_length(path: str) -> float | None:
    return _from_header(path, lambda media: (media.duration or 0) / 1e6)


def stated_frame_rate(path: str) -> float | None:
    return _from_header(path, lambda media: media.streams.video[0].average_rate)
