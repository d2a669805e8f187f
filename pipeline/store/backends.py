"""Storage back ends for `store copy` and `store drop`: a folder, or a bucket in object storage."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ...data_manifests import InputError, atomic_write, staging_folder
from ...data_manifests.errors import without_password
from ...data_manifests.sources import URL
from ..files import cache_folder, read_json, remove
from ..graph.rows import Rows
from .feature_shards import FeatureShards
from .folder import FORMAT, Store
from .layout import receipt_path, receipts_folder, spec_path
from .shards import DamagedError, Shard, file_checksum
from .versions import History

OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")
CONFLICT_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # seconds


class Backend(Store):
    """A store in a folder. Its files are already in place, so there is nothing to transfer."""

    def fetch(self, paths: Iterable[Path]) -> None:
        """Make these files readable at these paths."""

    def fetch_records(self) -> None:
        """Make every file readable, except the shards."""

    def fetch_values(self, key: str, is_wanted: Callable[[str], bool]) -> None:
        """Make the shards of a feature readable that may hold a wanted clip key."""

    def send(self, paths: Iterable[Path]) -> None:
        """Store the files that were written at these paths, in this order."""

    def evict(self, path: Path) -> None:
        """Delete the local copy of a file that is stored elsewhere."""

    def commit(self) -> bool:
        """Store all other changes. False means that another writer came first: start again."""
        return True


class _BucketShards(FeatureShards):
    """Indexes a feature by its receipts, so that a shard is downloaded only when it is read."""

    def __init__(self, folder: Path, bucket: Bucket) -> None:
        super().__init__(folder)
        self.bucket = bucket

    def paths(self) -> list[Path]:
        return [path for path in self.bucket.below(self.folder) if path.suffix == ".h5"]

    def if_complete(self, path: Path) -> Shard | None:
        """The shard as its receipt describes it, unless it has none or the object is truncated."""
        if not (found := Shard.from_receipt(path)) and receipt_path(path).exists():
            self.bucket.fetch([path])  # the receipt is damaged, and the shard can replace it
            with suppress(DamagedError):
                Shard(path).write_receipt(file_checksum(path))
            found = Shard.from_receipt(path)
        if not found:
            return None
        # Receipts of earlier releases have no size, but they say where the last array ends.
        end = max(at + dtype.itemsize * math.prod(shape) for at, dtype, shape in found.layout())
        size = read_json(receipt_path(path)).get("bytes", end)
        return found if self.bucket.sizes[path] >= size else None

    @cached_property
    def index(self) -> dict[str, tuple[Shard, int]]:
        self.bucket.fetch(self.bucket.below(receipts_folder(self.folder)))
        self.readable = list(filter(None, map(self.if_complete, self.paths())))
        return {c: (shard, n) for shard in self.readable[::-1] for n, c in enumerate(shard.clips)}

    def check_absent(self, clip: str) -> None:
        if clip in self._gone:
            raise InputError(
                f"{self._gone[clip]} is damaged: it is truncated or missing. To repair it, copy "
                "to this bucket again from a store that has the values."
            )

    def read(self, clip: str) -> Rows:
        self.bucket.fetch([self.index[clip][0].path])
        return super().read(clip)


class Bucket(Backend):
    """A store in object storage. Commands work on a local copy of the files that they need."""

    def __init__(self, url: str, folder: Path) -> None:
        super().__init__(folder)
        self.url = url
        self.sizes: dict[Path, int] = {}
        """Of every object in the bucket, by the path of its local copy."""
        self._synced: dict[Path, str] = {}
        """The checksum that each local file had when it was last downloaded or uploaded."""
        with self._reaching():
            from fsspec import url_to_fs

            self.files, self.prefix = url_to_fs(url, use_listings_cache=False)
        self._load()

    def _load(self) -> None:
        """List the bucket, and download its erasures and each dataset's newest version."""
        remove(self.root)
        self.refresh()
        with self._reaching():
            found: Any = self.files.find(self.prefix, detail=True)
        # A name that ends in a slash is a folder marker, which S3 consoles make.
        names = (n for n in sorted(found) if found[n]["type"] == "file" and not n.endswith("/"))
        sizes = {Path(name).relative_to(self.prefix): found[name]["size"] for name in names}
        self.sizes = {self.root / p: size for p, size in sizes.items() if ".." not in p.parts}
        self._synced = {}
        if self.layout.format in self.sizes:
            self.fetch([self.layout.format, *self.below(self.layout.erased)])
            if self.format() < FORMAT:
                raise InputError(
                    f"{self.url} has store format 1. Copy it to a folder with another tool."
                )
        elif self.sizes:
            raise InputError(f"{self.url} holds other files, and is not an emofeat store.")
        versions = (p for p in self.below(self.layout.datasets) if p.name == "version.json")
        for name, path in {path.parents[2].name: path for path in versions}.items():
            self.fetch([path])
            version = (history := History(self, name)).version(int(path.parent.name))
            self.fetch(map(history.table_path, (*version.tables, *version.former)))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise InputError(
                f"{self.url}: {error}. For S3, install emofeat's extra `s3`."
            ) from error
        except Exception as error:  # each kind of storage raises its own
            cause = without_password(f"{type(error).__name__}: {error}")
            raise InputError(f"{self.url} cannot be used: {cause}") from error

    def _remote(self, path: Path) -> str:
        return f"{self.prefix.rstrip('/')}/{path.relative_to(self.root)}"

    def below(self, folder: Path) -> list[Path]:
        """The objects under a folder."""
        start = f"{folder}/"
        return [path for path in self.sizes if str(path).startswith(start)]

    def require(self) -> Self:
        if not self.exists():
            raise InputError(f"There is no store at {self.url}.")
        return self

    def create(self) -> Self:
        """Also check that the server refuses to create an object that exists."""
        if not self.exists():
            self.write_format()
            self._create_object(self.layout.format)
        if self._create_object(self.layout.format):
            raise self._no_conditional_writes()
        self._synced[self.layout.format] = file_checksum(self.layout.format)
        return self

    def _no_conditional_writes(self) -> InputError:
        return InputError(
            f"The server of {self.url} does not support conditional writes (If-None-Match), so "
            "two writers could overwrite each other's clips. Upgrade it, or use a folder."
        )

    def _create_object(self, path: Path) -> bool:
        """Upload a file only if the bucket does not have it. False if the bucket does."""
        for pause in CONFLICT_PAUSES:
            with self._reaching():
                try:
                    self.files.pipe_file(self._remote(path), path.read_bytes(), mode="create")
                    return True
                except FileExistsError:
                    return False
                except OSError as error:  # s3fs recognises only Amazon's own form of the 412
                    response = getattr(error.__cause__, "response", {})
                    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
                    if status not in (409, 412, 501):
                        raise
                if status != 501 and self.files.exists(self._remote(path)):
                    return False
            if status == 501:
                raise self._no_conditional_writes()
            time.sleep(pause)  # the other writer has not finished, and may yet fail
        raise InputError(f"{self.url} keeps reporting a conflict with another writer. Try again.")

    def shards(self, key: str) -> _BucketShards:
        shards: Any = self._shards.setdefault(key, _BucketShards(self.layout.features / key, self))
        return shards

    def fetch(self, paths: Iterable[Path]) -> None:
        for path in (path for path in paths if not path.exists()):
            if not path.resolve().is_relative_to(self.root.resolve()):
                raise InputError(f"{self.url} is damaged: it names a file outside itself.")
            with atomic_write(path) as temporary, self._reaching():
                self.files.get_file(self._remote(path), str(temporary))
            self._synced[path] = file_checksum(path)

    def fetch_records(self) -> None:
        shards = {path for path in self.below(self.layout.features) if path.suffix == ".h5"}
        for folder in {path.parent for path in shards}:  # by which features are listed
            folder.mkdir(parents=True, exist_ok=True)
        self.fetch(self.sizes.keys() - shards - {*self.below(self.layout.leases)})

    def fetch_values(self, key: str, is_wanted: Callable[[str], bool]) -> None:
        shards = self.shards(key)
        for path in shards.paths():
            if (shard := shards.if_complete(path)) and not any(map(is_wanted, shard.clips)):
                # Without their shard, these two would look like leftovers, and be deleted.
                self.evict(receipt_path(path))
                self.evict(spec_path(shards.folder))
            else:
                self.fetch([path])

    def send(self, paths: Iterable[Path]) -> None:
        with self._reaching():
            for path in paths:
                self.files.put_file(str(path), remote := self._remote(path))
                if self.files.size(remote) != path.stat().st_size:
                    raise OSError(f"{path.name} arrived with another size")
                self.sizes[path], self._synced[path] = path.stat().st_size, file_checksum(path)

    def evict(self, path: Path) -> None:
        remove(path)
        self._synced.pop(path, None)

    def commit(self) -> bool:
        """Add first and delete the records of clips last, so that this can be interrupted."""
        local = {p for p in self.root.rglob("*") if p.is_file() and p.parent != self.layout.leases}
        changed = sorted(path for path in local if self._synced.get(path) != file_checksum(path))
        versions = [path for path in changed if path.name == "version.json"]
        self.send(path for path in changed if path.name != "version.json")
        for path in (path for path in versions if path not in self._synced):
            if not self._create_object(path):
                self._load()
                return False
            self._synced[path] = file_checksum(path)
        deleted = sorted(self._synced.keys() - local)
        records = {path for path in deleted if path.is_relative_to(self.layout.datasets)}
        self._delete(path for path in reversed(deleted) if path not in records)  # receipts first
        self.send(path for path in versions if self._synced[path] != file_checksum(path))
        self._delete(sorted(records, key=lambda path: (path.name != "version.json", path)))
        return True

    def _delete(self, paths: Iterable[Path]) -> None:
        with self._reaching():
            for path in paths:
                self.files.rm_file(self._remote(path))
                del self._synced[path]


@contextmanager
def open_backend(address: str | Path) -> Iterator[Backend]:
    """The store at a folder's path or at the URL of a bucket. It need not exist yet."""
    address = str(address).removeprefix("file://")
    if not (URL.match(address) or "://" in address):
        yield Backend(address)
        return
    shown = without_password(address)
    if not address.startswith(OBJECT_STORES):
        raise InputError(
            f"'{shown}' is neither a folder nor an object store (s3://, gs:// or az://). Mount it "
            "as a folder, or transfer the store's folder with another tool."
        )
    if shown != address:
        raise InputError(
            f"'{shown}' has a password in it. Give credentials in the environment, such as "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    with staging_folder(cache_folder()) as folder:
        try:
            yield Bucket(address, folder / "store")
        except InputError as error:  # name the objects, and not their local copies
            error.args = (str(error).replace(str(folder / "store"), address.rstrip("/")),)
            raise
