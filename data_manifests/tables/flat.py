"""Results as one plain table, in CSV, TSV or Parquet by the file's suffix."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import atomic_write
from .writing import write_csv

FLAT_SUFFIXES = (".csv", ".tsv", ".parquet")
GROUP_CELLS = 4_000_000
Block = Mapping[str, Any]
"""Some rows, by column: an array of floats with NaN for an empty cell, or a list of text."""


def write_flat(path: Path, blocks: Iterable[Block]) -> None:
    """Atomically, one block at a time. There is at least one, and all have the same columns."""
    blocks = iter(blocks)
    first = next(blocks)
    if path.suffix.lower() == ".parquet":
        _write_parquet(path, chain([first], blocks), first)
    else:
        write_csv(path, first, (row for block in chain([first], blocks) for row in _rows(block)))


def _rows(block: Block) -> Iterator[tuple[Any, ...]]:
    def cells(column: Any) -> Sequence[Any]:
        if not isinstance(column, np.ndarray):
            return column
        digits = "%.7g" if column.dtype == np.float32 else "%.12g"
        return [digits % value if value == value else None for value in column.tolist()]

    return zip(*map(cells, block.values()), strict=True)


def _write_parquet(path: Path, blocks: Iterable[Block], first: Block) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def kind(column: Any) -> Any:
        return pa.from_numpy_dtype(column.dtype) if isinstance(column, np.ndarray) else pa.string()

    schema = pa.schema({name: kind(column) for name, column in first.items()}, {"emofeat": "{}"})
    with atomic_write(path) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for group in _groups(blocks):
            arrays = []
            for name, column in first.items():
                parts = [np.asarray(b[name], getattr(column, "dtype", object)) for b in group]
                arrays.append(pa.array(np.concatenate(parts), kind(column), from_pandas=True))
            writer.write_table(pa.table(arrays, schema=schema))


def _groups(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    group, cells = [], 0
    for block in blocks:
        group.append(block)
        if (cells := cells + sum(map(len, block.values()))) >= GROUP_CELLS:
            yield group
            group, cells = [], 0
    if group:
        yield group
