"""Features made elsewhere, stored so that they train like extracted ones (docs/datasets.md)."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..data_manifests import Clip, InputError, absolute, counted, name_key, parts, some, suggest
from ..data_manifests.feature_files import ImportedRows, read_feature_files
from ..data_manifests.media_files import MEDIA_SUFFIXES
from .graph.feature import Feature
from .graph.keys import Part, clip_key
from .graph.rows import Rows
from .store.changes import Outcome
from .store.datasets import StoredClip, StoredDataset, check_name, open_store
from .store.folder import Store
from .store.leases import lease
from .store.publishing import publish
from .store.shards import Result
from .store.versions import Contents, History

KIND = "imported"
READS: tuple[Part, ...] = ("id", "video")
MODALITIES = ("video", "audio", "text")
HELD_BYTES = 256 << 20
"""The most rows kept in memory, and so the size of a shard. The rest are read a second time."""
UNKNOWN_SECONDS = 1.0
"""The length of a clip about which neither its segment nor a stored feature says anything."""
NO_MATCH = "not in the imported source"


@dataclass
class ImportReport:
    """What an import stored, and what it could not."""

    name: str
    dataset: str
    clips: int
    """How many the dataset has, of which `imported` got values."""
    imported: int = 0
    key: str = ""
    shape: tuple[int, ...] = ()
    """Of one row."""
    columns: tuple[str, ...] | None = None
    rows: int = 0
    invalid_rows: int = 0
    """Rows with a missing value, or on which the tool that made them failed."""
    unmatched: list[str] = field(default_factory=list)
    """Ids in the source that match no clip."""
    missing: list[str] = field(default_factory=list)
    """Clips that the source says nothing about."""
    empty: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `reason` of each clip that it has no valid row for."""
    failed: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `reason` of each clip whose file could not be read."""
    skipped_columns: tuple[str, ...] = ()
    kept: int = 0
    """How many of the missing clips keep their values from an earlier import of this name."""
    written: bool = False
    """False where the store held these very values already."""


def import_features(
    source: str | Path,
    name: str,
    store: str | Path,
    dataset: str | None = None,
    modality: str | None = None,
    columns: Sequence[str] | None = None,
) -> ImportReport:
    """Store a table by id, or a folder of .npy or OpenFace files, as the feature `name`.

    `columns` holds names or patterns such as `AU*`. By default, every numeric column is taken but
    for labels and other facts about the clip.
    """
    check_name(name, "feature")
    if modality not in (None, *MODALITIES):
        raise InputError(f"There is no modality '{modality}'. {suggest(str(modality), MODALITIES)}")
    stored = open_store(store, dataset)
    for taken, feature in stored.features.items():
        if taken.lower() == name.lower() and feature.kind != KIND:
            raise InputError(
                f"Dataset '{stored.name}' has an extracted feature named '{taken}'. Choose "
                "another --name."
            )
    path = Path(absolute(source))
    given = read_feature_files(path, columns)
    # Without a lease, `store drop` could erase a clip whose rows this would then store again.
    with lease(stored.store, stored.feature_keys()):
        stored = open_store(store, stored.name)
        return _import(_Importer(stored, given, name), path, modality)


def _import(importer: "_Importer", path: Path, modality: str | None) -> ImportReport:
    stored, report, name = importer.stored, importer.report, importer.report.name

    digests, held, room = {}, {}, HELD_BYTES
    for key, id in importer.ids.items():
        rows = importer.rows(id)
        importer.count(id, rows)
        digests[key] = _digest(key, rows)
        if (room := room - rows.values.nbytes) >= 0:
            held[key] = rows
    if report.imported == report.kept:
        raise _nothing_imported(path, stored, report)
    importer.check_kept()

    content = hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()
    identity = {"content": content, "columns": report.columns, "modality": modality}
    report.key = f"{KIND}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}"
    recipe = {"kind": KIND, "source": path.name}
    feature = Feature(report.key, READS, modality, report.columns, recipe, identity)
    with lease(stored.store, [feature.key]):
        shards = Store(stored.store.root).shards(feature.key)
        absent = [key for key in importer.ids if key not in shards]
        results, room = {}, HELD_BYTES
        for key in absent:
            if (rows := held.pop(key, None)) is None:
                rows = importer.rows(importer.ids[key])
                if _digest(key, rows) != digests[key]:
                    raise InputError(f"{path} changed during the import. Import it again.")
            results[key] = Result(rows)
            if (room := room - rows.values.nbytes) < 0 or key == absent[-1]:
                shards.write(feature, results)
                for result in results.values():
                    result.discard()
                results, room = {}, HELD_BYTES
        report.written = bool(absent)

        def name_it(before: Contents) -> Outcome:
            if name in before.features and before.features[name].key == feature.key:
                return Outcome(before)
            if before.features.get(name) != stored.features.get(name):
                raise InputError(f"Another command has just set '{name}'. Import it again.")
            return Outcome(replace(before, features=before.features | {name: feature}))

        publish(History(stored.store, stored.name), f"import {name}", name_it)
    stored.store.keep_reserve(shards.paths())
    return report


def _digest(key: str, rows: Rows) -> bytes:
    digest = hashlib.sha256(f"{key} {rows.reason} {rows.values.shape}".encode())
    for array in (rows.values, rows.start, rows.end, rows.valid):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _nothing_imported(path: Path, stored: StoredDataset, report: ImportReport) -> InputError:
    for clip in (*report.failed, *report.empty):
        return InputError(f"Nothing in {path} could be imported. {clip['id']}: {clip['reason']}")
    return InputError(
        f"No id in {path} matches a clip of dataset '{stored.name}'. It has "
        f"{some(report.unmatched, 3)}; the dataset has {some(stored, 3)}."
    )


class _Importer:
    """Gives each clip its rows, on its recording's clock, and keeps the report's counts."""

    def __init__(
        self, stored: StoredDataset, given: dict[str, Callable[[], ImportedRows]], name: str
    ) -> None:
        self.stored, self.clips = stored, dict(stored.items())
        self.ids = {clip_key(READS, c.record, c.digests): id for id, c in self.clips.items()}
        """By clip key."""
        self.names = _match(given, [clip.record for clip in self.clips.values()])
        self.read = lru_cache(16)(lambda name: given[name]())
        self.errors: dict[str, str] = {}
        self.first: str | None = None
        self.kept_shape: tuple[int, ...] | None = None
        self.last_ends = cache(_last_ends)
        used, self.report = set(self.names.values()), ImportReport(name, stored.name, len(stored))
        self.report.unmatched = [name for name in given if name not in used]
        self.report.missing = [id for id in self.clips if id not in self.names]

    def rows(self, id: str) -> Rows:
        if (name := self.names.get(id)) is None:
            return self._earlier_rows(id)
        try:
            series = self.read(name)
        except (InputError, OSError) as error:
            self.errors[id] = str(error)
            return Rows.empty("its imported file could not be read")
        if not series.values.size:
            return Rows.empty("no rows in the imported source")
        values = self._like_the_first(name, series)
        clip = self.clips[id]
        finite = np.isfinite(values)
        valid = series.valid & finite.reshape(len(values), -1).all(axis=1)
        if series.start is None:
            record = clip.record
            is_segment = record.start or record.end
            if is_segment and _names_recording(name, record) and not _names_recording(id, record):
                return Rows.empty("the imported rows are for the whole recording, without times")
            edges = np.linspace(*self._span(clip), len(values) + 1)
            start, end, inside = edges[:-1], edges[1:], np.ones(len(values), bool)
        else:
            start, end, inside = self._times(clip, name, series.start, series.end)
        if not inside.any():
            return Rows.empty("no imported row lies in the segment")
        if not valid[inside].any():
            return Rows.empty("every imported row is invalid or has a missing value")
        values = np.where(finite[inside], values[inside], np.float32(0))
        return Rows(values, start[inside], end[inside], valid[inside])

    def _earlier_rows(self, id: str) -> Rows:
        """A source that says nothing of a clip takes nothing from it."""
        if not (rows := self.clips[id].get(self.report.name)):
            return Rows.empty(NO_MATCH)
        self.kept_shape = rows.values.shape[1:]
        return rows

    def check_kept(self) -> None:
        report = self.report
        if report.kept and (self.kept_shape, self.stored.feature(report.name).columns) != (
            report.shape,
            report.columns,
        ):
            raise InputError(
                f"'{report.name}' has other columns so far, and this source lacks "
                f"{counted(report.kept, 'clip')} that would lose it. Give it all clips, or choose "
                "another --name."
            )

    def count(self, id: str, rows: Rows) -> None:
        report = self.report
        report.imported += bool(len(rows))
        report.kept += bool(len(rows)) and id not in self.names
        report.rows += len(rows)
        report.invalid_rows += len(rows) - int(rows.valid.sum())
        if id in self.errors:
            report.failed.append({"id": id, "reason": self.errors[id]})
        elif rows.reason and id in self.names:
            report.empty.append({"id": id, "reason": rows.reason})

    def _like_the_first(self, name: str, series: ImportedRows) -> np.ndarray:
        """The values, with their columns in the order that the first clip has them."""
        report, values = self.report, series.values
        if self.first is None:
            self.first, report.shape = name, values.shape[1:]
            report.columns, report.skipped_columns = series.columns, series.skipped
        if series.columns and report.columns and series.columns != report.columns:
            if odd := set(series.columns) ^ set(report.columns):
                raise InputError(
                    f"'{name}' and '{self.first}' differ in their columns: {some(sorted(odd))}. "
                    "Choose those that all files have with --columns."
                )
            return values[:, [series.columns.index(column) for column in report.columns]]
        if values.shape[1:] != report.shape:
            raise InputError(
                f"The rows of '{name}' have shape {values.shape[1:]}, and those of '{self.first}' "
                f"{report.shape}. Save each clip as (width,) or (rows, width), with time first."
            )
        return values

    def _times(
        self, clip: StoredClip, name: str, start: np.ndarray, end: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows' starts and ends on the recording's clock, and which of them lie in the clip."""
        record = clip.record
        first, last = record.start or 0, record.end or np.inf

        def fit(shift: float) -> tuple[int, float]:
            moved = start + shift
            return int(((first <= moved) & (moved < last)).sum()), -abs(moved[0] - first)

        # A segment's rows were timed either from its own start or from its recording's.
        shift = 0 if not first or _names_recording(name, record) else max(0, first, key=fit)
        start = start + shift
        if end is not None:
            end = end + shift
        elif len(start) > 1:
            end = np.append(start[1:], start[-1] + np.median(np.diff(start)))
        else:
            end = np.maximum(start, self._span(clip)[1])
        return start, end, ((end > first) | (start >= first)) & (start < last)

    def _span(self, clip: StoredClip) -> tuple[float, float]:
        start = clip.record.start or 0.0
        if clip.record.end is not None:
            return start, clip.record.end
        ends = []
        for name, feature in clip.dataset.features.items():
            if feature.kind != KIND:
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


def _bare(name: str) -> str:
    """A name without the suffix of a media file, with forward slashes."""
    name = name.replace("\\", "/")
    suffix = parts(name)[2]
    return name[: -len(suffix)] if suffix in MEDIA_SUFFIXES else name


def _names_recording(name: str, clip: Clip) -> bool:
    return name_key(_bare(name).rpartition("/")[2]) == name_key(parts(clip.path)[1])


def _match(names: Iterable[str], clips: list[Clip]) -> dict[str, str]:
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
                raise InputError(f"Both '{other}' and '{name}' match clip '{found[0]}'. Keep one.")
        elif len({(clip.path, clip.face) for clip in recordings.get(steps[-1], ())}) == 1:
            for clip in recordings[steps[-1]]:
                if (other := served.setdefault(clip.id, name)) != name:
                    raise InputError(
                        f"Both '{other}' and '{name}' match clip '{clip.id}'. Keep one."
                    )
    return served | matched
