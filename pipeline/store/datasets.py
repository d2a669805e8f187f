"""Named datasets in a store: clips with their labels, and feature names with their keys."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...data_manifests import Clip, InputError, check_among, paused_gc, some, suggest, unique_name
from ..files import write_json
from ..graph.feature import Feature, every_version, features_from_json
from ..graph.keys import Digests, clip_key
from ..graph.rows import Rows
from .clip_tables import Member, joined, to_columns
from .folder import Store
from .leases import lease
from .versions import History, Version

SHOWN_COLUMNS = ("label", "valence", "arousal", "speaker", "split")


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

    def __init__(self, dataset: StoredDataset, record: Clip, digests: Digests) -> None:
        self.dataset = dataset
        self.record = record
        """The clip's row of the manifest: label, speaker and the rest."""
        self.digests = digests
        """Equal digests mean the same recording."""

    def locate(self, name: str) -> tuple[Feature, str]:
        """The newest version of a feature that this clip has, and the clip's key in it."""
        feature = self.dataset.feature(name)
        versions = [(f, clip_key(f.reads, self.record, self.digests)) for f in feature.with_earlier]
        stored = (pair for pair in versions if pair[1] in self.dataset.store.shards(pair[0].key))
        return next(stored, versions[0]) if feature.earlier else versions[0]

    def __contains__(self, name: object) -> bool:
        if name not in self.dataset.features:
            return False
        feature, key = self.locate(str(name))
        return key in self.dataset.store.shards(feature.key)

    def __getitem__(self, name: str) -> Rows:
        feature, key = self.locate(name)
        if (rows := self.dataset.store.shards(feature.key).get(key)) is None:
            cause = self.dataset.failed.get(self.record.id, "run `emofeat extract` for it")
            raise NotStoredError(f"Clip '{self.record.id}' has no {name}: {cause}.")
        return replace(rows, columns=feature.columns)

    def extent(self, name: str) -> tuple[int, str | None]:
        """A stored feature's number of rows and its reason for being empty, without reading it."""
        feature, key = self.locate(name)
        shard, entry = self.dataset.store.shards(feature.key).index[key]
        return shard.length(entry), shard.reason(entry)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.dataset.features if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        cells = {name: getattr(self.record, name) for name in SHOWN_COLUMNS}
        known = [f"{name} {cell}" for name, cell in cells.items() if cell is not None]
        lines = [", ".join([f"Clip {self.record.id}", *known]), self.record.path]
        for name in self.dataset.features:
            try:
                lines.append(f"{name}: {self[name]}")
            except InputError as error:
                lines.append(f"{name}: {error}")
        return "\n  ".join(lines)


class StoredDataset(Mapping[str, StoredClip]):
    """Clips by id, as they were when this was opened. Later runs do not change the mapping."""

    def __init__(
        self, store: Store, name: str, table: Mapping[str, Any], features: Mapping[str, Feature]
    ) -> None:
        self.store = store
        self.name = name
        self.features = dict(sorted(features.items()))
        self.failed: dict[str, str] = table["failed"]
        """Why clips failed, by id. A failed clip with no stored feature is not in this mapping."""
        self.source: str = table["source"]
        self._table = table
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
        entries = self.store.shards(feature.key).index.values()
        filled = (shard for shard, at in entries if shard.length(at))
        try:
            _, dtype, shape = next(filled).layout()[0]
        except StopIteration, InputError, OSError:
            return "no rows to read"
        row = "text" if dtype.kind == "S" else f"{' x '.join(map(str, shape[1:])) or 1} {dtype}"
        return f"{row}, from {feature.modality}" if feature.modality else row

    def snapshot(self) -> dict[str, Any]:
        """Describe these clips and features as JSON, which `from_snapshot` opens again."""
        features = {name: feature.to_json(name) for name, feature in self.features.items()}
        return {"dataset": self.name, "table": self._table, "features": features}

    @classmethod
    def from_snapshot(cls, store: Store, snapshot: Mapping[str, Any]) -> StoredDataset:
        features = features_from_json(snapshot["features"])
        return cls(store, snapshot["dataset"], snapshot["table"], features)

    def feature_keys(self) -> set[str]:
        return set(every_version(self.features.values()))

    def pin(self, run: Path) -> Path:
        """Keep these values from `store gc` until the file that this returns is deleted."""
        path = self.store.layout.pins / f"{unique_name()}.json"
        with lease(self.store, self.feature_keys()):
            # Leave out clips that were dropped meanwhile, and so have no values. Features that
            # read only the text do not count, since another clip may have the same text.
            now = self.from_snapshot(Store(self.store.root), snapshot := self.snapshot())
            own = [n for n, f in self.features.items() if f.reads != ("text",)] or self.features
            kept = [Member(c.record, c.digests) for c in now.values() if any(n in c for n in own)]
            snapshot["table"] = to_columns(kept) | {"failed": {}, "source": self.source}
            write_json(path, {"holder": str(run.absolute()), **snapshot})
        return path


def open_history(path: str | Path, dataset: str | None = None) -> History:
    store = Store(path).require()
    names = store.dataset_names()
    if not names:
        raise InputError(f"{store.root} holds no dataset yet: no extraction has finished there.")
    if dataset is None and len(names) > 1:
        raise InputError(
            f"{store.root} holds several datasets: {', '.join(names)}. Name one with --dataset."
        )
    name = names[0] if dataset is None else dataset
    check_among(name, names, f"{store.root} has no dataset")
    return History(store, name)


def open_version(history: History, version: Version) -> StoredDataset:
    table = joined([history.table(part) for part in version.tables])
    table |= {"failed": version.failed, "source": version.source}
    return StoredDataset(history.store, history.name, table, version.features)


@paused_gc()
def open_store(path: str | Path, dataset: str | None = None) -> StoredDataset:
    """Open a dataset's newest version. Its name is needed only where the store holds several."""
    history = open_history(path, dataset)
    if (opened := history.newest(partial(open_version, history))) is None:
        raise InputError(f"Dataset '{history.name}' has just been dropped.")
    return opened
