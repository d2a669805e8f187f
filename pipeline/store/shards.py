"""Shards: immutable HDF5 files that each hold one feature for some clips (docs/store.md)."""

import errno
import hashlib
import json
import math
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, cast

import h5py
import numpy as np
import xxhash

from ...data_manifests import InputError, atomic_write, unique_name
from ..files import read_json, write_json
from ..graph.rows import Rows
from .layout import receipt_path

BLOCK_BYTES = 8 << 20
ARRAYS = ("values", "start", "end", "valid")
NO_TIMES = (np.zeros(0), np.zeros(0), np.zeros(0, bool))
# I/O errors that do not mean damage. HDF5 gives other errors when it follows a bad address.
TRANSIENT_ERRORS = {
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
}

ArrayLayout = list[tuple[int, np.dtype, tuple[int, ...]]]
"""Each array's offset in the file, type and shape; the values come first."""


class DamagedError(InputError):
    """The stored bytes differ from the bytes that were written."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Run `emofeat store verify`, then `extract` to repair it."
        )
        self.path, self.cause = path, cause

    def __reduce__(self) -> Any:
        return type(self), (self.path, self.cause)


class Result:
    """Collects one clip's rows of one feature for a shard. Large values are buffered on disk."""

    def __init__(self, *blocks: Rows) -> None:
        self.reason: str | None = None
        self.length = 0
        self.dtype = np.dtype(np.float32)
        self.shape: tuple[int, ...] = ()
        self._times: list[tuple[np.ndarray, ...]] = []
        self._texts: list[bytes] = []
        self._values = SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115 - see `__del__`
        for rows in blocks:
            self.append(rows)
            self.reason = rows.reason

    def __del__(self) -> None:
        self._values.close()

    def append(self, rows: Rows) -> None:
        if not len(rows):
            return
        values = rows.values
        if values.dtype.kind == "U":
            self._texts += [text.encode() for text in values.tolist()]
            self.dtype = np.dtype(f"S{max(1, *map(len, self._texts))}")
        else:
            if self.length and (values.dtype, values.shape[1:]) != (self.dtype, self.shape):
                raise ValueError(f"rows of shape {values.shape[1:]} follow rows of {self.shape}")
            self.dtype, self.shape = values.dtype, values.shape[1:]
            self._values.write(np.ascontiguousarray(values).data)
        self._times.append((rows.start, rows.end, rows.valid))
        self.length += len(rows)

    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize * math.prod(self.shape)

    def discard(self, reason: str | None = None) -> None:
        """Free the rows. With a reason, this becomes an empty result."""
        self._values.close()
        self.reason, self.length, self._times, self._texts = reason, 0, [], []

    def times(self) -> list[np.ndarray]:
        if not self.length:
            return list(NO_TIMES)
        parts = zip(zip(*self._times, strict=True), (float, float, bool), strict=True)
        return [np.concatenate(part).astype(dtype, copy=False) for part, dtype in parts]

    def rows(self) -> Rows:
        """All the rows in memory at once. This is for numbers, and not for texts."""
        if not self.length:
            return Rows.empty(self.reason or "")
        start, end, valid = self.times()
        return Rows(np.concatenate(list(self.blocks())), start, end, valid)

    def blocks(self) -> Iterator[np.ndarray]:
        if self._texts:
            yield np.array(self._texts)
        elif self.length:
            row_bytes = self.dtype.itemsize * math.prod(self.shape)
            self._values.seek(0)
            while data := self._values.read(max(1, BLOCK_BYTES // row_bytes) * row_bytes):
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape)


def _checksum(
    clip: str, reason: str | None, blocks: Iterable[np.ndarray], times: Iterable[np.ndarray]
) -> int:
    """Hash a clip's key and reason, its values with their type and shape, and its times."""
    state, row_type = xxhash.xxh3_64(f"{clip} {reason or ''}".encode(errors="replace")), b""
    for block in filter(len, blocks):
        is_text = block.dtype.kind == "S"  # a shard pads texts, which must not change the hash
        state.update(b"\0".join(block.tolist()) if is_text else block.data)
        row_type = b"text" if is_text else f"{block.dtype.str}{block.shape[1:]}".encode()
    state.update(row_type)
    for array in times:
        state.update(array.data)
    return state.intdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_64)).hexdigest()


