"""Features read once from the store, and served as padded batches.

Each feature is one array of all rows, so a batch is one gather. It lives on the device if it fits,
else in memory, else in a temporary file that is streamed.
"""

import itertools
import mmap
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from ...data_manifests import InputError
from ...pipeline import Rows, StoredClip, cache_folder
from ...pipeline.running.limits import usable_memory
from .batches import Batch, Reading, Series
from .inputs import Input
from .labels import Labelled

MOST_HELD_BYTES = 1.5e9  # the system still caches a file of more, in memory that it can take back
Timed = tuple[np.ndarray, np.ndarray]
"""Values, and their starts and ends."""


@dataclass(frozen=True)
class PackedRows:
    """Every example's rows of one feature, end to end, then a row of zeros to pad with."""

    values: Tensor
    times: Tensor
    """On the host."""
    offsets: np.ndarray
    streamed: bool = False
    mapping: mmap.mmap | None = None
    """The file that holds `values`, if they are not in memory."""
    centres: Tensor | None = None
    """A mean row for each group, which is removed as rows are gathered."""
    centre_of: np.ndarray | None = None
    """Each example's group."""

    @classmethod
    def of(cls, series: Series) -> PackedRows:
        values, times = (
            torch.cat([part[series.mask], torch.zeros_like(part[0, :1])])
            for part in (series.values, series.times)
        )
        return cls(values, times.cpu(), np.cumsum([0, *series.mask.sum(1).tolist()]))

    def timing(self, indices: np.ndarray) -> Series:
        """On the host, with each row's index as its value."""
        first = self.offsets[indices, None]
        lengths = self.offsets[indices + 1, None] - first
        steps = np.arange(max(1, lengths.max()))
        real = steps < lengths
        index = torch.from_numpy(np.where(real, first + steps, len(self.values) - 1))
        times = self.times.index_select(0, index.view(-1)).unflatten(0, index.shape)
        return Series(index, torch.from_numpy(real), times)

    def gather(self, indices: np.ndarray, timing: Series | None = None) -> Series:
        device = self.values.device
        on_host = timing or self.timing(indices)
        index, mask, times = (part.to(device, non_blocking=True) for part in on_host)
        values = self.values.index_select(0, index.view(-1)).unflatten(0, index.shape)
        if self.mapping is not None:  # or every page that was read would count as ours
            self.mapping.madvise(mmap.MADV_DONTNEED)
        series = Series(values, mask, times)
        if self.centres is None or self.centre_of is None:
            return series
        groups = torch.from_numpy(self.centre_of[indices]).to(device, non_blocking=True)
        return series.having(values - self.centres[groups, None])

    def part(self, index: Any) -> PackedRows:
        """The same part of every row, such as one layer."""
        centres = None if self.centres is None else self.centres[:, index]
        return replace(self, values=self.values[:, index], centres=centres)

    def means(self, groups: np.ndarray) -> Tensor:
        """The mean row of each group's examples. `groups` are numbered from 0."""
        shape = (groups.max() + 1, *self.values.shape[1:])
        total = self.values.new_zeros(shape, dtype=torch.float32)
        for indices in np.array_split(np.arange(len(groups)), len(groups) // 64 + 1):
            series = self.gather(indices)
            means = series._replace(values=series.values.float()).mean()
            total.index_add_(0, torch.from_numpy(groups[indices]).to(total.device), means)
        counts = np.bincount(groups, np.diff(self.offsets) > 0).clip(1)
        return total / total.new_tensor(counts).reshape(-1, *[1] * (total.ndim - 1))


class _Memory:
    """How many more bytes of features fit in host and device memory."""

    def __init__(self, device: torch.device, limit: float | None) -> None:
        self.device = device
        usual = min(usable_memory() / 4, MOST_HELD_BYTES)
        self.host = usual if limit is None else limit
        self.gpu = torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else 0


class _RowPacker:
    def __init__(self, shape: tuple[int, ...], memory: _Memory) -> None:
        self.shape, self.memory = shape, memory
        self.dtype = np.dtype(np.float32)
        self.held = bytearray()
        self.file: IO[bytes] | None = None
        self.times: list[np.ndarray] = []
        self.offsets = [0]

    def add(self, rows: Timed | None) -> None:
        if rows is not None:
            if not self.offsets[-1]:
                self.dtype = rows[0].dtype
            self._write(np.ascontiguousarray(rows[0], self.dtype))
            self.times.append(rows[1])
        self.offsets.append(self.offsets[-1] + (0 if rows is None else len(rows[0])))

    def _write(self, values: np.ndarray) -> None:
        if self.file is None and values.nbytes > self.memory.host:
            # Not the system's temporary folder, which is often held in memory.
            cache_folder().mkdir(parents=True, exist_ok=True)
            self.file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 - see `finish`
            self.file.write(self.held)
            self.memory.host += len(self.held)
            self.held = bytearray()
        if self.file is None:
            self.held += values.data
            self.memory.host -= values.nbytes
        else:
            self.file.write(values.data)

    def finish(self) -> PackedRows:
        self._write(np.zeros(self.shape, self.dtype))
        mapping = None
        if self.file is not None:
            with self.file:
                self.file.flush()
                mapping = mmap.mmap(self.file.fileno(), 0)
        flat = np.frombuffer(mapping or self.held, self.dtype)
        values = torch.from_numpy(flat.reshape(-1, *self.shape))
        times = torch.from_numpy(np.concatenate([*self.times, np.zeros((1, 2))]))
        on_gpu = flat.nbytes < self.memory.gpu
        if on_gpu:
            self.memory.gpu -= flat.nbytes
            values = values.to(self.memory.device)
        streamed = not on_gpu and (self.file is not None or self.memory.device.type == "cuda")
        return PackedRows(values, times, np.array(self.offsets), streamed, mapping)


@dataclass(frozen=True)
class Examples:
    """Clips, or windows of clips where labels are per frame. Subsets share their tables."""

    tables: dict[str, PackedRows]
    frames: PackedRows | None
    spans: Tensor
    """On the host."""
    targets: Tensor
    weights: Tensor
    clips: np.ndarray
    """For each example, the index of its clip. `groups` has the index of its speaker group."""
    groups: np.ndarray
    indices: np.ndarray
    """The indices of the examples in this subset."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def target(self) -> Tensor:
        return self.targets[self.indices]

    @property
    def weight(self) -> Tensor:
        return self.weights[self.indices]

    @property
    def clip(self) -> np.ndarray:
        return self.clips[self.indices]

    @property
    def group(self) -> np.ndarray:
        return self.groups[self.indices]

    def take(self, which: np.ndarray) -> Examples:
        return replace(self, indices=self.indices[which])

    def of_clips(self, clips: np.ndarray) -> Examples:
        return self.take(np.isin(self.clip, clips))

    def only(self, *names: str) -> Examples:
        return replace(self, tables={name: self.tables[name] for name in names})

    def part(self, name: str, index: Any) -> Examples:
        return replace(self, tables={name: self.tables[name].part(index)})

    def grouped(self, groups: np.ndarray) -> Examples:
        """With a speaker group for each of the first clips. Any others share the group -1."""
        return replace(self, groups=np.append(groups, -1)[self.clips.clip(max=len(groups))])

    def normalised(self, groups: Sequence[str], source: Examples) -> Examples:
        """Remove the mean that each clip's group has among the examples of `source`."""
        numbers, tables = np.unique(groups, return_inverse=True)[1], {}
        for name, table in self.tables.items():
            centres = source.tables[name].means(numbers[source.clips])
            tables[name] = replace(table, centres=centres, centre_of=numbers[self.clips])
        return replace(self, tables=tables)

    def derive(self, features: Mapping[str, Series]) -> Examples:
        """The same examples with other features, such as a fitted first stage's outputs."""
        tables = {name: PackedRows.of(series) for name, series in features.items()}
        own = self.spans[self.indices], self.target, self.weight, self.clip, self.group
        return Examples(tables, None, *own, np.arange(len(self)))

    def batch(self, indices: np.ndarray) -> Batch:
        timing = {name: table.timing(indices) for name, table in self.tables.items()}
        features = {name: self.tables[name].gather(indices, own) for name, own in timing.items()}
        device, span = self.targets.device, self.spans[indices]
        index = torch.from_numpy(indices).to(device, non_blocking=True)
        return Batch(
            features,
            span.to(device, non_blocking=True),
            self.targets[index],
            self.frames and self.frames.gather(indices),
            weight=self.weights[index],
            on_host=Batch(timing, span, span[:, :0]),
        )

    def batches(self, size: int, order: np.ndarray | None = None) -> Iterator[Batch]:
        """Batches of near-equal size. Streamed ones are fetched while the last is in use."""
        indices = self.indices if order is None else self.indices[order]
        parts = np.array_split(indices, -(-len(indices) // size)) if len(indices) else []
        if not any(table and table.streamed for table in (*self.tables.values(), self.frames)):
            yield from map(self.batch, parts)
            return
        device = self.targets.device

        def fetch(part: np.ndarray) -> Batch:
            return self.batch(part).pin_memory() if device.type == "cuda" else self.batch(part)

        with ThreadPoolExecutor(1) as pool:
            yield from (batch.to(device) for batch in pool.map(fetch, parts, buffersize=1))


def valid_rows(clip: StoredClip, item: Input) -> Timed | None:
    rows: Rows | None = clip.get(item.name)
    if rows is None or not rows.valid.any():
        return None
    if (rows.values.shape[1:] or (1,)) != item.shape:
        raise InputError(
            f"Clip '{clip.record.id}' has {item.name} rows of shape {rows.values.shape[1:]}, and "
            f"the model reads {item.shape}. Extract or import it as it was for training."
        )
    values, times = rows.values.reshape(-1, *item.shape), np.stack([rows.start, rows.end], 1)
    if values.dtype not in (np.float16, np.float32, np.uint8):
        values = values.astype(np.float32)
    if values.dtype == np.float32 and not np.isfinite(values[rows.valid]).all():
        raise InputError(
            f"Clip '{clip.record.id}' has a value in {item.name} that is not a finite number. "
            "Fix it, or leave that feature out of --features."
        )
    return (values, times) if rows.valid.all() else (values[rows.valid], times[rows.valid])


def span_of(rows: Mapping[Input, Timed | None]) -> tuple[float, float]:
    """The seconds that a clip's rows cover. Imported single rows may have no real times."""
    for single in (False, True):
        times = [found[1] for item, found in rows.items() if found and item.single == single]
        if times:
            start, end = min(t[0, 0] for t in times), max(t[-1, 1] for t in times)
            if np.isfinite(end - start) and end > start:
                return float(start), float(end)
    return 0.0, 1.0


def _within(rows: Timed | None, start: float, end: float) -> Timed | None:
    """The rows whose centres lie in a window or, if there are none, the rows that overlap it."""
    if rows is None:
        return None
    values, times = rows
    first, last = np.searchsorted(times.sum(1), [2 * start, 2 * end])
    if first == last:
        first = np.searchsorted(times[:, 1], start, "right")
        last = np.searchsorted(times[:, 0], end)
    return (values[first:last], times[first:last]) if first < last else None


def read_examples(
    clips: Sequence[Labelled],
    readings: Mapping[Input, Reading],
    device: torch.device,
    *,
    window: float | None = None,
    memory: float | None = None,
) -> Examples:
    """One example for each clip, or for each `window` seconds of it. `memory` is in bytes."""
    room = _Memory(device, memory)
    writers = {item: _RowPacker(how.shape(item.shape), room) for item, how in readings.items()}
    per_frame = clips[0].times is not None
    frames = _RowPacker(clips[0].truth.shape[1:], room)
    spans, targets, owners = [], [], []
    for clip_index, clip in enumerate(clips):
        rows = {item: valid_rows(clip.stored, item) for item in readings}
        start, end = span_of(rows)
        if clip.times is not None:  # windows fall as they do when there are no labels
            start, end = min(start, clip.times[0, 0]), max(end, clip.times[-1, 1])
        edges = np.linspace(start, end, 1 + max(1, round((end - start) / (window or np.inf))))
        for span in itertools.pairwise(edges):
            truth = clip.truth
            if clip.times is not None:
                if (labelled := _within((truth, clip.times), *span)) is None:
                    continue
                frames.add(labelled)
                truth = labelled[0]
            for item, found in rows.items():
                if found and item.single and len(found[0]) == 1:
                    found = found[0], np.array([span])
                elif window:
                    found = _within(found, *span)
                writers[item].add(found and readings[item].apply(*found))
            spans.append(span)
            targets.append(truth.mean(0))
            owners.append(clip_index)
    return Examples(
        {item.name: writer.finish() for item, writer in writers.items()},
        frames.finish() if per_frame else None,
        torch.tensor(np.array(spans)),
        torch.tensor(np.array(targets), device=device),
        torch.tensor([clips[owner].weight for owner in owners], device=device),
        np.array(owners),
        np.array(owners),
        np.arange(len(owners)),
    )
