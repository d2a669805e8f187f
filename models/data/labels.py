"""The task that some clips' labels call for, and each clip's truth."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from ...data_manifests import Clip, InputError, column_key, counted, numeric_cells, some, suggest
from ...pipeline import StoredClip, StoredDataset
from ..tasks import TASKS, LabelCells, Probabilities, Soft, Task, infer_kind
from ..tasks.catalogue import DIMENSIONS
from ..tasks.numbers import Numbers, missing_codes
from .records import column, columns

FRAME_LABELS = "frame_labels"


@dataclass(frozen=True)
class Labelled:
    """A stored clip and its target."""

    stored: StoredClip
    truth: np.ndarray
    """One row, or one for each labelled frame."""
    times: np.ndarray | None = None
    """Start and end of each labelled frame."""
    weight: float = 1.0

    @property
    def record(self) -> Clip:
        return self.stored.record

    @classmethod
    def blank(cls, stored: StoredClip, task: Task) -> Labelled:
        """A clip whose features alone are wanted."""
        return cls(stored, np.zeros((1, len(task.names)), np.float32))


def choose_target(dataset: StoredDataset, clips: Sequence[Clip], asked: str | None) -> str:
    """The target's columns, with patterns such as `votes_*` spelled out."""
    if asked:
        known, names = columns(clips), []
        for part in [asked] if asked in known else asked.split(","):
            key = part if part in known else column_key(part)
            names += [name for name in known if name == key or fnmatchcase(name, key)] or [key]
        return ",".join(dict.fromkeys(names))
    if any(column(clip, "label") for clip in clips):
        return "label"
    if FRAME_LABELS in dataset.features:
        return "frames"
    if rated := [name for name in DIMENSIONS if any(column(clip, name) for clip in clips)]:
        return ",".join(rated)
    raise InputError(
        f"No clip of dataset '{dataset.name}' has a label. Name a column as --target, or give a "
        "manifest with `id` and `label` as --manifest clips.csv; nothing is extracted again."
    )


