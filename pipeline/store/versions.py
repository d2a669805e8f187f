"""A dataset is a series of immutable versions, which share the parts of their tables."""

import errno
import hashlib
import json
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from ...data_manifests import UNFINISHED, InputError, atomic_write, paused_gc, unique_name
from ..files import read_json, remove, sync_folder, visible, write_json
from ..graph.feature import Feature, features_from_json
from ..graph.identity import digest_of
from .clip_tables import Columns, Member, in_parts, to_members
from .folder import FORMAT, Store


@dataclass(frozen=True)
class Contents:
    """What one version of a dataset holds."""

    members: list[Member] = field(default_factory=list)
    features: dict[str, Feature] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    former: list[Member] = field(default_factory=list)
    """Clips that left the dataset or failed. Their ids stay reserved, and `drop` finds them."""
    source: str = ""


@dataclass(frozen=True)
class Version:
    number: int
    """Numbers start at 1. A dataset in format 1 is read as version 0."""
    time: str
    command: str
    changes: dict[str, int]
    """How many clips were added, removed and so on."""
    source: str
    features: dict[str, Feature]
    failed: dict[str, str]
    tables: list[str]
    """The checksum of each part of the table of clips. `former` names its parts in the same way."""
    former: list[str]


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class History:
    """The versions of one dataset. Reading a file that `gc` or `drop` removed raises OSError."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name, self.layout = store, name, store.layout

    def numbers(self) -> list[int]:
        # Checked first, because a migration writes version 1 before it removes that table.
        in_format1 = self.layout.format1_files(self.name)[0].exists()
        names = (folder.name for folder in visible(self.layout.versions(self.name), ""))
        numbers = [int(name) for name in names if name.isdecimal()]
        while numbers and not self.path(numbers[-1]).exists():  # left by a killed `drop`
            numbers.pop()
        return numbers or ([0] if in_format1 else [])

    def path(self, number: int) -> Path:
        if number == 0:
            return self.layout.format1_files(self.name)[0]
        return self.layout.version(self.name, number)

    def version(self, number: int) -> Version:
        with self._parsing(self.path(number)):
            if not number:
                return self._format1_version()
            saved = read_json(self.path(number))
            if saved.pop("checksum") != digest_of(saved):
                raise ValueError("its checksum does not match")
            return Version(**saved | {"features": features_from_json(saved["features"])})

    def versions(self, without: Container[Path] = ()) -> Iterator[Version]:
        """Yield the versions, oldest first, except those whose paths are in `without`."""
        for number in self.numbers():
            if self.path(number) not in without:
                with suppress(FileNotFoundError):  # a killed `gc` leaves an empty folder
                    yield self.version(number)

    def newest[Loaded](self, read: Callable[[Version], Loaded]) -> Loaded | None:
        """Apply `read` to the newest version, and again if that is replaced meanwhile."""
        for tries_left in range(4, -1, -1):
            try:
                return read(self.version(numbers[-1])) if (numbers := self.numbers()) else None
            except FileNotFoundError as error:
                if not tries_left:
                    raise self._damaged(error.filename, "it is missing") from error
        return None

    def table_path(self, reference: str) -> Path:
        if reference.endswith(".json"):  # format 1 names its tables by their paths
            return self.layout.datasets / self.name / reference
        return self.layout.tables(self.name) / f"{reference}.json"

    def table(self, reference: str) -> Columns:
        with self._parsing(path := self.table_path(reference)):
            table = json.loads(data := path.read_bytes())
            if reference.endswith(".json"):
                return table | {"origins": [table["source"]] * len(table["clips"]["id"])}
            if _checksum(data) != reference:
                raise ValueError("its checksum does not match")
            return table

    @paused_gc()
    def contents(self, version: Version) -> Contents:
        members, former = (
            [member for part in parts for member in to_members(self.table(part))]
            for parts in (version.tables, version.former)
        )
        return Contents(members, version.features, version.failed, former, version.source)

    def write_tables(self, members: Sequence[Member]) -> list[str]:
        references = []
        for part in in_parts(members):
            references.append(_checksum(data := json.dumps(part).encode()))
            path = self.table_path(references[-1])
            if not path.exists() or path.read_bytes() != data:
                with atomic_write(path) as temporary:
                    temporary.write_bytes(data)
        return references

    def write(self, version: Version, path: Path) -> None:
        features = {name: feature.to_json(name) for name, feature in version.features.items()}
        saved = asdict(version) | {"features": features}
        write_json(path, saved | {"checksum": digest_of(saved)})

    def append(
        self, number: int, contents: Contents, command: str, changes: dict[str, int]
    ) -> bool:
        """Create this version, unless another run already has. The caller holds a lease."""
        tables, former = self.write_tables(contents.members), self.write_tables(contents.former)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        described = contents.source, contents.features, contents.failed, tables, former
        path = self.path(number)
        staging = path.parents[1] / f".{unique_name()}{UNFINISHED}"
        try:
            self.write(Version(number, now, command, changes, *described), staging / path.name)
            if tables or former:
                sync_folder(self.layout.tables(self.name))
            sync_folder(staging)
            staging.rename(path.parent)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False
            raise
        finally:
            remove(staging)
        sync_folder(staging.parent)
        return True

    def _format1_version(self) -> Version:
        table, names, former = self.layout.format1_files(self.name)
        features = {
            path.stem: Feature.from_json(read_json(path), path.stem)
            for path in visible(names, ".json")
        }
        earlier = [str(path.relative_to(table.parent)) for path in visible(former, ".json")]
        saved = read_json(table)  # last, because a migration removes it first
        time = datetime.fromtimestamp(table.stat().st_mtime, UTC).isoformat(timespec="seconds")
        return Version(
            0, time, "", {}, saved["source"], features, saved["failed"], [table.name], earlier
        )

    @contextmanager
    def _parsing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._damaged(path, error) from error

    def _damaged(self, path: Path, cause: object) -> InputError:
        return InputError(
            f"{path}, a record of dataset '{self.name}', is damaged ({cause}). If the newest "
            "version needs it, bring back an earlier one with `emofeat store restore`. Then "
            "delete it."
        )


def migrate(store: Store) -> None:
    """Upgrade format 1 to 2. This may be killed, and may run beside readers or another upgrade."""
    if store.format() < FORMAT:
        store.write_format()  # first, so that an older emofeat stops writing here
    for name in store.dataset_names():
        history = History(store, name)
        if history.numbers() == [0]:
            with suppress(FileNotFoundError):  # another run migrated it meanwhile
                contents = history.contents(history.version(0))
                changes = {"added": len(contents.members)}
                history.append(1, contents, "migration from format 1", changes)
        if history.numbers() != [0]:
            for path in store.layout.format1_files(name):
                remove(path)
