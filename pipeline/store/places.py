"""The two ends of a copy: a store in a folder, or one in object storage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ...data_manifests import InputError, atomic_write, staging_folder
from ...data_manifests.sources import URL
from ..files import cache_folder, remove
from .feature_shards import FeatureShards
from .folder import FORMAT, Store
from .layout import receipts_folder
from .shards import Shard
from .versions import History


class Place(Store):
    """A store in a folder, whose files are already where they belong."""

    def fetch(self, paths: Sequence[Path]) -> None:
        """Make these files readable at these paths."""

    def send(self, paths: Sequence[Path]) -> None:
        """Keep these files, which have been written at these paths, in this order."""

    def forget(self, path: Path) -> None:
        """This file is not needed at its path any more."""

    def send_version(self, history: History) -> bool:
        """False if somebody else has published that version first. It is then the newest here."""
        return True


class _ShardsByReceipt(FeatureShards):
    def __init__(self, folder: Path, bucket: "Bucket") -> None:
        super().__init__(folder)
        self.bucket = bucket

    @cached_property
    def index(self) -> dict[str, tuple[Shard, int]]:
        present = self.bucket.listed(self.folder)
        receipts = self.bucket.listed(receipts_folder(self.folder))
        self.bucket.fetch([path for path in receipts if not path.exists()])
        found = (Shard.from_receipt(path) for path in present if path.suffix == ".h5")
        self.readable = [pair[0] for pair in found if pair]
        return {c: (shard, n) for shard in self.readable[::-1] for n, c in enumerate(shard.clips)}


class Bucket(Place):
    """The same files under a URL. Those that are needed pass through a folder on this machine."""

    def __init__(self, url: str, folder: Path) -> None:
        super().__init__(folder)
        self.url = url
        with self._reaching():
            from fsspec import url_to_fs

            self.files, self.prefix = url_to_fs(url, use_listings_cache=False)
            if self.files.exists(self._remote(self.layout.format)):
                self.fetch([self.layout.format])
            elif self.files.exists(self.prefix) and self.files.ls(self.prefix):
                raise InputError(f"{url} holds other files, and is not an emofeat store.")
        if self.exists() and self.format() < FORMAT:
            raise InputError(f"{url} has store format 1. Copy it to a folder with another tool.")
        self._fetch_newest_versions()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ImportError as error:
            raise InputError(
                f"{self.url}: {error}. For S3, install emofeat's extra `s3`."
            ) from error
        except Exception as error:  # each kind of storage raises its own
            raise InputError(
                f"{self.url} cannot be used: {type(error).__name__}: {error}"
            ) from error

    def _remote(self, path: Path) -> str:
        return f"{self.prefix.rstrip('/')}/{path.relative_to(self.root)}"

    def listed(self, folder: Path) -> list[Path]:
        """Every file below a folder."""
        with self._reaching():
            names: Any = self.files.find(top := self._remote(folder))
        below = (Path(name).relative_to(top) for name in sorted(names))
        return [folder / path for path in below if ".." not in path.parts]

    def _fetch_newest_versions(self) -> None:
        remove(self.layout.datasets)
        versions = (
            path for path in self.listed(self.layout.datasets) if path.name == "version.json"
        )
        for name, path in {path.parents[2].name: path for path in versions}.items():
            self.fetch([path])
            version = (history := History(self, name)).version(int(path.parent.name))
            self.fetch([history.table_path(part) for part in (*version.tables, *version.former)])

    def require(self) -> "Store":
        if not self.exists():
            raise InputError(f"There is no store at {self.url}.")
        return self

    def create(self) -> "Store":
        if not self.exists():
            self.write_format()
            self.send([self.layout.format])
        return self

    def shards(self, key: str) -> FeatureShards:
        return self._shards.setdefault(key, _ShardsByReceipt(self.layout.features / key, self))

    def fetch(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if not path.resolve().is_relative_to(self.root.resolve()):
                raise InputError(f"{self.url} is damaged: it names a file outside itself.")
            with atomic_write(path) as temporary, self._reaching():
                self.files.get_file(self._remote(path), str(temporary))

    def send(self, paths: Sequence[Path]) -> None:
        with self._reaching():
            for path in paths:
                self.files.put_file(str(path), remote := self._remote(path))
                if self.files.size(remote) != path.stat().st_size:
                    raise OSError(f"{path.name} arrived with another size")

    def forget(self, path: Path) -> None:
        remove(path)

    def send_version(self, history: History) -> bool:
        path, tables = history.path(history.numbers()[-1]), self.layout.tables(history.name)
        self.send(sorted(set(tables.glob("*.json")) - set(self.listed(tables))))
        with self._reaching():
            try:
                self.files.pipe_file(self._remote(path), path.read_bytes(), mode="create")
            except FileExistsError:
                self._fetch_newest_versions()
                self.refresh()
                return False
        return True


@contextmanager
def open_place(address: str | Path) -> Iterator[Place]:
    if not URL.match(str(address)) or str(address).startswith("file://"):
        yield Place(str(address).removeprefix("file://"))
        return
    with staging_folder(cache_folder()) as folder:
        yield Bucket(str(address), folder / "store")
