"""What refers to stored values: the versions of datasets, and pins."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

from ...data_manifests import InputError
from ..files import read_json, visible
from ..graph.feature import Feature, every_version, features_from_json
from ..graph.keys import Part
from ..store.clip_tables import to_members
from ..store.datasets import open_version
from ..store.folder import Store
from ..store.layout import spec_path
from ..store.versions import History
from .records import read_pin


class ClipTable:
    """A table of clips that caches their keys. Pins with equal tables share one."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.saved = dict(saved)
        self.members = to_members(self.saved)
        self.failed: dict[str, str] = saved.get("failed", {})
        self.source: str = saved.get("source", "")
        self._keys: dict[tuple[Part, ...], list[str]] = {}

    def keys(self, reads: Iterable[Part]) -> list[str]:
        reads = tuple(sorted(reads))
        if reads not in self._keys:
            self._keys[reads] = [member.key(reads) for member in self.members]
        return self._keys[reads]

    @cached_property
    def files(self) -> set[str]:
        return {path for member in self.members for path in member.clip.files}


@dataclass(eq=False)
class Reference:
    """A version or pin that protects values from garbage collection."""

    kind: Literal["dataset", "history", "pin"]
    """A dataset's newest version, a part of its earlier versions or former clips, or a pin."""
    path: Path
    dataset: str
    table: ClipTable
    features: dict[str, Feature] = field(default_factory=dict)
    run: str | None = None
    """The run folder that made a pin."""

    def keys(self, name: str) -> list[str]:
        """Each clip's key in the feature of this name."""
        return self.table.keys(self.features[name].reads)

    def uses(self) -> Iterator[tuple[str, Iterable[Part]]]:
        """The key of each feature that this protects, with the parts of a clip that it reads."""
        for feature in every_version(self.features.values()).values():
            yield feature.key, feature.reads
            yield from feature.kept.items()


def find_references(
    store: Store, faults: dict[Path, str] | None = None, expired: Container[Path] = ()
) -> list[Reference]:
    """The references of all pins, and of all versions that have not `expired`.

    An unreadable record raises, or is added to `faults` if that is given.
    """
    found: list[Reference] = []

    @contextmanager
    def reading(path: Path) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            if not path.exists():  # removed by another command, as when a run is trained again
                return
            message = f"{path} is damaged ({error}), so what it refers to is unknown. Delete it."
            message = str(error) if isinstance(error, InputError) else message
            if faults is None:
                raise InputError(message) from error
            faults[path] = message

    for name in store.dataset_names():
        found += _of_dataset(History(store, name), reading, expired)
    tables: list[ClipTable] = []
    for path in visible(store.layout.pins, ".json"):
        with reading(path):
            saved = read_pin(path)
            features = features_from_json(saved["features"])
            if (table := next((t for t in tables if t.saved == saved["table"]), None)) is None:
                tables.append(table := ClipTable(saved["table"]))
            found.append(Reference("pin", path, saved["dataset"], table, features, saved["holder"]))
    return found


def _of_dataset(
    history: History,
    reading: Callable[[Path], AbstractContextManager[None]],
    expired: Container[Path],
) -> list[Reference]:
    """The newest version comes first. Versions share parts of tables, and each is read once."""
    found, numbers, parts = [], history.numbers(), {}
    current: set[tuple[str, str]] = set()
    for number in reversed(numbers):
        if (path := history.path(number)) in expired:
            break
        with reading(path):
            version = history.version(number)
            features = every_version(version.features.values())
            if number == numbers[-1]:
                table = ClipTable(open_version(history, version).snapshot()["table"])
                found.append(Reference("dataset", path, history.name, table, version.features))
                current = set(product(version.tables, features))
            earlier = [p for p in version.tables if not set(product([p], features)) <= current]
            for part in (*earlier, *version.former):
                if part not in parts:
                    file, table = history.table_path(part), ClipTable(history.table(part))
                    parts[part] = Reference("history", file, history.name, table)
            for part in earlier:  # a version does not protect the values of its former clips
                parts[part].features |= features
    return [*found, *parts.values()]


def unreferenced_tables(history: History, expired: Container[Path] = ()) -> list[Path]:
    """The parts of tables that only `expired` versions need, or that a killed command left."""
    parts = (part for v in history.versions(without=expired) for part in (*v.tables, *v.former))
    named = set(map(history.table_path, parts))
    return [p for p in visible(history.layout.tables(history.name), ".json") if p not in named]


def referred(references: Iterable[Reference]) -> dict[str, set[str]]:
    """The clip keys that these references protect, by feature key."""
    uses = {(key, tuple(reads), ref.table) for ref in references for key, reads in ref.uses()}
    keys: dict[str, set[str]] = defaultdict(set)
    for key, reads, table in uses:
        keys[key].update(table.keys(reads))
    return dict(keys)


def names_of(key: str, references: Iterable[Reference]) -> list[tuple[Reference, str]]:
    """Each dataset that names this feature, with the name."""
    datasets = (ref for ref in references if ref.kind == "dataset")
    return [(d, n) for d in datasets for n, f in d.features.items() if key in every_version([f])]


def saved_feature(store: Store, key: str) -> Feature | None:
    """The feature as its `spec.json` describes it, or None if that file cannot be read."""
    with suppress(FileNotFoundError, ValueError):
        feature = Feature.from_json(read_json(spec_path(store.shards(key).folder)))
        return feature if feature.key == key else None
    return None
