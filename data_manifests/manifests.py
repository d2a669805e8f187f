"""Manifest files: a table with a row for each clip (docs/datasets.md)."""

# ruff: noqa: PTH110, PTH111, PTH117, PTH118 - a Path for each of 100,000 rows is too slow

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .clip import COLUMNS, FACE_AT, FACES, Clip, updated
from .drafts import Draft, finish
from .errors import InputError, without_password
from .garbage_collector import paused_gc
from .media_files import absolute
from .names import NO_VALUE
from .tables.cells import numbers, with_decimal_points
from .tables.reading import read_table
from .tables.table import NUMBER, Table
from .tables.writing import write_csv

MAX_CLIPS = 1_000_000
PATH_COLUMNS = ("path", "audio_path", "frame_labels")
NUMBER_COLUMNS = ("start", "end", "valence", "arousal", "fps", "channel", "audio_track")
ANCHORS = ("path", "text")
"""A manifest has one of these columns."""
SIDES = {"left": "0", "right": "1"}
EARLIEST_START = -1.0  # aligners pad a segment, even at the start of its recording
URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
WINDOWS_ROOT = re.compile(r"[a-zA-Z]:[/\\]|\\\\")


@paused_gc()
def read_manifest(path: str | Path) -> list[Clip]:
    """Read the clips of a manifest in any table format. Their files need not exist."""
    return finish(manifest_drafts(read_table(absolute(path), ANCHORS), []))


def with_changes(table: Table, clips: Mapping[str, Clip]) -> list[Clip]:
    """Return the clips whose ids a table lists, with the table's columns in place of their own."""
    if "" in (ids := table.column("id")):
        raise InputError(f"{table.where(ids.index(''))}: the id is empty. Fill or remove that row.")
    rows = finish(_drafts(table, [], None))
    return [updated(clips.get(row.id, row), row, table.keys) for row in rows]


def manifest_drafts(table: Table, notes: list[str], folder: Path | None = None) -> list[Draft]:
    """Paths are relative to `folder`, which is the table's own by default."""
    drafts = _drafts(table, notes, folder)
    texts = [(record, where) for record, where in drafts if not record["path"]]
    for record, where in texts:
        if "text" not in record or "audio_path" in record:
            raise InputError(
                f"{where}: the path is empty. Name the clip's file, or remove the row."
            )
    if texts:
        notes.append(f"Clips with no path are text alone ({len(texts):,}): {texts[0][1]}.")
    return drafts


def _drafts(table: Table, notes: list[str], folder: Path | None) -> list[Draft]:
    if len(table.lines) > MAX_CLIPS:
        raise InputError(f"{table.path} has more than {MAX_CLIPS:,} clips, the limit. Split it.")
    fields_given = set(COLUMNS)
    if "channel" in table.keys:
        channels = [SIDES.get(cell.lower(), cell) for cell in table.column("channel")]
        table = replace(table, columns=table.columns | {"channel": channels})
        if not any(map(NUMBER.fullmatch, channels)):
            fields_given.remove("channel")  # words, such as RAVDESS's speech and song
    numeric = [key for key in NUMBER_COLUMNS if key in table.columns and key in fields_given]
    columns: dict[str, list[Any]] = {k: table.column(k) for k in table.keys if k in fields_given}
    extras = {k: with_decimal_points(table, k, numeric) for k in table.keys if k not in columns}
    columns["label"] = with_decimal_points(table, "label", numeric)
    # A row with no recording needs its text, whatever that says.
    for key in sorted(columns.keys() - {"id", "path" if "path" in columns else "text", *numeric}):
        if words := NO_VALUE.intersection(columns[key]):
            notes.append(f"In {table.path}, '{min(words)}' is read as an empty {key}.")
            columns[key] = ["" if cell in words else cell for cell in columns[key]]
    for key, values in zip(numeric, numbers(table, numeric, ("start", "end")), strict=True):
        if any(infinite := list(map(math.isinf, values))):
            where = table.where(infinite.index(True))
            raise InputError(f"{where}: {key} is infinite. Write a number, or nothing.")
        columns[key] = ["" if math.isnan(value) else float(value) for value in values]
    starts = columns.get("start", [])
    if early := [row for row, start in enumerate(starts) if EARLIEST_START < (start or 0) < 0]:
        notes.append(
            f"Starts just below 0 are taken as 0 ({len(early):,}): {table.where(early[0])}."
        )
        for row in early:
            starts[row] = 0.0
    paths, drafts = _Paths(folder or table.path.parent), []
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        record = {key: cell for key, cell in zip(columns, cells, strict=True) if cell != ""}
        try:
            _check(record)
            for key in PATH_COLUMNS:
                if key in record:
                    record[key] = paths.absolute(record[key])
        except ValueError as error:
            raise InputError(f"{table.where(row)}: {error}.") from None
        record["extra"] = {key: cell for key, column in extras.items() if (cell := column[row])}
        drafts.append(({"path": ""} | record, table.where(row)))
    return drafts


