"""Runs a graph over clips: one pass over each clip feeds all of its features.

Rows are pushed downstream as they are made, so nothing holds more of a clip than it chooses to.
Scanners are written as generators that pull from their inputs; each runs in a greenlet, which is
set aside whenever the input that it wants has no row yet.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from greenlet import getcurrent, greenlet

from ..graph.keys import clip_key, declared_fields
from ..graph.nodes import Graph, Node
from ..graph.rows import Row, Rows
from ..graph.specs import ClipError, Empty, Mapper, Remark, Runtime
from ..store.shards import Result
from .planner import Job, Pass

BATCH_BYTES = 64 << 20


class Stopwatch:
    """Times each stage, and calls `alive` every half second to show progress."""

    def __init__(self, alive: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.stage = "other"
        self.since = self.reported = time.perf_counter()
        self.alive = alive

    def switch_to(self, stage: str) -> str:
        now, previous = time.perf_counter(), self.stage
        self.seconds[previous] += now - self.since
        self.stage, self.since = stage, now
        if now - self.reported > 0.5:
            self.reported = now
            self.alive()
        return previous


class ClipRun:
    """One clip on its way through the graph."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.results = {key: Result() for key in job.keep}
        self.remarks: set[str] = set()
        self.failure: str | None = None
        self.transient = False
        """Whether the failure came from reading or writing, and may not happen again."""


class Channel:
    """A queue of rows from one node to the next."""

    def __init__(self, reader: NodeRun) -> None:
        self.reader = reader
        self.rows: deque[Row] = deque()
        self.closed = False
        self.reason: str | None = None

    def __iter__(self) -> Iterator[Row]:
        while self.rows or not self.closed:
            if self.rows:
                yield self.rows.popleft()
            else:
                getcurrent().parent.switch()  # pyright: ignore[reportOptionalMemberAccess]
        if self.reason:
            raise Empty(self.reason)


class NodeRun:
    """The state of one node while it processes one clip."""

    def __init__(self, node: Node, clip: ClipRun, stage: str, watch: Stopwatch) -> None:
        self.node, self.clip, self.stage, self.watch = node, clip, stage, watch
        self.result: Result | None = None
        self.outputs: list[Channel] = []
        self.any_valid = False
        self.done = False
        self.worker: greenlet | None = None

    def wake(self) -> None:
        if self.worker is not None and not self.worker.dead:
            previous = self.watch.switch_to(self.stage)
            self.worker.parent = getcurrent()
            self.worker.switch()
            self.watch.switch_to(previous)

    def wanted(self) -> bool:
        if self.done or self.clip.failure:
            return False
        return self.result is not None or any(not out.reader.done for out in self.outputs)

    def scan(self, make: Callable[[], Iterable[Row | Rows | Remark]]) -> None:
        """Send all of an operator's rows downstream, then close this node."""
        try:
            for item in make() if self.wanted() else ():
                if isinstance(item, Remark):
                    self.clip.remarks.add(item.text)
                else:
                    self.emit(item)
                if not self.wanted():
                    break
        except Empty as reason:
            self.close(str(reason))
        except Exception as error:
            self.fail(error)
        self.close()

    def emit(self, item: Row | Rows) -> None:
        if self.node.spec.dtype:
            item = self.as_stored(item if isinstance(item, Rows) else Rows.stack([item]))
            if self.result is not None:
                self.result.append(item)
        self.any_valid |= bool(item.valid.any() if isinstance(item, Rows) else item.valid)
        for output in self.outputs:
            if not output.reader.done:
                output.rows.extend(item if isinstance(item, Rows) else [item])
                output.reader.wake()

    def as_stored(self, rows: Rows) -> Rows:
        """Rows in their stored type. Consumers then get the same values fresh or from the store."""
        if self.node.spec.dtype == "any":
            return rows
        with np.errstate(over="ignore"):
            values = rows.values.astype(self.node.spec.dtype, copy=False)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            overflowed = np.isfinite(rows.values).all()
            fault = f"too large for {values.dtype}" if overflowed else "not finite"
            raise ClipError(f"{self.stage} gave values that are {fault}")
        return replace(rows, values=values)

    def fail(self, error: Exception) -> None:
        unexpected = f"{self.stage}: {type(error).__name__}: {error}"
        reason = str(error) if isinstance(error, ClipError) else unexpected
        if self.clip.failure is None:
            self.clip.failure = reason
            self.clip.transient = isinstance(error, OSError) or isinstance(error.__cause__, OSError)

    def close(self, reason: str | None = None) -> None:
        if self.done:
            return
        self.done = True
        reason = reason or (None if self.any_valid else self.node.spec.empty)
        if reason and self.result is not None:
            self.result.discard(reason)
        for output in self.outputs:
            output.closed, output.reason = True, reason
            output.reader.wake()


Batch = list[tuple[NodeRun, Row]]


