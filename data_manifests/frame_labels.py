"""Labels per frame: Aff-Wild2's text files, AFEW-VA's JSON, and tables with a row per frame."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError, damage_refused
from .media_files import frame_files
from .names import NO_VALUE, spellings
from .spacing import frame_positions
from .tables.cells import numbers
from .tables.reading import read_table, read_text
from .tables.table import MAX_ROWS, Table, check_size, is_header

if TYPE_CHECKING:
    import numpy as np

COLUMNS = ("valence", "arousal", "label")
TIMES = ("time", "timestamp", "time_in_seconds", "start")
IGNORED_RATING = -5

Label = tuple[float, float] | str | None


@dataclass(frozen=True, eq=False)
class FrameLabels:
    """Row i belongs to the recording's i-th video frame, unless rows have `times`."""

    values: np.ndarray
    """float32 (frames, 2) of valence and arousal, or str (frames,) of class names."""
    valid: np.ndarray
    """False where a frame has no label. Its value is then zero or empty."""
    times: np.ndarray | None = None
    """Each row's start in seconds."""


def read_frame_labels(path: str | Path) -> FrameLabels:
    import numpy as np  # here, because reading a manifest must not wait for it

    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file of frame labels at {path}.")
    text = read_text(path) if path.suffix.lower() in (".txt", ".json") else ""
    times = None
    if path.suffix.lower() == ".json" and '"frames"' in text:
        labels, blank = _afew_va(path), (0, 0)
    elif path.suffix.lower() == ".txt" and _is_class_list(text):
        labels, blank = _expressions(path, text), ""
    else:
        table = read_table(path, COLUMNS, keep_empty=True)
        key = next((key for key in TIMES if key in table.keys), None)
        if key and "frame" not in table.keys:
            table = read_table(path, COLUMNS)
            times = np.array(next(numbers(table, [key], [key])), float)
            if not (is_later := np.isfinite(times) & (np.diff(times, prepend=-1) > 0)).all():
                where = table.where(int(is_later.argmin()))
                raise InputError(f"{where}: {key} must be later than in the row above.")
        labels, blank = _table(table)
    if not labels:
        raise InputError(f"{path} labels no frame. Write a row for each frame below the header.")
    if blank == "":  # NumPy gives every frame four bytes for each character of the longest label
        check_size(path, 4 * len(labels) * max(len(label or "") for label in set(labels)))
    values = [blank if label is None else label for label in labels]
    valid = np.array([label is not None for label in labels])
    with damage_refused(f"{path} holds a rating too large", "Scale it."), np.errstate(over="raise"):
        return FrameLabels(np.array(values, str if blank == "" else np.float32), valid, times)


def read_afew_va(path: Path) -> dict[str, Any]:
    with damage_refused(f"{path} is not JSON", "Unpack it again."):
        record = json.loads(read_text(path))
    if not isinstance(record, dict) or not isinstance(record.get("frames"), dict):
        raise InputError(f"{path} is not an AFEW-VA annotation: it has no 'frames' object.")
    return record


def _afew_va(path: Path) -> list[Label]:
    frames = read_afew_va(path)["frames"]
    with damage_refused(f"{path}: each frame needs a number, a valence and an arousal", "Mend it."):
        pairs = {int(n): (f["valence"] / 10, f["arousal"] / 10) for n, f in frames.items()}
    rated: dict[int, Label] = {n: p if math.isfinite(sum(p)) else None for n, p in pairs.items()}
    # Matched by name, so that an image that is missing does not shift the labels after it.
    images = frame_files(path.parent)
    if images and all(image.stem.isdecimal() for image in images):
        placed = zip(frame_positions(images), images, strict=True)
        rated = {0: None} | {n: rated.get(int(image.stem)) for n, image in placed}
    return _in_order(path, rated)


def _in_order(path: Path, labels: dict[int, Label]) -> list[Label]:
    first, last = min(labels, default=0), max(labels, default=-1)
    if first < 0 or last > MAX_ROWS:
        raise InputError(f"{path}: frame numbers must lie between 0 and {MAX_ROWS:,}.")
    return [labels.get(frame) for frame in range(1 if first == 1 else 0, last + 1)]


def _is_class_list(text: str) -> bool:
    header, _, rest = text.lstrip().partition("\n")
    names = header.split(",")
    return len(names) > 1 and not is_header(names, COLUMNS) and not re.search(r"[^-0-9\s]", rest)


def _expressions(path: Path, text: str) -> list[Label]:
    header, *rows = text.strip().split("\n")
    classes: dict[str, Label] = {str(n): c.strip().lower() for n, c in enumerate(header.split(","))}
    classes["-1"] = None
    for line, row in enumerate(rows, 2):
        if row.strip() not in classes:
            raise InputError(
                f"{path}, row {line}: '{row}' is not -1 or the place of a class in the header."
            )
    return [classes[row.strip()] for row in rows]


def _table(table: Table) -> tuple[list[Label], Label]:
    """Return a table's labels, and the placeholder for a frame that has no label."""
    labels: list[Label]
    if {"valence", "arousal"} <= set(table.keys):
        labels, blank = _ratings(table), (0, 0)
    elif "label" in table.keys:
        spelling = spellings(table.column("label"))
        labels = [None if c in NO_VALUE else spelling[c] or None for c in table.column("label")]
        blank = ""
    else:
        raise InputError(f"{table.path} needs both valence and arousal, or a column 'label'.")
    if "frame" in table.keys:
        numbered: dict[int, Label] = {}
        rows = zip(*map(table.column, table.keys), strict=True)
        for row, frame in enumerate(map(float, next(numbers(table, ["frame"])))):
            if any(next(rows)):
                if not frame.is_integer() or frame in numbered:
                    raise InputError(f"{table.where(row)}: frame must be a unique whole number.")
                numbered[int(frame)] = labels[row]
        return _in_order(table.path, numbered), blank
    if len(table.header) == 1:
        for row in range(1, len(labels)):
            if table.lines[row] > table.lines[row - 1] + 1:
                raise InputError(
                    f"{table.where(row)}: the blank line above may or may not be a frame. Remove "
                    'it, or write "" for a frame without a label.'
                )
    return labels, blank


def _ratings(table: Table) -> list[Label]:
    valence, arousal = ([*map(float, c)] for c in numbers(table, ["valence", "arousal"]))
    # On a user's own scale, such as -10 to 10, -5 is a rating like any other.
    own_scale = table.path.suffix.lower() != ".txt" and any(
        abs(rating) > 1 and rating != IGNORED_RATING for rating in (*valence, *arousal)
    )
    return [
        pair if math.isfinite(sum(pair)) and (own_scale or IGNORED_RATING not in pair) else None
        for pair in zip(valence, arousal, strict=True)
    ]
