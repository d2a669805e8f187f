"""What refers to stored values: datasets, pins, and the clips that datasets once had."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ...data_manifests import Clip, InputError
from ..files import read_json, visible, write_json
from ..graph.feature import Feature
from ..graph.keys import Digests, Part, clip_key
from ..store.datasets import clip_table, open_store, table_clips
from ..store.folder import Store
from ..store.layout import spec_path


class ClipTable:
    """A table of clips that caches their keys. Pins with equal tables share one."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.saved = saved
        self.clips = table_clips(saved)
        self.failed: dict[str, str] = saved["failed"]
        self._keys: dict[tuple[Part, ...], list[str]] = {}

    def keys(self, reads: Iterable[Part]) -> list[str]:
        reads = tuple(sorted(reads))
        if reads not in self._keys:
            self._keys[reads] = [clip_key(reads, *pair) for pair in self.clips]
        return self._keys[reads]

    @cached_property
    def files(self) -> set[str]:
        return {path for clip, _ in self.clips for path in files_of(clip)}


def files_of(clip: Clip) -> list[str]:
    return [path for path in (clip.path, clip.audio_path, clip.frame_labels) if path]


@dataclass(eq=False)
class Holder:
    """A file that lists clips."""

    kind: Literal["dataset", "pin", "former"]
    path: Path
    dataset: str
    table: ClipTable
    features: dict[str, Feature] = field(default_factory=dict)
    run: str | None = None
    """The run folder that made a pin."""

    def uses(self) -> Iterator[tuple[str, Iterable[Part]]]:
        """The key of each feature that this refers to, and what that feature reads."""
        for feature in self.features.values():
            yield feature.key, feature.reads
            yield from feature.kept.items()

    def save(self, clips: list[tuple[Clip, Digests]], failed: Mapping[str, str]) -> None:
        table = clip_table(clips, failed, self.table.saved["source"])
        write_json(
            self.path, {**read_json(self.path), "table": table} if self.kind == "pin" else table
        )


def holders(store: Store, faults: dict[Path, str] | None = None) -> list[Holder]:
    """All datasets and pins. An unreadable one raises, or is recorded in `faults` if given."""
    tables: list[ClipTable] = []

    def shared(saved: Mapping[str, Any]) -> ClipTable:
        if (table := next((t for t in tables if t.saved == saved), None)) is None:
            tables.append(table := ClipTable(saved))
        return table

    def dataset(path: Path) -> Holder:
        opened = open_store(store.root, path.parent.name)
        table = shared(opened.snapshot()["table"])
        return Holder("dataset", path, opened.name, table, opened.features)

    def pin(path: Path) -> Holder:
        saved = read_json(path)
        features = {name: Feature.from_json(entry) for name, entry in saved["features"].items()}
        table = shared(saved["table"])
        return Holder("pin", path, saved["dataset"], table, features, saved["holder"])

    def former(path: Path) -> Holder:
        return Holder("former", path, path.parents[1].name, ClipTable(read_json(path)))

    folders = visible(store.layout.datasets, "")
    files = [(dataset, store.layout.clip_table(n)) for n in store.dataset_names()]
    files += [(pin, path) for path in visible(store.layout.pins, ".json")]
    files += [
        (former, path) for f in folders for path in visible(store.layout.former(f.name), ".json")
    ]
    found = []
    for read, path in files:
        try:
            with suppress(FileNotFoundError):  # a run that is trained again replaces its pin
                found.append(read(path))
        except (InputError, ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{path} is damaged ({error}), so what it refers to is unknown. Delete it."
            message = str(error) if isinstance(error, InputError) else message
            if faults is None:
                raise InputError(message) from error
            faults[path] = message
    return found


def referred(holding: Iterable[Holder]) -> dict[str, set[str]]:
    """The clip keys that these refer to, by feature key."""
    uses = {(key, tuple(reads), held.table) for held in holding for key, reads in held.uses()}
    keys: dict[str, set[str]] = defaultdict(set)
    for key, reads, table in uses:
        keys[key].update(table.keys(reads))
    return dict(keys)


def names_of(key: str, holding: Iterable[Holder]) -> list[tuple[Holder, str]]:
    """Each dataset that names this feature, with the name."""
    datasets = (held for held in holding if held.kind == "dataset")
    return [(d, name) for d in datasets for name, f in d.features.items() if f.key == key]


def ids_of(holder: Holder, name: str, keys: Container[str]) -> list[str]:
    """The holder's clips that have one of these keys in a feature."""
    pairs = zip(holder.table.clips, holder.table.keys(holder.features[name].reads), strict=True)
    return [clip.id for (clip, _), key in pairs if key in keys]


def saved_feature(store: Store, key: str) -> Feature | None:
    """What a feature's folder says of it, if that can be read."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        feature = Feature.from_json(read_json(spec_path(store.shards(key).folder)))
        clip_key(feature.reads, Clip("", ""), Digests("", ""))  # refuses unknown parts
        return feature if feature.key == key else None
    return None


def run_records(store: Store) -> dict[Path, dict[str, Any]]:
    """Oldest first. One that cannot be read is empty."""
    records: dict[Path, dict[str, Any]] = {}
    for path in visible(store.layout.runs, ".json"):
        with suppress(FileNotFoundError):
            try:
                records[path] = dict(read_json(path))
            except (ValueError, TypeError):
                records[path] = {}
    return records


def unfinished_ids(record: Mapping[str, Any]) -> set[str]:
    """The clips that a run's record names."""
    return {failure["id"] for failure in record.get("failed", ())} | {*record.get("waiting", ())}