def _check(record: dict[str, Any]) -> None:
    for key in ("split", "face"):
        if key in record:
            record[key] = record[key].lower()
    if (face := record.get("face")) not in (None, *FACES) and not FACE_AT.fullmatch(face):
        raise ValueError(
            f"face is '{face}'. Write speaker, left or right, a point such as 'at 320 180', or "
            "nothing"
        )
    for key in record.keys() & {"channel", "audio_track"}:
        if record[key] < 0 or not record[key].is_integer():
            raise ValueError(f"{key} is {record[key]:g}. Write a whole number, counting from 0")
        record[key] = int(record[key])
    start = record.get("start", 0)
    if start < 0:
        raise ValueError(f"start is {start:g}. It counts seconds from the start of the recording")
    if record.get("end", math.inf) <= start:
        raise ValueError(f"end ({record['end']:g} s) must be later than start ({start:g} s)")
    if record.get("fps", 1) <= 0:
        raise ValueError(f"fps is {record['fps']:g}. It must be above 0")


class _Paths:
    """Converts between absolute paths and paths relative to a manifest's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)
        # From a linked folder, `..` leads to the parent of its target.
        self.real = str(folder.resolve())
        self._relative_folder = cache(self._from_here)

    def absolute(self, written: str) -> str:
        if ":" in written and URL.match(written):
            shown = without_password(written)
            raise ValueError(f"'{shown}' is a URL. Download the file and give its path")
        if WINDOWS_ROOT.match(written):
            raise ValueError(f"'{written}' is on a Windows drive. Make it relative to the manifest")
        if "\\" in written and not os.path.exists(os.path.join(self.folder, written)):
            written = written.replace("\\", "/")
        if written.startswith("~/"):
            written = os.path.expanduser(written)
        base = self.real if written.startswith("..") else self.folder
        # os.path.join would take as long as all the rest of this method.
        path = os.path.normpath(written if written[0] == "/" else f"{base.rstrip('/')}/{written}")
        if not path.isascii() and not os.path.exists(path):
            # macOS and its archives store é as two characters, where people type one.
            for form in ("NFC", "NFD"):
                other = os.path.join(base, unicodedata.normalize(form, written))
                if os.path.exists(other):
                    return os.path.normpath(other)
        return path

    def _from_here(self, folder: str) -> str:
        relative = os.path.relpath(folder, self.folder)
        return os.path.relpath(folder, self.real) if relative.startswith("..") else relative

    def relative(self, path: str) -> str:
        folder, name = os.path.split(path if os.path.isabs(path) else absolute(path))
        written = f"{self._relative_folder(folder)}/{name}"
        bare = written.removeprefix("./")
        return bare if bare[:1].isalnum() or bare[:1] in "._" else written


def check_manifest_file(path: str | Path) -> Path:
    """Refuse a path with another suffix, or one that holds a file that is not a manifest."""
    path = Path(absolute(path))
    if path.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"{path}: a manifest is written as .csv or .tsv. Name it so.")
    if path.exists() and path.stat().st_size:
        try:
            read_table(path, ANCHORS)
        except InputError:
            raise InputError(
                f"{path} exists and is not a manifest. Choose another name, or delete it."
            ) from None
    return path


def write_manifest(clips: Iterable[Clip], path: str | Path, overwrite: bool = True) -> None:
    """Write a CSV or TSV manifest, with paths relative to it. It replaces only another manifest.

    Without `overwrite`, an existing manifest must equal the new one, so that no edits are lost.
    """
    path = check_manifest_file(path)
    clips = list(clips)
    columns = {key: [getattr(clip, key) for clip in clips] for key in COLUMNS}
    paths = _Paths(path.parent)
    for key in PATH_COLUMNS:
        columns[key] = [cell and paths.relative(cell) for cell in columns[key]]
    used = {
        key: column
        for key, column in columns.items()
        if key in ("id", "path") or any(cell is not None for cell in column)
    }
    for key in dict.fromkeys(key for clip in clips for key in clip.extra):
        if key in used or (key in COLUMNS and key != "channel"):
            raise InputError(f"'{key}' is a field of the clip, so it cannot be an extra column.")
        used[key] = [clip.extra.get(key) for clip in clips]
    rows = list(zip(*used.values(), strict=True))
    if not overwrite and path.exists() and path.stat().st_size:
        with TemporaryDirectory() as folder:
            write_csv(fresh := Path(folder, path.name), used, rows)
            if fresh.read_bytes() != path.read_bytes():
                raise InputError(
                    f"{path} exists and differs from what would be written, so it may hold your "
                    "edits. Choose another name, or replace it with --overwrite."
                )
    write_csv(path, used, rows)
