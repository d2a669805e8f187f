"""The store's folder: its format, and the shards of each feature (docs/store.md)."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import count, repeat
from pathlib import Path
from typing import Any

from ...data_manifests import InputError
from ...data_manifests.drafts import uncollected
from ..files import UNFINISHED, read_json, visible, write_json
from ..graph.keys import Part
from ..graph.rows import Rows
from .shards import DamagedError, Result, Shard, receipt_path, write_shard

FORMAT = 1


@contextmanager
def writing(root: str | Path) -> Iterator[None]:
    """Explain a failure to write to this store."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the store {root}: {error.strerror}. What it holds is whole; mend "
            "the cause and run again."
        ) from error


@dataclass(frozen=True)
class Feature:
    """All that a reader needs to know about a stored feature, without the code that made it."""

    key: str
    """`<kind>-<digest>`, which is also the name of its folder."""
    reads: tuple[Part, ...]
    modality: str | None
    """`video`, `audio` or `text`; None for labels, and for imports that did not say."""
    columns: tuple[str, ...] | None
    recipe: dict[str, Any]
    """The recipe entry that builds this feature, every default filled in."""
    identity: dict[str, Any]
    """What the key is the digest of."""
    kept: dict[str, list[Part]] = field(default_factory=dict)
    """What each upstream feature that is stored along with it reads, by key: face tracks, say."""

    @property
    def kind(self) -> str:
        return self.recipe["kind"]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Feature":
        columns = fields["columns"] and tuple(fields["columns"])
        restored: dict[str, Any] = {**fields, "reads": tuple(fields["reads"]), "columns": columns}
        return cls(**restored)


class FeatureShards:
    """The values of one feature, by clip key, as they stood when first asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.readable: list[Shard] = []
        self.unreadable: list[DamagedError] = []
        """These two are filled when the index is."""

    def paths(self) -> list[Path]:
        # One listing can miss both a compacted shard and the one that replaces it.
        before, now = None, visible(self.folder, ".h5")
        while now != before:
            before, now = now, visible(self.folder, ".h5")
        return now

    @cached_property
    def index(self) -> dict[str, tuple[Shard, int]]:
        """Where each clip is. Of duplicates, every reader takes the one whose name sorts first."""
        while True:
            readable, unreadable = [], []
            for path in self.paths():
                try:
                    readable.append(Shard(path))
                except DamagedError as error:
                    unreadable.append(error)
                except FileNotFoundError as error:
                    if path.is_symlink():
                        raise InputError(f"The shard {path} is a broken link.") from error
                    break  # compacted while we were listing
            else:
                break
        found: dict[str, tuple[Shard, int]] = {}
        with uncollected():
            for shard in reversed(readable):
                found.update(zip(shard.clips, zip(repeat(shard), count()), strict=False))
        self.readable, self.unreadable = readable, unreadable
        return found

    def missing(self) -> list[tuple[Shard, str]]:
        """The receipts of shards that are no longer there. Those removed on purpose have none."""
        receipts = visible(receipt_path(self.folder / "any").parent, ".json")
        paths = (self.folder / f"{receipt.stem}.h5" for receipt in receipts)
        return [found for p in paths if not p.exists() and (found := Shard.from_receipt(p))]

    @cached_property
    def _gone(self) -> dict[str, Path]:
        return {clip: shard.path for shard, _ in self.missing() for clip in shard.clips}

    def check_absent(self, clip: str) -> None:
        """Raise if a clip that the index lacks is, or may be, among the damage."""
        for error in self.unreadable:
            written = Shard.from_receipt(error.path)
            if written is None or clip in written[0].clips:
                raise error
        if clip in self._gone:
            raise DamagedError(self._gone[clip], "it was stored and is gone")

    def __contains__(self, clip: str) -> bool:
        return clip in self.index

    def reasons(self) -> dict[str, str]:
        """Why each empty result is empty, by clip key."""
        index = self.index
        lengths = ((shard, shard.index["length"]) for shard in self.readable)
        empty = (shard.clips[at] for shard, length in lengths for at in (length == 0).nonzero()[0])
        return {clip: why for clip in empty if (why := Shard.reason(*index[clip]))}

    def read(self, clip: str) -> Rows:
        while True:
            shard, place = self.index[clip]
            try:
                return shard.read(place)
            except FileNotFoundError:  # compacted since we listed; the rows are in another shard
                vars(self).pop("index", None)
                vars(self).pop("_gone", None)

    def write(
        self,
        feature: Feature,
        results: Mapping[str, Result],
        provenance: Mapping[str, Any] | None = None,
    ) -> Path:
        if not (self.folder / "spec.json").exists():
            write_json(self.folder / "spec.json", asdict(feature), indent=2)
        return write_shard(self.folder, results, provenance)


class Store:
    """A folder that holds features, datasets and the records of runs."""

    def __init__(self, root: str | Path) -> None:
        """Name a store, which need not exist yet. Anything else in that place is refused."""
        self.root = Path(root).expanduser().absolute()
        self._shards: dict[str, FeatureShards] = {}
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. A store is a folder.")
        # Listed before the marker is sought, because another run may be creating this store.
        occupied = any(
            path.suffix != UNFINISHED and path.name not in (".DS_Store", "lost+found")
            for path in self.root.glob("*")
        )
        if self.exists():
            self._check_format()
        elif occupied:
            raise InputError(
                f"{self.root} is not an emofeat store: it holds other files and no format.json. "
                "Name a store, or a new or empty folder."
            )

    def exists(self) -> bool:
        return (self.root / "format.json").exists()

    def _check_format(self) -> None:
        try:
            version = int(read_json(self.root / "format.json")["emofeat_store"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.root} is not an emofeat store: see its format.json."
            ) from error
        if version > FORMAT:
            raise InputError(
                f"{self.root} has store format {version}, and this emofeat reads up to {FORMAT}. "
                "Upgrade emofeat."
            )

    def create(self) -> "Store":
        if not self.exists():
            write_json(self.root / "format.json", {"emofeat_store": FORMAT})
        return self

    def check_writable(self) -> None:
        with tempfile.NamedTemporaryFile(dir=self.root, prefix=".", suffix=UNFINISHED) as file:
            file.write(b"\n")

    def require(self) -> "Store":
        if not self.exists():
            raise InputError(f"There is no store at {self.root}. `emofeat extract` makes one.")
        return self

    def shards(self, key: str) -> FeatureShards:
        if key not in self._shards:
            self._shards[key] = FeatureShards(self.root / "features" / key)
        return self._shards[key]

    def feature_keys(self) -> list[str]:
        """Every feature that has values here, or once had, whether or not a dataset names it."""
        folders = (*visible(self.root / "features", ""), *visible(self.root / "receipts", ""))
        return sorted({folder.name for folder in folders if folder.is_dir()})

    def dataset_names(self) -> list[str]:
        return sorted(path.parent.name for path in self.root.glob("datasets/*/clips.json"))
