"""`store export`: a dataset's values, for tools that do not read a store."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ...data_manifests import InputError, check_among, expanded, some, staging_folder, suggest
from ...data_manifests.atomic import move_into_place
from ...data_manifests.tables.flat import FLAT_SUFFIXES, write_flat
from ..store.clip_tables import split_origins
from ..store.datasets import StoredDataset, open_store
from ..store.leases import lease
from .flattening import by_clip, by_step, is_readable
from .formats import Column, is_npy_export, write_hdf5, write_npy, write_parquet
from .rewriting import size

WRITERS = {"hdf5": write_hdf5, "npy": write_npy, "parquet": write_parquet}
SUFFIXES = {".h5": "hdf5", ".hdf5": "hdf5", ".parquet": "parquet", "": "npy"}
SUFFIXES |= {".csv": "csv", ".tsv": "tsv"}
TEXT_FORMATS = ("csv", "tsv")
SHORTEST_STEP = 0.01


@dataclass
class ExportReport:
    path: str
    format: str
    dataset: str
    clips: int
    bytes: int
    rows: dict[str, int]
    """The number of rows of each feature."""
    not_extracted: dict[str, int]
    """The number of clips that lack each feature."""
    left_out: list[str]
    """Embeddings and images, which a flat table takes only when they are named."""


def export(
    store: str | Path,
    out: str | Path,
    *,
    format: str | None = None,
    features: Sequence[str] | None = None,
    dataset: str | None = None,
    overwrite: bool = False,
    flat: bool = False,
    every: float | None = None,
) -> ExportReport:
    """Write a dataset as `csv`, `tsv`, `hdf5`, `parquet` or a folder of `npy`, atomically.

    The format follows the suffix of `out` unless it is given. Clips are read one at a time.
    CSV, and Parquet with `flat`, has a row of means and deviations for each clip. With `every`
    they have a row for each step of so many seconds.
    """
    path = expanded(out).resolve()
    if format is None and path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"The name {path.name} does not say which format to write. End it with .csv, .h5 or "
            ".parquet, or give --format csv, hdf5, npy or parquet."
        )
    format = format or SUFFIXES[path.suffix.lower()]
    format = SUFFIXES.get(f".{format}", format)
    check_among(format, set(SUFFIXES.values()), "There is no format")
    flat = flat or every is not None or format in TEXT_FORMATS
    if flat and f".{format}" not in FLAT_SUFFIXES:
        raise InputError("--flat and --every are for tables. End the name with .csv or .parquet.")
    if every is not None and not SHORTEST_STEP <= every < math.inf:
        raise InputError(f"--every is {SHORTEST_STEP} seconds or more, and not {every}.")
    stored = open_store(store, dataset)
    if path.is_relative_to(stored.store.root.resolve()):
        raise InputError(f"{path} is inside the store. Export to another place.")
    given = features.split(",") if isinstance(features, str) else features
    with lease(stored.store, stored.feature_keys()), staging_folder(path.parent) as staging:
        stored = open_store(store, stored.name)  # again, since the lease may have waited for `drop`
        check_destination(path, format == "npy", overwrite, source_files(stored))
        chosen = {n: stored.feature(n) for n in (stored.features if given is None else given)}
        if not chosen:
            raise InputError(f"There is no feature to export. {suggest('', stored.features)}")
        clips = list(stored.values())
        columns = [Column(name, feature, clips) for name, feature in chosen.items()]
        new = staging / f"new.{format}"
        left_out = [c.name for c in columns if flat and given is None and not is_readable(c)]
        columns = [column for column in columns if column.name not in left_out]
        if not columns:
            advice = f"Name some in --features: {some(left_out)}."
            raise InputError(f"No feature has named columns. {advice}")
        if flat:
            columns.sort(key=lambda column: math.prod(column.shape))
            write_flat(new, by_step(clips, columns, every) if every else by_clip(clips, columns))
        else:
            WRITERS[format](new, clips, columns)
        check_destination(path, format == "npy", overwrite)
        if format == "npy":
            if path.exists():
                path.rename(staging / "old")
            new.rename(path)
        else:
            move_into_place(new, path)
    return ExportReport(
        path=str(path),
        format=format,
        dataset=stored.name,
        clips=len(clips),
        bytes=size(file for file in (path, *path.rglob("*")) if file.is_file()),
        rows={column.name: sum(column.lengths) for column in columns},
        not_extracted={c.name: absent for c in columns if (absent := c.stored.count(False))},
        left_out=left_out,
    )


def source_files(dataset: StoredDataset) -> list[str]:
    """The paths of a dataset's manifests, media and frame labels."""
    table = dataset.snapshot()["table"]  # far quicker than making every clip
    files = (table["clips"].get(name, ()) for name in ("path", "audio_path", "frame_labels"))
    origins = map(split_origins, set(table.get("origins", ())))
    return list(filter(None, chain([dataset.source], *origins, *files)))


def check_destination(
    path: Path, is_folder: bool, overwrite: bool, sources: Iterable[str] = ()
) -> None:
    """Replacing a file or folder needs `overwrite`. One of the `sources` is never replaced."""
    if not path.exists():
        return
    if path.is_dir() != is_folder:
        raise InputError(f"{path} is a {'file' if is_folder else 'folder'}. Choose another name.")
    if is_folder and not any(path.iterdir()):
        return
    if is_folder and not is_npy_export(path):
        raise InputError(f"{path} holds files that no export wrote. Choose another name.")
    replaced = (path / "clips.csv" if is_folder else path).stat()
    for source in sources:
        with suppress(OSError):  # media may be on another machine
            if os.path.samestat(Path(source).stat(), replaced):
                raise InputError(
                    f"Writing {path} would replace {source}, which these clips were read from. "
                    "Choose another name."
                )
    if not overwrite:
        raise InputError(f"{path} exists. Choose another name, or replace it with --overwrite.")
