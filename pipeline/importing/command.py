"""Reading a source of imported features, and naming its values in a dataset (docs/datasets.md)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from ...data_manifests import InputError, absolute, counted, some, suggest
from ...data_manifests.feature_files import ImportedRows, read_feature_files
from ..graph.feature import Feature
from ..graph.rows import Rows
from ..store.changes import Outcome, publish
from ..store.clip_tables import Member
from ..store.datasets import StoredDataset, check_name, open_store
from ..store.leases import lease
from ..store.shards import DamagedError
from ..store.versions import Contents, History
from .placing import Clock, match_names, names_recording
from .storing import KIND, NO_MATCH, ImportedValues, rows_digest

MODALITIES = ("video", "audio", "text")


@dataclass
class ImportReport:
    """What an import stored, and what it could not."""

    name: str
    dataset: str
    clips: int
    """How many clips the dataset has. `imported` is how many of them got values."""
    imported: int = 0
    key: str = ""
    shape: tuple[int, ...] = ()
    """The shape of one row."""
    columns: tuple[str, ...] | None = None
    rows: int = 0
    invalid_rows: int = 0
    """Rows with a missing value, or on which the tool that made them failed."""
    unmatched: list[str] = field(default_factory=list)
    """Ids in the source that match no clip."""
    missing: list[str] = field(default_factory=list)
    """Clips that the source says nothing about."""
    empty: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `reason` of each clip for which the source has no valid row."""
    failed: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `reason` of each clip whose file could not be read."""
    skipped_columns: tuple[str, ...] = ()
    kept: int = 0
    """How many missing or failed clips keep their values from an earlier import of this name."""
    replaced: list[str] = field(default_factory=list)
    """Clips that had other values under this name. `store restore` brings them back."""
    written: bool = False
    """False if the dataset already had the same values under this name."""


def import_features(
    source: str | Path,
    name: str,
    store: str | Path,
    dataset: str | None = None,
    modality: str | None = None,
    columns: Sequence[str] | None = None,
    time_unit: str = "s",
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
    path, clock = Path(absolute(source)), Clock(time_unit)
    given = read_feature_files(path, columns)
    # Without a lease, `store drop` could erase a clip whose rows this would then store again.
    with lease(stored.store, stored.feature_keys()):
        return _Importer(open_store(store, stored.name), path, given, name, clock).run(modality)


class _Importer:
    """Gives each clip its rows, on its recording's clock, and keeps the report's counts."""

    def __init__(
        self,
        stored: StoredDataset,
        path: Path,
        given: dict[str, Callable[[], ImportedRows]],
        name: str,
        clock: Clock,
    ) -> None:
        self.stored, self.path, self.clips = stored, path, dict(stored.items())
        self.names = match_names(given, [clip.record for clip in self.clips.values()])
        self.read = lru_cache(16)(lambda name: given[name]())
        self.errors: dict[str, str] = {}
        self.first: str | None = None
        self.kept_shape: tuple[int, ...] | None = None
        self.clock = clock
        used, self.report = set(self.names.values()), ImportReport(name, stored.name, len(stored))
        self.report.unmatched = [name for name in given if name not in used]
        self.report.missing = [id for id in self.clips if id not in self.names]

    def run(self, modality: str | None) -> ImportReport:
        store, report = self.stored.store, self.report
        members = [Member(clip.record, clip.digests) for clip in self.clips.values()]
        values = ImportedValues(members, self._rows, self._count)
        self._check()
        recipe = {"kind": KIND, "source": self.path.name}
        with values.stored(store, Feature("", (), modality, report.columns, recipe, {})) as feature:
            history = History(store, self.stored.name)
            publish(history, f"import {report.name}", partial(self._name, feature))
        report.key = feature.key
        return report

    def _name(self, feature: Feature, before: Contents) -> Outcome:
        name = self.report.name
        if name in before.features and before.features[name].key == feature.key:
            return Outcome(before)
        if before.features.get(name) != self.stored.features.get(name):
            raise InputError(f"Another command has just set '{name}'. Import it again.")
        self.report.written = True
        features = before.features | {name: feature}
        return Outcome(replace(before, features=features), replaced=self.report.replaced)

    def _rows(self, member: Member) -> Rows:
        if (name := self.names.get(id := member.clip.id)) is None:
            return self._earlier_rows(id) or Rows.empty(NO_MATCH)
        try:
            series = self.read(name)
        except (InputError, OSError) as error:
            self.errors[id] = str(error)
            return self._earlier_rows(id) or Rows.empty("its imported file could not be read")
        if not series.values.size:
            return Rows.empty("no rows in the imported source")
        series, record = replace(series, values=self._like_the_first(name, series)), member.clip
        untimed = series.start is None and (record.start or record.end)
        if untimed and names_recording(name, record) and not names_recording(id, record):
            return Rows.empty("the imported rows are for the whole recording, without times")
        if not len(rows := self.clock.place(self.clips[id], name, series)):
            return Rows.empty("no imported row lies in the segment")
        finite = np.isfinite(rows.values)
        valid = rows.valid & finite.reshape(len(rows), -1).all(axis=1)
        if not valid.any():
            return Rows.empty("every imported row is invalid or has a missing value")
        return replace(rows, values=np.where(finite, rows.values, np.float32(0)), valid=valid)

    def _earlier_rows(self, id: str) -> Rows | None:
        """A clip keeps its earlier values where the source lacks it or its file is unreadable."""
        if rows := self.clips[id].get(self.report.name):
            self.kept_shape = rows.values.shape[1:]
        return rows

    def _check(self) -> None:
        """Refuse a source that gives no values, or whose columns differ from the kept values'."""
        path, stored, report = self.path, self.stored, self.report
        if report.imported == report.kept:
            if unusable := report.failed + report.empty:
                first = f"{unusable[0]['id']}: {unusable[0]['reason']}"
                raise InputError(f"Nothing in {path} could be imported. {first}")
            raise InputError(
                f"No id in {path} matches a clip of dataset '{stored.name}'. It has "
                f"{some(report.unmatched, 3)}; the dataset has {some(stored, 3)}."
            )
        layout = report.shape, report.columns
        if report.kept and (self.kept_shape, stored.feature(report.name).columns) != layout:
            raise InputError(
                f"'{report.name}' has other columns so far, and this source lacks "
                f"{counted(report.kept, 'clip')} that would lose it. Give it all clips, or choose "
                "another --name."
            )

    def _count(self, member: Member, rows: Rows) -> None:
        report, id = self.report, member.clip.id
        report.imported += bool(len(rows))
        if id not in self.names or id in self.errors:
            report.kept += bool(len(rows))
        elif self._replaces_values(id, rows):
            report.replaced.append(id)
        report.rows += len(rows)
        report.invalid_rows += len(rows) - int(rows.valid.sum())
        if id in self.errors:
            report.failed.append({"id": id, "reason": self.errors[id]})
        elif rows.reason and id in self.names:
            report.empty.append({"id": id, "reason": rows.reason})

    def _replaces_values(self, id: str, rows: Rows) -> bool:
        try:
            earlier = self.clips[id].get(self.report.name)
        except DamagedError:  # importing again is how lost values are repaired
            return False
        return bool(earlier) and rows_digest(earlier) != rows_digest(rows)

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
