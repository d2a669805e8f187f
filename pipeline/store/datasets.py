"""Named datasets in a store: clips with their labels, and feature names with their keys."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields, replace
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

from ...data_manifests import Clip, InputError, paused_gc, some, suggest, unique_name
from ..files import read_json, visible, write_json
from ..graph.feature import Feature
from ..graph.keys import Digests, clip_key
from ..graph.rows import Rows
from .folder import Store
from .leases import lease

CLIP_FIELDS = [field.name for field in fields(Clip)]


class NotStoredError(InputError, KeyError):
    """The store has no such clip, or no such feature of it."""

    def __str__(self) -> str:
        return self.args[0]


def check_name(name: str, what: str) -> str:
    """Names of datasets and features become file names, and items in `--features a,b`."""
    if not re.fullmatch(r"[^\s.,/\\:\x00-\x1f][^,/\\:\x00-\x1f]*", name) or len(name) > 100:
        raise InputError(
            f"'{name}' cannot name a {what}. Use up to 100 characters, without , / \\ or :, "
            "that do not start with a dot or a space."
        )
    return name


class StoredClip(Mapping[str, Rows]):
    """One clip's stored features, by name."""

    def __init__(self, dataset: "StoredDataset", record: Clip, digests: Digests) -> None:
        self.dataset = dataset
        self.record = record
        """The clip's row of the manifest: label, speaker and the rest."""
        self.digests = digests
        """Equal digests mean the same recording."""

    def key(self, name: str) -> str:
        return clip_key(self.dataset.feature(name).reads, self.record, self.digests)

    def __contains__(self, name: object) -> bool:
        feature = self.dataset.features.get(str(name))
        return bool(feature and self.key(str(name)) in self.dataset.store.shards(feature.key))

    def __getitem__(self, name: str) -> Rows:
        feature = self.dataset.feature(name)
        shards = self.dataset.store.shards(feature.key)
        try:
            return replace(shards.read(self.key(name)), columns=feature.columns)
        except KeyError:
            shards.check_absent(self.key(name))
            cause = self.dataset.failed.get(self.record.id, "run `emofeat extract` for it")
            raise NotStoredError(f"Clip '{self.record.id}' has no {name}: {cause}.") from None

    def extent(self, name: str) -> tuple[int, str | None]:
        """A stored feature's number of rows and its reason for being empty, without reading it."""
        shard, entry = self.dataset.store.shards(self.dataset.feature(name).key).index[
            self.key(name)
        ]
        return shard.length(entry), shard.reason(entry)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.dataset.features if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        shown_parts = ("label", "valence", "arousal", "speaker", "split")
        known = [
            f"{n} {value}" for n in shown_parts if (value := getattr(self.record, n)) is not None
        ]
        lines = [", ".join([f"Clip {self.record.id}", *known]), self.record.path]
        for name in self.dataset.features:
            try:
                lines.append(f"{name}: {self[name]}")
            except InputError as error:
                lines.append(f"{name}: {error}")
        return "\n  ".join(lines)


class StoredDataset(Mapping[str, StoredClip]):
    """Clips by id, fixed when opened: later runs on the store do not change what this holds."""

    def __init__(
        self, store: Store, name: str, table: Mapping[str, Any], features: Mapping[str, Feature]
    ) -> None:
        self.store = store
        self.name = name
        self.features = dict(features)
        self.failed: dict[str, str] = table["failed"]
        """Why clips failed, by id. A failed clip with no stored feature is not in this mapping."""
        self.source: str = table["source"]
        self._table = table
        self._stamp: object = None
        self._row_of: dict[str, int] = {id: n for n, id in enumerate(table["clips"]["id"])}

    def feature(self, name: str) -> Feature:
        if name not in self.features:
            raise NotStoredError(
                f"Dataset '{self.name}' has no feature '{name}'. {suggest(name, self.features)}"
            )
        return self.features[name]

    def __contains__(self, id: object) -> bool:
        return id in self._row_of

    def __getitem__(self, id: str) -> StoredClip:
        if id not in self._row_of:
            cause = f": it failed ({self.failed[id]})" if id in self.failed else ""
            raise NotStoredError(f"Dataset '{self.name}' has no clip '{id}'{cause}.")
        entry = self._row_of[id]
        record = Clip(**{name: column[entry] for name, column in self._table["clips"].items()})
        video, audio, labels = (self._table["digests"][name][entry] for name in Digests._fields)
        return StoredClip(self, record, Digests(video, audio or video, labels))

    def __iter__(self) -> Iterator[str]:
        return iter(self._row_of)

    def __len__(self) -> int:
        return len(self._row_of)

    def __repr__(self) -> str:
        lines = [f"Dataset {self.name} in {self.store.root}: {len(self):,} clips ({some(self, 2)})"]
        for name in ("label", "speaker", "split"):
            if counts := Counter(filter(None, self._table["clips"].get(name, ()))).most_common():
                listed = some((f"{value} ({count:,})" for value, count in counts), 8)
                lines.append(f"{name}s: {listed}")
        if self.failed:
            lines.append(f"failed: {some(self.failed)}")
        lines.append("features, with the shape of a row:")
        return "\n  ".join([*lines, *(f"  {name}: {self._row(name)}" for name in self.features)])

    def _row(self, name: str) -> str:
        feature = self.features[name]
        filled = (
            shard for shard, at in self.store.shards(feature.key).index.values() if shard.length(at)
        )
        try:
            _, dtype, shape = next(filled).layout()[0]
        except (StopIteration, InputError, OSError):
            return "no rows to read"
        row = "text" if dtype.kind == "S" else f"{' x '.join(map(str, shape[1:])) or 1} {dtype}"
        return f"{row}, from {feature.modality}" if feature.modality else row

    def snapshot(self) -> dict[str, Any]:
        """JSON from which `from_snapshot` gives these very clips and values again."""
        features = {name: asdict(feature) for name, feature in self.features.items()}
        return {"dataset": self.name, "table": self._table, "features": features}

    @classmethod
    def from_snapshot(cls, store: Store, snapshot: Mapping[str, Any]) -> "StoredDataset":
        features = {name: Feature.from_json(entry) for name, entry in snapshot["features"].items()}
        return cls(store, snapshot["dataset"], snapshot["table"], features)

    def is_current(self) -> bool:
        """Whether opening the dataset again would give the same clips and names."""
        return self._stamp == _stamp(self.store, self.name)

    def pin(self, holder: Path) -> Path:
        """Keep these values from `store gc` until the file that this returns is deleted."""
        path = self.store.layout.pins / f"{unique_name()}.json"
        with lease(self.store, [feature.key for feature in self.features.values()]):
            snapshot = self.snapshot()
            if not self.is_current():  # a clip that was dropped meanwhile must not come back
                now = self.from_snapshot(Store(self.store.root), snapshot)
                # What is computed from a text alone may be stored for another clip's sake.
                own = [n for n, f in self.features.items() if f.reads != ("text",)] or self.features
                stored = [(c.record, c.digests) for c in now.values() if any(n in c for n in own)]
                snapshot["table"] = clip_table(stored, {}, self.source)
            write_json(path, {"holder": str(holder.absolute()), **snapshot})
        return path


