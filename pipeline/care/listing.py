"""`store ls`: what a store holds."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...data_manifests import with_distinct_speakers
from ..store.changes import is_stored
from ..store.feature_shards import Coverage
from ..store.folder import Store
from ..store.leases import running
from ..store.shards import DamagedError
from .records import run_records
from .references import Reference, find_references, names_of, referred, saved_feature
from .rewriting import set_aside, size


@dataclass
class DatasetEntry:
    name: str
    source: str
    clips: int
    speakers: int
    failed: int
    features: dict[str, Coverage]
    outdated: dict[str, int]
    """By feature, how many clips still have its values from before an upgrade."""


@dataclass
class FeatureEntry:
    key: str
    names: list[str]
    """As `dataset/name`."""
    referred: bool
    """By a dataset or a pin, by name or as what a named feature is computed from."""
    clips: int
    shards: int
    unreadable: int
    bytes: int
    recipe: dict[str, Any] | None
    provenance: list[dict[str, Any]]
    """Each set of device and library versions that computed some of its shards."""


@dataclass
class PinEntry:
    file: str
    dataset: str
    run: str
    run_found: bool

    @classmethod
    def of(cls, pin: Reference) -> PinEntry:
        return cls(str(pin.path), pin.dataset, str(pin.run), Path(str(pin.run)).exists())


@dataclass
class Listing:
    store: str
    bytes: int
    """Of all shards, with those that were set aside."""
    datasets: list[DatasetEntry]
    features: list[FeatureEntry]
    pins: list[PinEntry]
    runs: list[dict[str, Any]]
    """The record of each extraction that computed something, oldest first, with its `name`."""
    running: int
    faults: list[str]
    """Records that cannot be read. No values are read: that is for `verify`."""


def list_store(store: str | Path) -> Listing:
    """A store's datasets and features, with their coverage, size and provenance."""
    opened, faults = Store(store).require(), {}
    references = find_references(opened, faults)
    used = referred(references)
    features = [_feature(opened, key, references, key in used) for key in opened.feature_keys()]
    return Listing(
        store=str(opened.root),
        bytes=sum(feature.bytes for feature in features) + size(set_aside(opened)),
        datasets=[_dataset(opened, ref) for ref in references if ref.kind == "dataset"],
        features=features,
        pins=[PinEntry.of(ref) for ref in references if ref.kind == "pin"],
        runs=[{"name": path.stem, **run} for path, run in run_records(opened).items() if run],
        running=len(running(opened)),
        faults=list(faults.values()),
    )


def _dataset(store: Store, reference: Reference) -> DatasetEntry:
    table, features, outdated = reference.table, {}, {}
    for name, feature in reference.features.items():
        coverage = store.shards(feature.key).coverage(table.keys(feature.reads))
        if feature.earlier:
            stored = sum(is_stored(store, feature, member) for member in table.members)
            outdated[name] = stored - coverage.stored
            coverage = replace(coverage, stored=stored, missing=len(table.members) - stored)
        features[name] = coverage
    clips = with_distinct_speakers([member.clip for member in table.members])
    speakers = {clip.speaker for clip in clips} - {None}
    counts = len(clips), len(speakers), len(table.failed)
    return DatasetEntry(reference.dataset, table.source, *counts, features, outdated)


def _feature(store: Store, key: str, references: list[Reference], used: bool) -> FeatureEntry:
    shards, saved = store.shards(key), saved_feature(store, key)
    clips, origins = len(shards.index), {}
    for shard in shards.readable:
        with suppress(FileNotFoundError, DamagedError):
            if origin := shard.provenance():
                origins[json.dumps(origin, sort_keys=True)] = origin
    paths = [found.path for found in (*shards.readable, *shards.unreadable)]
    return FeatureEntry(
        key=key,
        names=[f"{ref.dataset}/{name}" for ref, name in names_of(key, references)],
        referred=used,
        clips=clips,
        shards=len(paths),
        unreadable=len(shards.unreadable),
        bytes=size(paths),
        recipe=saved.recipe if saved else None,
        provenance=list(origins.values()),
    )
