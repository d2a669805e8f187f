"""Shards: immutable HDF5 files that each hold one feature for some clips (docs/store.md)."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, cast

import h5py
import numpy as np
import xxhash

from ..data_manifests import InputError
from .files import committed, unique_name
from .rows import Rows

BLOCK_BYTES = 8 << 20
ARRAYS = ("values", "start", "end", "valid")


class DamagedError(InputError):
    """Stored bytes are not those that were written."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Run `emofeat store verify`, then `extract` to repair it."
        )


class Result:
    """One clip's rows of one feature on their way to a shard. Long ones wait on disk."""

    def __init__(self, *blocks: Rows) -> None:
        self.reason: str | None = None
        self.length = 0
        self.any_valid = False
        self.dtype = np.dtype(np.float32)
        self.shape: tuple[int, ...] = ()
        self._times: list[tuple[np.ndarray, ...]] = []
        self._texts: list[bytes] = []
        self._values = SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115 - see `discard`
        for rows in blocks:
            self.append(rows)
            self.reason = rows.reason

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
        self.any_valid |= bool(rows.valid.any())

    def discard(self, reason: str | None = None) -> None:
        """Let go of the rows. With a reason, this is now an empty result."""
        self._values.close()
        self.reason, self.length, self._times, self._texts = reason, 0, [], []

    def times(self) -> list[np.ndarray]:
        return [np.concatenate(part) for part in zip(*self._times, strict=True)]

    def blocks(self) -> Iterator[np.ndarray]:
        if self._texts:
            yield np.array(self._texts)
        elif self.length:
            row_bytes = self.dtype.itemsize * math.prod(self.shape)
            self._values.seek(0)
            while data := self._values.read(max(1, BLOCK_BYTES // row_bytes) * row_bytes):
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape)


class _Checksum:
    """Covers a clip's key, reason, values with their type and shape, times and mask."""

    def __init__(self, clip: str, reason: str | None) -> None:
        self.state = xxhash.xxh3_64(f"{clip} {reason or ''}".encode())

    def add(self, array: np.ndarray) -> None:
        # A shard pads texts to its longest, which must not matter.
        is_text = array.dtype.kind == "S"
        self.state.update(b"\0".join(array.tolist()) if is_text else array.data)

    def finish(self, dtype: np.dtype, shape: tuple[int, ...], times: list[np.ndarray]) -> int:
        self.state.update(b"text" if dtype.kind == "S" else f"{dtype.str}{shape}".encode())
        for array in times:
            self.add(array)
        return self.state.intdigest()


def write_shard(
    folder: Path, results: Mapping[str, Result], provenance: Mapping[str, Any] | None = None
) -> Path:
    """Commit results, by clip key, as a new shard in a feature's folder."""
    filled = [result for result in results.values() if result.length]
    shapes = {result.shape for result in filled} or {()}
    if len(shapes) > 1:
        raise InputError(f"The rows of {folder.name} differ in shape between clips: {shapes}.")
    dtype = np.result_type(*{result.dtype for result in filled} or {np.float32})
    total = sum(result.length for result in filled)
    path = folder / f"{unique_name()}.h5"
    # Through a Python file, a full disk is an ordinary OSError and HDF5 takes no lock.
    with committed(path) as temporary, temporary.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["provenance"] = json.dumps(provenance or {})
        values = file.create_dataset("values", (total, *shapes.pop()), dtype)
        index, times, row = [], [(np.zeros(0), np.zeros(0), np.zeros(0, bool))], 0
        for clip, result in results.items():
            checksum, offset = _Checksum(clip, result.reason), row
            for block in result.blocks():
                values[row : row + len(block)] = block
                checksum.add(block)
                row += len(block)
            if result.length:
                start, end, valid = result.times()
                times.append((start, end, valid))
                total = checksum.finish(dtype, values.shape[1:], [start, end, valid])
            else:
                total = checksum.state.intdigest()
            index.append((clip, offset, result.length, total, (result.reason or "").encode()))
        for name, parts in zip(ARRAYS[1:], zip(*times, strict=True), strict=True):
            file[name] = np.concatenate(parts)
        reason = f"S{max([1, *(len(entry[-1]) for entry in index)])}"
        fields = [("clip", "S32"), ("offset", "i8"), ("length", "i8"), ("checksum", "u8")]
        file["index"] = np.array(index, [*fields, ("reason", reason)])
    return path


class Shard:
    """Reads one shard. It keeps no file open, so it can be forked and pickled."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._layout: list[tuple[int, np.dtype, tuple[int, ...]]] = []
        self.index: np.ndarray = self._inspect(lambda file: file["index"][()])
        try:
            self.clips: list[str] = self.index["clip"].astype(str).tolist()
        except (ValueError, IndexError) as error:
            raise DamagedError(path, "its index cannot be read") from error

    def _inspect(self, look: Any) -> Any:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                return look(file)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # h5py raises many types on damaged metadata
            raise DamagedError(self.path, str(error)) from error

    def provenance(self) -> dict[str, Any]:
        """The device and library versions that computed this shard."""
        return self._inspect(lambda file: json.loads(file.attrs["provenance"]))

    def layout(self) -> list[tuple[int, np.dtype, tuple[int, ...]]]:
        """Each array's place in the file, type and shape; the values come first."""

        def look(file: h5py.File) -> Any:
            arrays = [cast(h5py.Dataset, file[name]) for name in ARRAYS]
            return [(array.id.get_offset() or 0, array.dtype, array.shape) for array in arrays]

        self._layout = self._layout or self._inspect(look)
        return self._layout

    def length(self, place: int) -> int:
        return int(self.index["length"][place])

    def reason(self, place: int) -> str | None:
        return self.index["reason"][place].decode(errors="replace") or None

    def read(self, place: int) -> Rows:
        """The rows of the clip at this place in the index, checked against their checksum."""
        _, offset, length, expected, _ = self.index[place].item()
        reason = self.reason(place)
        checksum = _Checksum(self.clips[place], reason)
        arrays = []
        # The arrays are contiguous, and reading them directly is several times quicker than h5py.
        with self.path.open("rb") as file:
            for position, dtype, shape in self.layout():
                if not (shape and 0 <= offset <= offset + length <= shape[0]) or dtype.hasobject:
                    raise DamagedError(self.path, "its index points outside its arrays")
                row_bytes = dtype.itemsize * math.prod(shape[1:])
                if position + (offset + length) * row_bytes > file.seek(0, 2):
                    raise DamagedError(self.path, "it is cut short")
                arrays.append(np.empty((length, *shape[1:]), dtype))
                if length:
                    file.seek(position + offset * row_bytes)
                    file.readinto(arrays[-1].reshape(-1).view(np.uint8))
        values, start, end, valid = arrays
        if length:
            checksum.add(values)
            checksum.finish(values.dtype, values.shape[1:], [start, end, valid])
        if checksum.state.intdigest() != expected:
            raise DamagedError(self.path, "a checksum does not match")
        if values.dtype.kind == "S":
            values = np.array([text.decode() for text in values.tolist()], str)
        return Rows(values, start, end, valid, reason)