class Batcher:
    """Gathers rows for one mapper, from any number of clips, in order.

    With a `background` thread, one batch runs there while the next is being decoded.
    """

    def __init__(
        self, operator: Callable[..., Any], size: int, background: Executor | None
    ) -> None:
        self.operator, self.size, self.background = operator, size, background
        self.waiting: Batch = []
        self.ended: list[NodeRun] = []
        self.bytes = 0
        self.running: tuple[Batch, Callable[[], list[Any]], list[NodeRun]] | None = None

    def feed(self, step: NodeRun, rows: Channel) -> None:
        try:
            for row in rows:
                self.waiting.append((step, row))
                self.bytes += getattr(row.value, "nbytes", 0)
                if len(self.waiting) >= self.size or self.bytes >= BATCH_BYTES:
                    self.launch()
        except Empty as reason:
            step.close(str(reason))
        self.ended.append(step)

    def apply(self, batch: Batch) -> list[Any]:
        return list(self.operator([row.value for _, row in batch])) if batch else []

    def launch(self) -> None:
        self.collect()
        batch = [(step, row) for step, row in self.waiting if step.wanted()]
        work = partial(self.apply, batch)
        values = self.background.submit(work).result if self.background else work
        self.running = batch, values, self.ended
        self.waiting, self.ended, self.bytes = [], [], 0
        if self.background is None:
            self.collect()

    def collect(self) -> None:
        if self.running is not None:
            (batch, values, ended), self.running = self.running, None
            self.deliver(batch, values)
            for step in ended:
                step.close()

    def deliver(self, batch: Batch, values: Callable[[], list[Any]]) -> None:
        steps = list(dict.fromkeys(step for step, _ in batch))
        try:
            mapped = list(zip(batch, values(), strict=True))
        except Exception as error:
            for step in steps:
                if len(steps) > 1:  # find out whose rows it was
                    own = [pair for pair in batch if pair[0] is step]
                    self.deliver(own, partial(self.apply, own))
                elif isinstance(error, Empty):
                    step.close(str(error))
                else:
                    step.fail(error)
            return
        for (step, row), value in mapped:
            try:
                if not step.done and value is not None:
                    step.emit(row._replace(value=value))
            except Exception as error:
                step.fail(error)


class Engine:
    def __init__(
        self,
        graph: Graph,
        operators: Mapping[str, Callable[..., Any]],
        replay: Callable[[Node, Job], Rows],
        runtime: Runtime,
        watch: Stopwatch,
    ) -> None:
        self.graph, self.operators, self.replay, self.watch = graph, operators, replay, watch
        self.background = ThreadPoolExecutor(1) if runtime.gpu_address else None
        self.kept: dict[tuple[str, str], Result] = {}
        """By feature and clip key: what later passes and clips can replay before it is stored."""
        self.batchers: dict[str, Batcher] = {}
        for key, node in graph.items():
            if key in operators and isinstance(node.spec, Mapper):
                size = runtime.batch_size * node.spec.batch_factor
                self.batchers[key] = Batcher(operators[key], size, self.background)

    def start(self, job: Job) -> ClipRun:
        """Push a clip through the graph. Its last rows may wait for a batch until `finish`."""
        clip = ClipRun(job)
        for one in job.passes:
            self._run(clip, one)
        return clip

    def _run(self, clip: ClipRun, one: Pass) -> None:
        job, keys = clip.job, (*one.replay, *one.compute)
        steps = {key: NodeRun(self.graph[key], clip, "store", self.watch) for key in keys}
        sources = []
        for key, step in steps.items():
            kept = self.kept.get(self._place(step)) if step.node.spec.keep else None
            if kept or key not in one.compute:
                step.worker = greenlet(partial(step.scan, partial(self._stored, step, kept)))
                sources.append(step)
                if kept:
                    clip.results[key] = kept
                continue
            step.stage, step.result = step.node.spec.kind, clip.results.get(key)
            upstream = step.node.inputs + step.node.needs(job.clip)
            channels = [Channel(step) for _ in upstream]
            for source, channel in zip(upstream, channels, strict=True):
                steps[source].outputs.append(channel)
            step.worker = greenlet(partial(self._work, step, channels))
            if not channels:
                sources.append(step)
        self._wake(sources, steps)
        for step in steps.values():
            if step.node.spec.keep and step.done and step.result and not clip.failure:
                self.kept[self._place(step)] = step.result

    def _wake(self, sources: list[NodeRun], steps: Mapping[str, NodeRun]) -> None:
        """Video goes last. An operator that waited for anything else would hold every frame."""
        videos = [s for s in sources if s.node.spec.dtype is None and "video" in s.node.reads]
        for step in sources:
            if step not in videos:
                step.wake()
        for key, step in steps.items():
            if videos and key in self.batchers and step.outputs and "video" not in step.node.reads:
                self._flush(key)
        for step in videos:
            step.wake()

    def _place(self, step: NodeRun) -> tuple[str, str]:
        return step.node.key, clip_key(step.node.reads, step.clip.job.clip, step.clip.job.digests)

    def _stored(self, step: NodeRun, kept: Result | None) -> list[Rows]:
        rows = kept.rows() if kept else self.replay(step.node, step.clip.job)
        if rows.reason:
            raise Empty(rows.reason)
        return [rows]

    def _work(self, step: NodeRun, inputs: list[Channel]) -> None:
        key = step.node.key
        if key in self.batchers:
            self.batchers[key].feed(step, *inputs)
        else:
            clip = declared_fields(step.node.reads, step.clip.job.clip)
            step.scan(lambda: self.operators[key](clip, *map(iter, inputs)))
        for channel in inputs:
            channel.rows.clear()

    def _flush(self, key: str) -> None:
        previous = self.watch.switch_to(self.graph[key].spec.kind)
        self.batchers[key].launch()
        self.batchers[key].collect()
        self.watch.switch_to(previous)

    def finish(self) -> None:
        for key in self.batchers:
            self._flush(key)
        if self.background:
            self.background.shutdown()