def _index(entries: list[tuple[Any, ...]]) -> np.ndarray:
    reason = f"S{max([1, *(len(entry[-1]) for entry in entries)])}"
    fields = [("clip", "S32"), ("offset", "i8"), ("length", "i8"), ("checksum", "u8")]
    return np.array(entries, [*fields, ("reason", reason)])


def _layout(file: h5py.Group) -> ArrayLayout:
    arrays = [cast(h5py.Dataset, file[name]) for name in ARRAYS]
    return [(array.id.get_offset() or 0, array.dtype, array.shape) for array in arrays]


def write_shard(
    folder: Path,
    results: Mapping[str, Result],
    provenance: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Path:
    """Commit results, by clip key, as a new shard in a feature's folder, and then its receipt."""
    filled = [result for result in results.values() if result.length]
    shapes = {result.shape for result in filled} or {()}
    if len(shapes) > 1:
        raise InputError(f"The rows of {folder.name} differ in shape between clips: {shapes}.")
    dtype, shape = np.result_type(*{r.dtype for r in filled} or {np.float32}), shapes.pop()
    entries, times, row = [], [list(NO_TIMES)], 0
    for clip, result in results.items():
        times.append(result.times())
        blocks = (block.astype(dtype, copy=False) for block in result.blocks())
        checksum = _checksum(clip, result.reason, blocks, times[-1])
        reason = (result.reason or "").encode(errors="replace")
        entries.append((clip, row, result.length, checksum, reason))
        row += result.length
    index, path = _index(entries), folder / f"{name or unique_name()}.h5"
    # Through a Python file, a full disk is an ordinary OSError and HDF5 takes no lock.
    with atomic_write(path) as temporary:
        with temporary.open("w+b") as raw:
            # From version 1.10 on, HDF5 keeps checksums of all its own headers.
            with h5py.File(raw, "w", libver=("v110", "v110")) as file:
                file.attrs["provenance"] = np.bytes_(json.dumps(provenance or {}))
                chunks = (max(1, len(index)),)
                file.create_dataset("index", data=index, chunks=chunks, fletcher32=True)
                for array, parts in zip(ARRAYS[1:], zip(*times, strict=True), strict=True):
                    file[array] = np.concatenate(parts)
                # Values follow times, so that a file that is cut short keeps its first clips.
                early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                file.create_dataset("values", (row, *shape), dtype, dcpl=early, fill_time="never")
                layout = _layout(file)
            raw.seek(layout[0][0])
            for result in filled:
                raw.writelines(block.astype(dtype, copy=False).data for block in result.blocks())
        whole = file_checksum(temporary)
    Shard(path, index, layout, dict(provenance or {})).write_receipt(whole)
    return path


def _read_index(file: h5py.File) -> np.ndarray:
    """`file["index"][()]` takes half as long again, and a run reads the index of every shard."""
    dataset = h5py.h5d.open(file.id, b"index")
    stored = dataset.get_type()
    if (dtype := stored.dtype).hasobject or dtype.itemsize != stored.get_size():
        raise ValueError("its index cannot be read")
    index = np.empty(dataset.shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, index, stored)
    return index


class Shard:
    """Reads one shard. It keeps no file open, so it can be forked and pickled."""

    def __init__(
        self,
        path: Path,
        index: np.ndarray | None = None,
        layout: ArrayLayout | None = None,
        provenance: dict[str, Any] | None = None,
    ) -> None:
        """Arguments that are None are read from the file."""
        self.path, self._layout, self._provenance = path, layout, provenance
        self.checksum = ""
        """The checksum that the file should have. Only a shard from a receipt knows it."""
        self.index: np.ndarray = self._inspect(_read_index) if index is None else index
        try:
            self.clips: list[str] = list(map(bytes.decode, self.index["clip"].tolist()))
        except (ValueError, IndexError, TypeError) as error:
            raise DamagedError(path, "its index cannot be read") from error

    @classmethod
    def from_receipt(cls, path: Path) -> Shard | None:
        """The shard as its receipt describes it. The file is not read."""
        try:
            saved = read_json(receipt_path(path))
            index = _index([(*entry[:4], entry[4].encode()) for entry in saved["index"]])
            layout = [(int(at), np.dtype(t), tuple(map(int, s))) for at, t, s in saved["layout"]]
            shard = cls(path, index, layout, saved["provenance"])
            shard.checksum = saved["checksum"]
            return shard
        except FileNotFoundError, ValueError, LookupError, TypeError, OverflowError, SyntaxError:
            return None

    def write_receipt(self, checksum: str, only: Container[str] | None = None) -> None:
        """Write the receipt that describes this shard. With `only`, it lists just those clips."""
        index = [
            (clip, *entry[1:4], entry[4].decode(errors="replace"))
            for clip, entry in zip(self.clips, self.index.tolist(), strict=True)
            if only is None or clip in only
        ]
        layout = [(position, dtype.str, shape) for position, dtype, shape in self.layout()]
        fields = {"checksum": checksum, "provenance": self.provenance(), "layout": layout}
        size = {"bytes": self.path.stat().st_size} if only is None else {}
        write_json(receipt_path(self.path), {**fields, **size, "index": index})

    def _inspect(self, look: Any) -> Any:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                return look(file)
        except FileNotFoundError, PermissionError:
            raise
        except Exception as error:  # h5py raises many types on damaged metadata
            if isinstance(error, OSError) and error.errno in TRANSIENT_ERRORS:
                raise
            self.path.stat()  # HDF5 gives no errno for a file that is removed while it opens it
            raise DamagedError(self.path, str(error)) from error

    def provenance(self) -> dict[str, Any]:
        """The device and library versions that computed this shard."""
        if self._provenance is None:
            return self._inspect(lambda file: json.loads(file.attrs["provenance"]))
        return self._provenance

    def layout(self) -> ArrayLayout:
        layout = self._layout = self._layout or self._inspect(_layout)
        return layout

    def length(self, entry: int) -> int:
        return int(self.index["length"][entry])

    def reason(self, entry: int) -> str | None:
        return self.index["reason"][entry].decode(errors="replace") or None

    def read(self, entry: int) -> Rows:
        """The rows of the clip at this entry of the index, checked against their checksum."""
        _, offset, length, expected, why = self.index[entry].item()
        reason = why.decode(errors="replace") or None
        arrays = []
        # The arrays are contiguous, and reading them directly is several times quicker than h5py.
        with self.path.open("rb") as file:
            size = file.seek(0, 2)
            for position, dtype, shape in self.layout():
                if not (shape and 0 <= offset <= offset + length <= shape[0]) or dtype.hasobject:
                    raise DamagedError(self.path, "its index points outside its arrays")
                row_bytes = dtype.itemsize * math.prod(shape[1:])
                if length and position + (offset + length) * row_bytes > size:
                    raise DamagedError(self.path, "it is cut short")
                arrays.append(np.empty((length, *shape[1:]), dtype))
                if length:
                    file.seek(position + offset * row_bytes)
                    file.readinto(arrays[-1].reshape(-1).view(np.uint8))
        values, start, end, valid = arrays
        if _checksum(self.clips[entry], reason, [values], [start, end, valid]) != expected:
            raise DamagedError(self.path, "a checksum does not match")
        if values.dtype.kind == "S":
            values = np.array([text.decode() for text in values.tolist()], str)
        return Rows(values, start, end, valid, reason)
