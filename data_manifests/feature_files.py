"""Features made elsewhere: a table by id, or a folder with an .npy or CSV file for each clip."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from .errors import InputError, damage_refused, some
from .garbage_collector import paused_gc
from .manifests import COLUMNS as MANIFEST_COLUMNS
from .media_files import parts, walk
from .tables.cells import GROUPED, MISSING, numbers, plain
from .tables.reading import read_table
from .tables.table import NUMBER, Table

TIME_COLUMNS = ("start", "timestamp", "time", "frametime")
ID_COLUMNS = ("id", "name", "file")  # openSMILE writes the second, and its Python package the third
BOOKKEEPING = frozenset({*ID_COLUMNS, *TIME_COLUMNS, "end", "frame", "face_id", "success", "valid"})
ANSWERS = frozenset({*MANIFEST_COLUMNS, "emotion", "class", "target", "fold", "actor"})
"""Columns that describe the clip. As features, they would hand a model its answers."""
MIN_CONFIDENCE = 0.75
FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


@dataclass(frozen=True, eq=False)
class ImportedRows:
    """The rows given for one name. Missing values are NaN, and times that were not given None."""

    values: np.ndarray
    valid: np.ndarray
    start: np.ndarray | None = None
    end: np.ndarray | None = None
    frames: np.ndarray | None = None
    """Frame numbers, where there are no times."""
    columns: tuple[str, ...] | None = None
    skipped: tuple[str, ...] = ()
    """Columns that are not features."""

    def take(self, rows: np.ndarray) -> ImportedRows:
        arrays = (name for name, value in vars(self).items() if isinstance(value, np.ndarray))
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})


@paused_gc()
def read_feature_files(
    source: Path, columns: Sequence[str] | None = None
) -> dict[str, Callable[[], ImportedRows]]:
    """Map each name in the source to a function that loads its rows, so files are read lazily."""
    if not source.exists():
        raise InputError(f"There is no table or folder at {source}.")
    if not source.is_dir():
        if source.suffix.lower() in (".npy", ".npz", ".pkl", ".pt"):
            raise InputError(f"{source} has no ids. Give a folder with <id>.npy for each clip.")
        return _by_id(read_table(source, ID_COLUMNS, by_case=True), columns)
    files = list(walk(str(source)))
    arrays = [path for path in files if parts(path)[2] == ".npy"]
    tables = [path for path in files if parts(path)[2] == ".csv"]
    if not arrays and not tables:
        raise InputError(f"{source} holds no .npy or .csv files. It needs one for each clip.")
    if arrays and columns:
        raise InputError("The columns of .npy files have no names to choose by.")
    read = _array if arrays else partial(_clip_table, columns=columns)
    return {
        Path(path).relative_to(source).with_suffix("").as_posix(): partial(read, Path(path))
        for path in arrays or tables
    }


def _array(path: Path) -> ImportedRows:
    advice = "Pickles are never loaded: save numbers with numpy.save."
    with damage_refused(f"{path} is not a plain array", advice):
        # A memory map loads no pickle, and refuses a header that claims more than the file holds.
        array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype}. Save real numbers.")
    values = _float32(np.atleast_2d(array) if array.size else np.empty((0, 0)), path)
    return ImportedRows(values, np.ones(len(values), bool))


def _float32(array: np.ndarray, path: Path) -> np.ndarray:
    fault = f"{path} holds a number too large for float32"
    with damage_refused(fault, "Scale it."), np.errstate(over="raise"):
        return np.array(array, np.float32, order="C")


@paused_gc()
def _clip_table(path: Path, columns: Sequence[str] | None) -> ImportedRows:
    table = read_table(path, [*TIME_COLUMNS, "frame"], by_case=True)
    return _in_time_order(table, _all_rows(table, columns), list(range(len(table.lines))))


def _by_id(table: Table, columns: Sequence[str] | None) -> dict[str, Callable[[], ImportedRows]]:
    rows: dict[str, list[int]] = defaultdict(list)
    key = next(key for key in ID_COLUMNS if key in table.keys)
    for row, cell in enumerate(table.column(key)):
        id = cell.strip("'") if key == "name" else cell
        if not id:
            raise InputError(f"{table.where(row)}: the id is empty. Fill it, or remove the row.")
        rows[id].append(row)
    if not rows:
        raise InputError(f"{table.path} has no rows below its header.")
    series = _all_rows(table, columns)
    found = {id: _in_time_order(table, series, own) for id, own in rows.items()}
    return {id: partial(found.__getitem__, id) for id in found}


def _all_rows(table: Table, wanted: Sequence[str] | None) -> ImportedRows:
    names, skipped = _feature_columns(table, wanted)
    time = next((key for key in TIME_COLUMNS if key in table.keys), None)
    is_sequence = "frame" in table.keys and len(table.lines) > 1
    if time and is_sequence and len(set(table.column(time))) == 1:
        time = None  # OpenFace gives every image of a sequence the time 0
    flags = [key for key in ("success", "valid") if key in table.keys]
    spelled = {key: [FLAGS.get(cell.lower(), cell) for cell in table.column(key)] for key in flags}
    table = replace(table, columns=table.columns | spelled)
    validity = [*flags, "confidence"] if _is_openface(table) else flags
    timing = [key for key in (time or "frame", time and "end") if key in table.keys and key]
    columns = numbers(table, [*validity, *timing, *names], (*TIME_COLUMNS, "end"))
    read = {key: np.array(next(columns), float) for key in (*validity, *timing)}
    for key in timing:
        if (absent := np.flatnonzero(~np.isfinite(read[key]))).size:
            raise InputError(f"{table.where(absent[0])}: {key} is missing. Every row needs one.")
    if "end" in read and time and (early := np.flatnonzero(read["end"] < read[time])).size:
        raise InputError(f"{table.where(early[0])}: end is before {time}.")
    valid = np.ones(len(table.lines), bool)
    for key in validity:
        valid &= read[key] >= MIN_CONFIDENCE if key == "confidence" else read[key] > 0
    values = np.stack([_float32(np.array(column), table.path) for column in columns], axis=1)
    start = read[time] if time else None
    end, frames = read.get("end"), read.get("frame")
    return ImportedRows(values, valid, start, end, frames, tuple(names.values()), skipped)


def _is_openface(table: Table) -> bool:
    return "success" in table.keys and "confidence" in table.keys


def _feature_columns(
    table: Table, wanted: Sequence[str] | None
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the feature columns' names by key, and the names of the columns that are skipped."""
    bookkeeping = BOOKKEEPING | ({"confidence"} if _is_openface(table) else set())
    named = zip(table.keys, table.header, strict=True)
    offered = {key: name for key, name in named if key not in bookkeeping}
    if wanted:
        chosen = set()
        for pattern in wanted:
            found = [k for k, name in offered.items() if fnmatchcase(name.lower(), pattern.lower())]
            if len({key.lower() for key in found}) < len(found):  # only case tells these apart
                found = [key for key in found if fnmatchcase(offered[key], pattern)] or found
            if not found:
                raise InputError(
                    f"{table.path} has no column like '{pattern}'. "
                    f"It has: {some(offered.values(), 8)}."
                )
            chosen.update(found)
        return {key: name for key, name in offered.items() if key in chosen}, ()
    names = {k: name for k, name in offered.items() if k not in ANSWERS and _is_numeric(table, k)}
    if not names:
        raise InputError(
            f"{table.path} has no column of numbers to import. Labels, speakers and the like are "
            "imported only where --columns names them."
        )
    return names, tuple(name for key, name in offered.items() if key not in names)