class WrittenLabels:
    """What some clips hold under a target, before a task has read it."""

    def __init__(self, clips: Sequence[StoredClip], target: str) -> None:
        self.target = target
        self.clips: list[StoredClip] = []
        self.left_out: list[StoredClip] = []
        """Clips with no label. `read` adds those whose label the task does not learn."""
        self._values, self._times = [], []
        self._is_one_column = any(target in clip.record.extra for clip in clips)
        for clip in clips:
            if found := self._of_frames(clip) if target == "frames" else self._of_clip(clip.record):
                self.clips.append(clip)
                self._values.append(found[0])
                self._times.append(found[1])
            else:
                self.left_out.append(clip)

    def _names(self) -> list[str]:
        return [self.target] if self._is_one_column else self.target.split(",")

    def _of_clip(self, clip: Clip) -> tuple[np.ndarray, None] | None:
        cells = [column(clip, name) for name in self._names()]
        if any(len(cell or "") > 1000 for cell in cells):  # NumPy pads all to the longest
            raise InputError(f"Clip '{clip.id}' has a label of over 1,000 characters. Shorten it.")
        return (np.array([cells]), None) if all(cells) else None

    def _of_frames(self, clip: StoredClip) -> tuple[np.ndarray, np.ndarray] | None:
        rows = clip.get(FRAME_LABELS)
        if rows is None or not rows.valid.any():
            return None
        times = np.stack([rows.start, rows.end], 1)
        return rows.values.reshape(len(rows), -1)[rows.valid], times[rows.valid]

    def cells(self) -> LabelCells:
        if not self.clips:
            known = columns([clip.record for clip in self.left_out])
            choices = {*known, "valence,arousal", "frames"} - {self.target}
            raise InputError(f"No clip has `{self.target}`. {suggest(self.target, choices)}")
        if len({part.dtype.kind == "U" for part in self._values}) > 1:
            raise InputError("Classes and numbers cannot be mixed in one run's labels per frame.")
        values = np.concatenate(self._values)
        names = self._names() if values.dtype.kind == "U" else DIMENSIONS
        return LabelCells(self.target, tuple(names), values)

    def task(self, kind: str | None, merged: Mapping[str, str]) -> Task:
        """The task of this kind, or of the kind that the labels plainly call for."""
        if kind and kind not in TASKS:
            raise InputError(f"There is no task '{kind}'. {suggest(kind, TASKS)}")
        cells = self.cells()
        return TASKS[kind or infer_kind(cells)].of(cells, merged)

    def classes(self, task: Task) -> list[str]:
        """As they are written, before any `--map`."""
        return task.written(self.cells()) if isinstance(task, Probabilities) else []

    def read(self, task: Task, notes: list[str], where: Sequence[str] = ()) -> list[Labelled]:
        """The clips that have a truth for this task, which may be another dataset's."""
        truth, unknown = task.read(self.cells())
        if isinstance(task, Numbers) and not task.per_frame:
            _check_no_codes(task.names, truth, where)
        truth = truth.astype(np.float32)
        if isinstance(task, Soft) and not task.per_frame:
            _break_ties(truth, [clip.record.id for clip in self.clips])
        parts = np.split(truth, np.cumsum([len(part) for part in self._values])[:-1])
        weights = _weights([clip.record for clip in self.clips])
        labelled = []
        for clip, rows, times, weight in zip(self.clips, parts, self._times, weights, strict=True):
            if (known := np.isfinite(rows).all(1)).any():
                times = None if times is None else times[known]
                labelled.append(Labelled(clip, rows[known], times, weight))
            else:
                self.left_out.append(clip)
        if not labelled:
            raise InputError(
                f"These clips have the classes {some(unknown)}, and the training set "
                f"{some(task.names)}. Name them alike with --map."
                if unknown
                else f"No clip has a value in `{self.target}` that can be learned."
            )
        if unknown:
            notes.append(
                f"Test clips of classes that training lacks are left out: {', '.join(unknown)}."
            )
        if lacking := [clip.record.id for clip in self.left_out]:
            dropped = ", or a dropped one," if unknown or "" in task.merged.values() else ""
            notes.append(
                f"{len(lacking)} clips have no `{self.target}`{dropped} and are left out "
                f"({some(lacking)})."
            )
        return labelled


def _break_ties(shares: np.ndarray, ids: Sequence[str]) -> None:
    """Raise one of a clip's tied largest shares by the least amount. Its id draws which one."""
    is_largest = shares == shares.max(1, keepdims=True)
    for row in np.flatnonzero(is_largest.sum(1) > 1).tolist():
        draw = random.Random(ids[row].encode(errors="surrogateescape"))
        winner = draw.choice(np.flatnonzero(is_largest[row]).tolist())
        shares[row, winner] = np.nextafter(shares[row, winner], np.float32(1))


def _check_no_codes(names: Sequence[str], truth: np.ndarray, where: Sequence[str]) -> None:
    """Refuse a code for "not rated", unless a condition in `where` says that it is a rating."""
    for name, ratings in zip(names, truth.T, strict=True):
        for code in missing_codes(ratings):
            keep = f"{name}{'>=' if code < 0 else '<='}{code:.0f}"
            if keep not in (condition.replace(" ", "") for condition in where):
                raise InputError(
                    f"`{name}` is {code:.0f} for {counted(int((ratings == code).sum()), 'clip')}, "
                    "apart from its other values, so that may mean 'not rated'. Leave them out "
                    f"with --where '{name}!={code:.0f}', or keep them with --where '{keep}'."
                )


def _weights(clips: Sequence[Clip]) -> list[float]:
    cells = [column(clip, "weight") or "1" for clip in clips]
    values = numeric_cells(cells)
    for clip, cell in zip(clips, cells, strict=True):
        if not 0 <= values.get(cell, math.nan) < math.inf:
            raise InputError(
                f"Clip '{clip.id}' has the weight '{cell}'. The column `weight` says how much each "
                "clip counts in training: give numbers from 0, or rename it."
            )
    return [values[cell] for cell in cells]
