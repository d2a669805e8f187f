"""A dataset as a flat table: a row for each clip, or for each step of a clock."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ...data_manifests.tables.flat import Block
from ..graph.rows import Rows, value_names
from ..store.datasets import StoredClip
from .formats import NUMBERS, Column, clip_table, joined

NARROW = 128  # features without column names are taken by default up to this many values
STEPS_AT_ONCE = 2000
SLIVER = 1e-3  # seconds by which a row may reach into a step through rounding alone


def is_readable(column: Column) -> bool:
    """Whether a flat table takes this feature without being asked."""
    return bool(column.feature.columns) or math.prod(column.shape) <= NARROW


def _names(column: Column) -> list[str]:
    names = value_names(column.shape, column.feature.columns, is_empty=not any(column.lengths))
    return [f"{column.name}_{name}" for name in names]


def _measured(column: Column, rows: Rows) -> np.ndarray:
    """(rows, values), NaN where nothing was measured."""
    if not len(rows):
        return np.zeros((0, len(_names(column))), np.float32)
    values = rows.values.reshape(len(rows), -1).astype(np.float32)
    values[~rows.valid] = np.nan
    for pair in column.feature.measured_where.items():
        measured, condition = map((column.feature.columns or ()).index, pair)
        values[values[:, condition] == 0, measured] = np.nan
    return values


def _records(clips: Sequence[StoredClip]) -> dict[str, Any]:
    table = clip_table(clips)
    return {n: np.array(cells, float) if n in NUMBERS else cells for n, cells in table.items()}


def by_clip(clips: Sequence[StoredClip], columns: Sequence[Column]) -> Iterator[Block]:
    """Each value's mean and standard deviation over a clip's valid rows."""
    records = _records(clips)
    for first in range(0, max(1, len(clips)), STEPS_AT_ONCE):
        entries = range(first, min(len(clips), first + STEPS_AT_ONCE))
        block = {name: cells[first : entries.stop] for name, cells in records.items()}
        for column in columns:
            each = map(column.rows, entries)
            if column.is_text:
                block = joined(block, {column.name: [_text(rows, rows.valid) for rows in each]})
                continue
            names = [f"{name}_{what}" for name in _names(column) for what in ("mean", "std")]
            table = np.array([_statistics(_measured(column, rows)) for rows in each], "f4")
            block = joined(block, dict(zip(names, table.reshape(-1, len(names)).T, strict=True)))
        yield block


def _means(values: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The weighted mean of the values that are not NaN, between each pair of row indices."""
    known = ~np.isnan(values) * weights[:, None]
    means, filled = np.full((len(edges) - 1, values.shape[1]), np.nan), edges[:-1] < edges[1:]
    weighted = np.where(known > 0, values * known, 0)
    sums, totals = (np.add.reduceat(part, edges[:-1][filled]) for part in (weighted, known))
    with np.errstate(invalid="ignore"):
        means[filled] = sums / totals
    return means


def _statistics(values: np.ndarray) -> np.ndarray:
    equally, edges = np.ones(len(values)), np.array([0, len(values)])
    mean = _means(values, equally, edges)
    return np.vstack([mean, np.sqrt(_means((values - mean) ** 2, equally, edges))]).T.ravel()


def _text(rows: Rows, which: np.ndarray) -> str | None:
    return " ".join(text for text, _ in groupby(rows.values[which].tolist())) or None


def _overlaps(rows: Rows, start: float, every: float, count: int) -> tuple[np.ndarray, ...]:
    """Each pair of a step and a valid row that overlap, in order of step, and by how long."""
    first = np.floor((rows.start + SLIVER - start) / every).clip(0, count).astype(int)
    stop = np.ceil((rows.end - SLIVER - start) / every).clip(0, count).astype(int)
    sizes = (stop - first).clip(0) * rows.valid
    row = np.repeat(np.arange(len(rows)), sizes)
    step = first[row] + np.arange(len(row)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    begins = start + step * every
    seconds = np.minimum(rows.end[row], begins + every) - np.maximum(rows.start[row], begins)
    order = np.argsort(step, kind="stable")
    return step[order], row[order], seconds.clip(SLIVER)[order]


def _repeated(cells: Any, entry: int, count: int) -> Any:
    return np.full(count, cells[entry]) if isinstance(cells, np.ndarray) else [cells[entry]] * count


def by_step(
    clips: Sequence[StoredClip], columns: Sequence[Column], every: float
) -> Iterator[Block]:
    """Each value's mean over each step, which starts at `time` on the recording's clock."""
    records = _records(clips)
    names = {column: _names(column) for column in columns}
    if not clips:
        yield records
    for entry, clip in enumerate(clips):
        stored = [column.rows(entry) for column in columns]
        start = clip.record.start or 0
        last = max((rows.end.max() for rows in stored if len(rows)), default=0)
        end = min(last, clip.record.end or math.inf)
        count = max(1, math.ceil((end - SLIVER - start) / every))
        overlaps = [_overlaps(rows, start, every, count) for rows in stored]
        pairs = zip(columns, stored, strict=True)
        values = [None if column.is_text else _measured(column, rows) for column, rows in pairs]
        for first in range(0, count, STEPS_AT_ONCE):
            steps = np.arange(first, min(count, first + STEPS_AT_ONCE))
            block = {name: _repeated(cells, entry, len(steps)) for name, cells in records.items()}
            block = joined(block, {"time": (start + steps * every).round(6)})
            for column, rows, own, numbers in zip(columns, stored, overlaps, values, strict=True):
                edges = np.searchsorted(own[0], [*steps, steps[-1] + 1])
                row, seconds = (part[edges[0] : edges[-1]] for part in own[1:])
                edges -= edges[0]
                if numbers is None:
                    during = np.split(row, edges[1:-1])
                    added = {column.name: [_text(rows, which) for which in during]}
                else:
                    means = _means(numbers[row], seconds, edges).astype(np.float32)
                    added = dict(zip(names[column], means.T, strict=True))
                block = joined(block, added)
            yield block
