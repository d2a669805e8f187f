"""Where imported rows belong: which clip each name means, and the times on that clip's clock."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...data_manifests import Clip, InputError, check_among, name_key, parts
from ...data_manifests.feature_files import ImportedRows
from ...data_manifests.media_files import MEDIA_SUFFIXES, stated_frame_rate
from ...data_manifests.spacing import ends_of
from ..graph.rows import Rows
from ..store.datasets import StoredClip

UNKNOWN_SECONDS = 1.0
"""The length assumed for a clip that has neither an `end` nor an extracted feature."""
TIME_UNITS = {"s": 1, "ms": 1000}
MOST_OVERRUN = 10  # rows that last this many times longer than their clip are not in seconds
Times = tuple[np.ndarray, np.ndarray]


def _bare(name: str) -> str:
    """A name without the suffix of a media file, with forward slashes."""
    name = name.replace("\\", "/")
    suffix = parts(name)[2]
    return name[: -len(suffix)] if suffix in MEDIA_SUFFIXES else name


def names_recording(name: str, clip: Clip) -> bool:
    return name_key(_bare(name).rpartition("/")[2]) == name_key(parts(clip.path)[1])


def _ambiguous(one: str, other: str, id: str) -> InputError:
    return InputError(f"Both '{one}' and '{other}' match clip '{id}'. Keep one.")


def match_names(names: Iterable[str], clips: list[Clip]) -> dict[str, str]:
    """The name in the source for each clip's id.

    A name is an id; failing that, an id but for case, folders above it or a media suffix; failing
    that, the stem of one recording, which then serves all of its clips.
    """
    ids = {clip.id for clip in clips}
    names = list(names)
    matched = {name: name for name in names if name in ids}
    if len(matched) == len(names):
        return matched
    alike: dict[str, list[str]] = defaultdict(list)
    recordings: dict[str, list[Clip]] = defaultdict(list)
    for clip in clips:
        alike[name_key(clip.id)].append(clip.id)
        recordings[name_key(parts(clip.path)[1])].append(clip)
    served = {}
    for name in (name for name in names if name not in ids):
        steps = name_key(_bare(name)).split("/")
        tails = ("/".join(steps[depth:]) for depth in range(len(steps)))
        if len(found := next((alike[tail] for tail in tails if tail in alike), [])) == 1:
            if (other := matched.setdefault(found[0], name)) not in (name, found[0]):
                raise _ambiguous(other, name, found[0])
        elif len({(clip.path, clip.face) for clip in recordings.get(steps[-1], ())}) == 1:
            for clip in recordings[steps[-1]]:
                if (other := served.setdefault(clip.id, name)) != name:
                    raise _ambiguous(other, name, clip.id)
    return served | matched


class Clock:
    def __init__(self, unit: str) -> None:
        check_among(unit, TIME_UNITS, "There is no time unit")
        self.unit, self.last_ends = unit, cache(_last_ends)

    def place(self, clip: StoredClip, name: str, rows: ImportedRows) -> Rows:
        """Time the rows that the source has under `name`, and keep those inside the clip."""
        start, end = self._times(clip, name, rows)
        first, last = clip.record.start or 0, clip.record.end or np.inf
        inside = ((end > first) | (start >= first)) & (start < last)
        return Rows(rows.values[inside], start[inside], end[inside], rows.valid[inside])

    def _times(self, clip: StoredClip, name: str, rows: ImportedRows) -> Times:
        if rows.start is not None:
            scale = TIME_UNITS[self.unit]
            start, end = rows.start / scale, None if rows.end is None else rows.end / scale
            self._check_unit(clip, name, start)
            return self._shifted(clip, name, start, end)
        (first, last), numbers = self._span(clip), np.arange(len(rows.values))
        if rows.frames is not None and len(numbers) > 1:
            numbers = rows.frames - (rows.frames[0] > 0)
            has_gaps = numbers[-1] >= len(numbers)
            rate = has_gaps and (clip.record.fps or stated_frame_rate(clip.record.path))
            if rate and (clip.record.start or numbers[-1] / rate <= 1.1 * last):
                return self._shifted(clip, name, numbers / rate, None)
        step = (last - first) / (numbers[-1] + 1)
        return first + numbers * step, first + (numbers + 1) * step

    def _check_unit(self, clip: StoredClip, name: str, start: np.ndarray) -> None:
        first, last = self._span(clip)
        if len(start) < 2 or (last - first == UNKNOWN_SECONDS and clip.record.end is None):
            return
        # A segment may be given its whole recording's rows, so only their spacing tells.
        is_segment = clip.record.start or clip.record.end
        length = np.median(np.diff(start)) if is_segment else start[-1]
        if length > MOST_OVERRUN * (last - first):
            raise InputError(
                f"The times of '{name}' run to {start[-1]:g} s, and clip '{clip.record.id}' lasts "
                f"{last - first:.1f} s. If they are milliseconds, import with --time-unit ms."
            )

    def _shifted(
        self, clip: StoredClip, name: str, start: np.ndarray, end: np.ndarray | None
    ) -> Times:
        """A segment's rows may be timed from its own start, or from the recording's."""
        first, last = clip.record.start or 0, clip.record.end or np.inf

        def fit(shift: float) -> tuple[int, float]:
            moved = start + shift
            return int(((first <= moved) & (moved < last)).sum()), -abs(moved[0] - first)

        shift = 0 if not first or names_recording(name, clip.record) else max(0, first, key=fit)
        start = start + shift
        if end is not None:
            return start, end + shift
        return start, ends_of(start) if len(start) > 1 else np.maximum(start, self._span(clip)[1])

    def _span(self, clip: StoredClip) -> tuple[float, float]:
        start = clip.record.start or 0.0
        if clip.record.end is not None:
            return start, clip.record.end
        ends = []
        for name, feature in clip.dataset.features.items():
            if feature.kind != "imported":
                version, key = clip.locate(name)
                if found := clip.dataset.store.shards(version.key).index.get(key):
                    ends.append(self.last_ends(found[0].path)[found[1]])
        end = max(ends, default=0.0)
        return start, end if end > start else start + UNKNOWN_SECONDS


def _last_ends(shard: Path) -> list[float]:
    """Where each clip of a shard ends, read without its values, which may be gigabytes."""
    with h5py.File(shard, "r", locking=False) as opened:
        file: Any = opened
        index, ends = file["index"][()], np.append(0.0, file["end"][()])
    return np.where(index["length"] > 0, ends[index["offset"] + index["length"]], 0).tolist()