def _stamp(store: Store, name: str) -> object:
    try:
        paths = store.layout.clip_table(name), *visible(store.layout.feature_names(name), ".json")
        return [(path.name, (s := path.stat()).st_ino, s.st_mtime_ns, s.st_size) for path in paths]
    except FileNotFoundError:
        return []


@paused_gc()
def table_clips(table: Mapping[str, Any]) -> list[tuple[Clip, Digests]]:
    """The reverse of `clip_table`."""
    names, columns = list(table["clips"]), table["clips"].values()
    records = (
        dict(zip(*row, strict=True)) for row in zip(repeat(names), zip(*columns, strict=True))
    )
    digests = zip(*(table["digests"][name] for name in Digests._fields), strict=True)
    return [
        (Clip(**record), Digests(video, audio or video, labels))
        for record, (video, audio, labels) in zip(records, digests, strict=True)
    ]


@paused_gc()
def clip_table(
    clips: Iterable[tuple[Clip, Digests]], failed: Mapping[str, str], source: str
) -> dict[str, Any]:
    """A table of clips stored by column, which loads several times faster than by row."""
    pairs = list(clips)
    records = [clip for clip, _ in pairs]
    columns = {name: list(map(attrgetter(name), records)) for name in CLIP_FIELDS}
    used = {
        name: column
        for name, column in columns.items()
        if name == "id" or column.count({} if name == "extra" else None) < len(column)
    }
    digests = {
        "video": [found.video for _, found in pairs],
        "audio": [None if found.audio == found.video else found.audio for _, found in pairs],
        "frame_labels": [found.frame_labels for _, found in pairs],
    }
    return {"source": source, "clips": used, "digests": digests, "failed": dict(failed)}


def write_dataset(
    store: Store, name: str, table: Mapping[str, Any] | None, features: Mapping[str, Feature]
) -> None:
    """Set some of a dataset's feature names, and its clips if `table` is given.

    Each name is its own file, so runs that add different features at once lose none.
    """
    folder = store.create().layout.feature_names(check_name(name, "dataset"))
    for feature_name, feature in features.items():
        path = folder / f"{check_name(feature_name, 'feature')}.json"
        write_json(path, asdict(feature), indent=2)
    if table is not None:
        write_json(store.layout.clip_table(name), table)


@paused_gc()
def open_store(path: str | Path, dataset: str | None = None) -> StoredDataset:
    """Open a dataset for reading. Its name is needed only where the store holds several."""
    store = Store(path).require()
    names = store.dataset_names()
    if not names:
        raise InputError(f"{store.root} holds no dataset yet: no extraction has finished there.")
    if dataset is None and len(names) > 1:
        raise InputError(
            f"{store.root} holds several datasets: {', '.join(names)}. Name one with --dataset."
        )
    name = dataset or names[0]
    if name not in names:
        raise InputError(f"{store.root} has no dataset '{name}'. {suggest(name, names)}")
    folder = store.layout.datasets / name
    try:
        stamp, table = _stamp(store, name), read_json(store.layout.clip_table(name))
        entries = visible(store.layout.feature_names(name), ".json")
        features = {entry.stem: Feature.from_json(read_json(entry)) for entry in entries}
        opened = StoredDataset(store, name, table, features)
        opened._stamp = stamp
        return opened
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The record of dataset '{name}' in {folder} is damaged ({error}). Delete that folder "
            "and run `emofeat extract` again: the stored values are found without it."
        ) from error
