"""`run_unit` computes one unit. Every way of running an extraction calls it."""

import math
import platform
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from statistics import mode
from typing import Any, NoReturn

from ...data_manifests import InputError
from ..digests import signature
from ..graph.identity import digest_of, identity_of
from ..graph.keys import clip_key
from ..graph.nodes import Graph, Node
from ..graph.rows import Row, Rows
from ..graph.specs import ClipError, Runtime
from ..store.folder import Store
from .engine import ClipRun, Engine, Stopwatch
from .gpu_client import current_device
from .planner import Job, Unit

# A unit of bulky results, such as crops of every frame, is committed in parts of this size.
HELD_BYTES = 256 << 20
RECORDED = ("emofeat", "av", "numpy", "openvino", "torch", "timm", "transformers")
OPENCV = [f"opencv{a}-python{b}" for a in ("", "-contrib") for b in ("", "-headless")]

_operators: dict[tuple[str, str, Runtime], Callable[..., Any]] = {}
_stores: dict[str, Store] = {}


@dataclass
class UnitReport:
    failed: dict[str, str] = field(default_factory=dict)
    """The reason for each failed clip, by id."""
    stages: dict[str, float] = field(default_factory=dict)
    """Seconds of a worker's time."""
    transient: list[str] = field(default_factory=list)
    """Failed clips whose error was transient, and which should be retried."""
    remarks: Counter[str] = field(default_factory=Counter)
    """The number of clips with each."""
    began: float = math.inf
    """When the first clip was started, once everything was loaded; seconds since the epoch."""
    on_gpu: bool = False
    """Whether the worker's networks were on a GPU at the end."""

    def add(self, other: UnitReport) -> None:
        self.failed |= other.failed
        self.remarks += other.remarks
        for stage, seconds in other.stages.items():
            self.stages[stage] = self.stages.get(stage, 0) + seconds
        self.began = min(self.began, other.began)
        self.on_gpu |= other.on_gpu


@cache
def _versions() -> dict[str, str]:
    installed = (found for n in (*RECORDED, *OPENCV) for found in metadata.distributions(name=n))
    return {"python": platform.python_version()} | {one.name: one.version for one in installed}


def load_operators(unit: Unit, runtime: Runtime) -> dict[str, Callable[..., Any]]:
    """The operators that a unit needs, each loaded once in a process."""
    needed = {key for job in unit.jobs for key in job.compute}
    operators: dict[str, Callable[..., Any]] = dict.fromkeys(needed & unit.idle, _idle)
    for key in needed - unit.idle:
        node, spec = unit.graph[key], unit.graph.as_read_by(key, needed)
        known = (key, digest_of(spec.recipe()), runtime)
        if known not in _operators:
            _operators[known] = spec.load(runtime)
            if identity_of(spec) != node.identity:
                del _operators[known]
                raise InputError(
                    f"The weights or code of {node.spec.kind} on {platform.node()} are not those "
                    "that this run was planned with. Give every machine the same, and run again."
                )
        operators[key] = _operators[known]
    return operators


def _idle(_clip: object, *inputs: Iterator[Row]) -> NoReturn:
    """In place of an operator whose inputs were expected to be empty. Passes on their reason."""
    for rows in inputs:
        next(rows, None)
    raise ClipError("its header could not be read when the run was planned; run again")


def _replay(root: str, node: Node, job: Job) -> Rows:
    key = clip_key(node.reads, job.clip, job.digests)
    if root not in _stores or key not in _stores[root].shards(node.key):
        _stores[root] = Store(root)
    return _stores[root].shards(node.key).read(key)


def _changed(job: Job) -> bool:
    try:
        return any(signature(path)[0] != before for path, before in job.signatures.items())
    except OSError:
        return True


def _fail_other_shapes(stored: tuple[int, ...] | None, key: str, runs: list[ClipRun]) -> None:
    """A feature's rows have one shape: that of those stored, else of most clips here."""
    results = ((clip, clip.results.get(key)) for clip in runs if not clip.failure)
    shapes = [(clip, result.shape) for clip, result in results if result and result.length]
    usual = mode(shape for _, shape in shapes) if stored is None and shapes else stored
    for clip, shape in shapes:
        if shape != usual:
            kind = key.rpartition("-")[0]
            clip.failure = f"{kind} gave rows of shape {shape}, and for other clips {usual}"


def _commit(store: Store, graph: Graph, runs: list[ClipRun], device: str) -> None:
    for clip in runs:
        if _changed(clip.job):
            clip.failure = "its file changed during the run; run again once it is complete"
    for key in graph:
        _fail_other_shapes(store.shards(key).row_shape(), key, runs)
    provenance = {"device": device, "machine": platform.machine(), **_versions()}
    for key, node in graph.items():
        results = {
            clip_key(node.reads, clip.job.clip, clip.job.digests): clip.results[key]
            for clip in runs
            if not clip.failure and key in clip.results
        }
        if results:
            store.shards(key).write(graph.feature(key), results, provenance)
    for clip in runs:
        for result in clip.results.values():
            result.discard()


def run_unit(
    unit: Unit, runtime: Runtime, at: Callable[[int], None] = lambda index: None
) -> UnitReport:
    """Compute a unit's jobs and commit a shard for each feature. A bad clip fails alone.

    `at` gets the index of the current job as each starts, and every half second of progress.
    """
    index, report = 0, UnitReport()
    watch = Stopwatch(lambda: at(min(index, len(unit.jobs) - 1)))
    loading = time.perf_counter()
    graph, operators = unit.graph, load_operators(unit, runtime)
    report.began, watch.since = time.time(), time.perf_counter()
    watch.seconds["load"] = watch.since - loading
    while index < len(unit.jobs):
        engine = Engine(graph, operators, partial(_replay, unit.store), runtime, watch)
        runs: list[ClipRun] = []
        held, first_device = 0, current_device(runtime)
        while index < len(unit.jobs) and held < HELD_BYTES:
            at(index)
            runs.append(engine.start(unit.jobs[index]))
            held += sum(result.nbytes() for result in runs[-1].results.values())
            index += 1
        engine.finish()
        watch.switch_to("store")
        # The networks may have moved to a GPU while these clips were computed.
        device = "+".join(sorted({first_device, current_device(runtime)}))
        _commit(Store(unit.store).require(), graph, runs, device)
        watch.switch_to("other")
        report.failed |= {clip.job.clip.id: clip.failure for clip in runs if clip.failure}
        report.remarks.update(text for c in runs if not c.failure for text in c.remarks)
        report.transient += [clip.job.clip.id for clip in runs if clip.transient]
    report.stages, report.on_gpu = dict(watch.seconds), current_device(runtime) != "cpu"
    return report
