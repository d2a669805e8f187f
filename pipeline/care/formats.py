"""The three layouts of an export (docs/store.md)."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, product
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...data_manifests import InputError, write_csv
from ...data_manifests.tables.reading import read_table
from ..files import read_json, write_json
from ..graph.feature import Feature
from ..graph.rows import Rows, concatenate
from ..store.clip_tables import CLIP_FIELDS
from ..store.datasets import StoredClip
from ..store.feature_shards import FeatureShards
from ..store.shards import ARRAYS

BATCH_BYTES = 32 << 20
BATCH_CLIPS = 8192
NOT_EXTRACTED = "not extracted"
NUMBERS = ("start", "end", "valence", "arousal", "fps")
TIMES = np.dtype([("start", "f8"), ("end", "f8"), ("valid", "?")])
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


class Column:
    """One feature of all clips. Only the index is read until rows are asked for."""

    def __init__(self, name: str, feature: Feature, clips: Sequence[StoredClip]) -> None:
        self.name, self.feature = name, feature
        self.keys: list[tuple[FeatureShards, str]] = []
        self.stored: list[bool] = []
        self.lengths: list[int] = []
        self.reasons: list[str | None] = []
        for clip in clips:
            version, key = clip.locate(name)
            shards = clip.dataset.store.shards(version.key)
            if not (found := shards.index.get(key)):
                shards.check_absent(key)
            self.keys.append((shards, key))
            self.stored.append(bool(found))
            self.lengths.append(found[0].length(found[1]) if found else 0)
            self.reasons.append(found[0].reason(found[1]) if found else NOT_EXTRACTED)
        filled = (shards.read(key) for shards, key in compress(self.keys, self.lengths))
        values = next(filled, Rows.empty(NOT_EXTRACTED)).values
        self.dtype, self.shape = values.dtype, values.shape[1:]

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "U"

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape) + TIMES.itemsize

    def rows(self, *entries: int) -> Rows:
        """The rows of the clips with these numbers, end to end."""
        stored = (self.keys[entry] for entry in entries if self.stored[entry])
        parts = [rows for shards, key in stored if len(rows := shards.read(key))]
        if not parts:
            return Rows.of(np.zeros((0, *self.shape), self.dtype), 0, 0)
        return concatenate(parts)

    def described(self) -> dict[str, Any]:
        about = {name: getattr(self.feature, name) for name in ("key", "modality", "columns")}
        return {**about, "shape": self.shape, "recipe": self.feature.recipe}


def _batches(count: int, columns: Sequence[Column]) -> Iterator[range]:
    first, held = 0, 0
    sizes = sum(np.array(column.lengths, int) * column.row_bytes for column in columns)
    for entry, size in enumerate(np.ravel(sizes).tolist()):
        held += size
        if held >= BATCH_BYTES or entry + 1 in (first + BATCH_CLIPS, count):
            yield range(first, entry + 1)
            first, held = entry + 1, 0


def _text(text: str) -> str:
    """Escape NUL, and bytes of file names that are not UTF-8. No export format can hold them."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def clip_table(clips: Sequence[StoredClip]) -> dict[str, list[Any]]:
    records = [clip.record for clip in clips]
    table = {name: [getattr(r, name) for r in records] for name in CLIP_FIELDS if name != "extra"}
    table = {n: cells for n, cells in table.items() if n == "id" or cells.count(None) < len(cells)}
    for name in dict.fromkeys(name for record in records for name in record.extra):
        title = f"extra.{name}" if name in table or name in NUMBERS else _text(name)
        table[title] = [record.extra.get(name) for record in records]
    return {
        name: cells if name in NUMBERS else [c if c is None else _text(str(c)) for c in cells]
        for name, cells in table.items()
    }