def _is_numeric(table: Table, key: str) -> bool:
    """A column with any number is numeric, so a typo in it raises and does not drop the column."""
    if table.is_typed_as_numbers(key) and table.columns[key].null_count < len(table.lines):
        return True
    cells = map(plain, column := table.column(key))
    if any(NUMBER.fullmatch(cell.replace(",", ".")) or GROUPED.fullmatch(cell) for cell in cells):
        return True
    # In one clip's file, a feature may be missing throughout.
    return "id" not in table.columns and all(cell.lower() in MISSING for cell in set(column))


def _in_time_order(table: Table, series: ImportedRows, rows: list[int]) -> ImportedRows:
    """Take one clip's rows, sorted by time or by frame number. Repeated times are refused."""
    indices = np.array(rows, int)
    order = series.frames if series.start is None else series.start
    if len(rows) > 1:
        if order is None:
            raise InputError(
                f"{table.where(rows[1])} has the same id as row {table.lines[rows[0]]}. Remove "
                "one, or add a `start` or `frame` column."
            )
        indices = indices[np.argsort(order[indices], kind="stable")]
        if table.columns.keys() & {"name", "file"} and "face_id" not in table.columns:
            # openSMILE's smoothing and deltas add frames that repeat its last two times.
            times = order[indices]
            is_last = np.isin(times, np.unique(times)[1:][-2:])
            indices = indices[~is_last | (np.diff(times, prepend=-np.inf) > 0)]
        if (repeats := np.flatnonzero(np.diff(order[indices]) == 0)).size:
            cause = "a second face beside" if "face_id" in table.keys else "the same time as"
            raise InputError(
                f"{table.where(int(indices[repeats[0] + 1]))} has {cause} row "
                f"{table.lines[int(indices[repeats[0]])]}. Keep one row for each time."
            )
    return series.take(indices)
