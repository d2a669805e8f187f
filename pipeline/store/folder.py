"""Opening and creating a store's folder (docs/store.md)."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from ...data_manifests import UNFINISHED, InputError, damage_refused, expanded
from ...data_manifests.errors import without_password
from ...data_manifests.sources import URL
from ..files import read_json, visible, write_json
from .feature_shards import FeatureShards
from .layout import StoreLayout

FORMAT = 2


@contextmanager
def writing(root: str | Path) -> Iterator[None]:
    """Turn a failure to write to this store into a message for the user."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the store {root}: {error.strerror}. Nothing in it is damaged; fix "
            "the cause and run again."
        ) from error


class Store:
    """A folder that holds features, datasets and the records of runs."""

    def __init__(self, root: str | Path) -> None:
        """The store need not exist yet. A folder that holds other files is refused."""
        if URL.match(str(root)):
            raise InputError(
                f"'{without_password(root)}' is a URL, and a store is a folder. Fetch it with "
                "`emofeat store copy`."
            )
        self.root = expanded(root).absolute()
        self.layout = StoreLayout(self.root)
        self._shards: dict[str, FeatureShards] = {}
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. A store is a folder.")
        # Listed before the marker is sought, because another run may be creating this store.
        occupied = any(
            path.suffix != UNFINISHED and path.name not in (".DS_Store", "lost+found")
            for path in self.root.glob("*")
        )
        if self.exists():
            self.format()
        elif occupied:
            raise InputError(
                f"{self.root} is not an emofeat store: it holds other files and no format.json. "
                "Name a store, or a new or empty folder."
            )

    def exists(self) -> bool:
        return self.layout.format.exists()

    def format(self) -> int:
        fault = f"{self.root} is not an emofeat store"
        with damage_refused(fault, "See its format.json.", (ValueError, KeyError, TypeError)):
            version = int(read_json(self.layout.format)["emofeat_store"])
        if version > FORMAT:
            raise InputError(
                f"{self.root} has store format {version}, and this emofeat reads up to {FORMAT}. "
                "Upgrade emofeat."
            )
        return version

    def create(self) -> Self:
        if not self.exists():
            self.write_format()
        return self

    def write_format(self) -> None:
        write_json(self.layout.format, {"emofeat_store": FORMAT})

    def check_writable(self) -> None:
        with tempfile.NamedTemporaryFile(dir=self.root, prefix=".", suffix=UNFINISHED) as file:
            file.write(b"\n")

    def require(self) -> Self:
        if not self.exists():
            raise InputError(f"There is no store at {self.root}. `emofeat extract` makes one.")
        return self

    def shards(self, key: str) -> FeatureShards:
        if key not in self._shards:
            self._shards[key] = FeatureShards(self.layout.features / key)
        return self._shards[key]

    def refresh(self) -> None:
        """Forget the shards that were seen, so that those written since are found."""
        self._shards.clear()

    def feature_keys(self) -> list[str]:
        """Every feature that has values here, or once had, whether or not a dataset names it."""
        folders = (*visible(self.layout.features, ""), *visible(self.layout.receipts, ""))
        return sorted({folder.name for folder in folders if folder.is_dir()})

    def dataset_names(self) -> list[str]:
        def exists(name: str) -> bool:
            migrated = self.layout.versions(name).glob("[!.]*/version.json")
            return self.layout.format1_files(name)[0].exists() or any(migrated)

        return [folder.name for folder in visible(self.layout.datasets, "") if exists(folder.name)]