def joined(table: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    if shared := table.keys() & added.keys():
        raise InputError(
            f"The manifest's column '{min(shared)}' has a name that the export needs. Rename it."
        )
    return table | added


def write_hdf5(path: Path, clips: Sequence[StoredClip], columns: Sequence[Column]) -> None:
    text = h5py.string_dtype()
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        for name, cells in clip_table(clips).items():
            title = re.sub(r"[%/]|^\.$", lambda found: f"%{ord(found[0]):X}", name) or "%"
            if name in NUMBERS:
                file[f"clips/{title}"] = np.array(cells, float)
            else:
                file[f"clips/{title}"] = np.array([cell or "" for cell in cells], text)
        for column in columns:
            group = file.create_group(f"features/{_text(column.name)}")
            group.attrs["feature"] = json.dumps(column.described())
            edges = np.cumsum([0, *column.lengths])
            group["offset"], group["length"] = edges[:-1], np.diff(edges)
            group["reason"] = np.array([_text(why or "") for why in column.reasons], text)
            total, dtype = int(edges[-1]), text if column.is_text else column.dtype
            group.create_dataset("values", (total, *column.shape), dtype)
            for name in ARRAYS[1:]:
                group.create_dataset(name, (total,), TIMES[name])
            arrays: Any = group
            for entries in _batches(len(clips), [column]):
                if not len(rows := column.rows(*entries)):
                    continue
                for name in ARRAYS:
                    array = getattr(rows, name)
                    if array.dtype.kind == "U":
                        array = np.array(list(map(_text, array.tolist())), text)
                    arrays[name][edges[entries.start] : edges[entries.stop]] = array


def file_names(names: Sequence[str]) -> list[str]:
    """Make names safe and distinct on every file system. A name that already is stays as it is."""
    uses = Counter(name.lower() for name in names)

    def safe(name: str) -> str:
        plain = re.sub(r"[^\w.@+ -]|^[ .-]|[ .]$", "_", name, flags=re.ASCII)[:120]
        plain = f"_{plain}" if WINDOWS_DEVICE.match(plain) else plain
        if name and plain == name and uses[name.lower()] == 1:
            return name
        return f"{plain}~{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:16]}"

    return list(map(safe, names))


def write_npy(folder: Path, clips: Sequence[StoredClip], columns: Sequence[Column]) -> None:
    files = [f"{name}.npy" for name in file_names([clip.record.id for clip in clips])]
    added: dict[str, list[Any]] = {"npy": files}
    described = {}
    for column, title in zip(columns, file_names([c.name for c in columns]), strict=True):
        added[f"{_text(column.name)}.reason"] = column.reasons
        described[column.name] = {"folder": title, **column.described()}
        for kind in ("values", "times"):
            (folder / kind / title).mkdir(parents=True)
        for entry in np.flatnonzero(column.stored).tolist():
            rows = column.rows(entry)
            times = np.empty(len(rows), TIMES)
            times["start"], times["end"], times["valid"] = rows.start, rows.end, rows.valid
            np.save(folder / "values" / title / files[entry], rows.values, allow_pickle=False)
            np.save(folder / "times" / title / files[entry], times, allow_pickle=False)
    table = joined(clip_table(clips), added)
    write_csv(folder / "clips.csv", table, zip(*table.values(), strict=True))
    write_json(folder / "features.json", described, indent=2)


def write_parquet(path: Path, clips: Sequence[StoredClip], columns: Sequence[Column]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def lists(array: np.ndarray, lengths: list[int]) -> Any:
        # Many readers of Parquet have no 16-bit floats, and widening changes no value.
        flat = array.reshape(-1).astype("f4" if array.dtype == "f2" else array.dtype, copy=False)
        nested = pa.array(flat.tolist(), pa.string()) if flat.dtype.kind == "U" else pa.array(flat)
        for width in reversed(array.shape[1:]):
            nested = pa.LargeListArray.from_arrays(np.arange(0, len(nested) + 1, width), nested)
        return pa.LargeListArray.from_arrays(np.cumsum([0, *lengths]), nested)

    table = {
        name: pa.array(cells, pa.float64() if name in NUMBERS else pa.string())
        for name, cells in clip_table(clips).items()
    }

    def part(entries: range) -> Any:
        cut, added = slice(entries.start, entries.stop), {}
        for column in columns:
            rows, title = column.rows(*entries), _text(column.name)
            added |= {f"{title}.{a}": lists(getattr(rows, a), column.lengths[cut]) for a in ARRAYS}
            added[f"{title}.reason"] = pa.array(column.reasons[cut], pa.string())
        return pa.table(joined({name: cells[cut] for name, cells in table.items()}, added))

    about = {"emofeat": json.dumps({column.name: column.described() for column in columns})}
    schema = part(range(0)).schema.with_metadata(about)
    repetitive: Any = list(table)
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive) as writer:
        for entries in _batches(len(clips), columns):
            writer.write_table(part(entries))


def is_npy_export(folder: Path) -> bool:
    """Whether the folder's own `clips.csv` and `features.json` account for every file in it."""
    try:
        files = read_table(folder / "clips.csv", ["npy"]).column("npy")
        titles = [entry["folder"] for entry in read_json(folder / "features.json").values()]
        listed = {Path(*parts) for parts in product(("values", "times"), titles, files)}
    except InputError, OSError, ValueError, LookupError, TypeError, AttributeError:
        return False
    listed |= {Path("clips.csv"), Path("features.json")}
    present = (path for path in folder.rglob("*") if not path.is_dir() or path.is_symlink())
    return all(p.relative_to(folder) in listed or p.name == ".DS_Store" for p in present)
