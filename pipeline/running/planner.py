"""Deciding what to compute, and dividing it into work units."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import compress, count
from operator import not_

from ...data_manifests import Clip
from ..graph.keys import Digests, Part, clip_key
from ..graph.nodes import Graph
from ..graph.specs import Spec
from ..store.folder import Store

# A unit is lost whole if its worker dies, so it is kept to a few minutes of work at the most.
UNIT_CLIPS = 256
UNIT_BYTES = 48 << 20
TEXT_BYTES = 20_000  # a recording of this size is as much work as a clip of text alone
SEGMENT_BYTES_PER_SECOND = 200_000


@dataclass
class Job:
    """What to do for one clip. The tuples hold feature keys."""

    clip: Clip
    digests: Digests
    signatures: dict[str, str]
    """The state of each file when its digest was taken."""
    compute: tuple[str, ...]
    replay: tuple[str, ...]
    keep: tuple[str, ...]
    weight: float
    """An estimate of the work, in bytes of media."""


@dataclass
class Unit:
    store: str
    graph: Graph
    """Of the features that some job here lacks."""
    idle: frozenset[str]
    """The nodes that no clip of the run has rows for, which need not be loaded."""
    jobs: list[Job]


@dataclass
class Plan:
    store: Store
    specs: Mapping[str, Spec]
    graph: Graph
    keys: dict[str, str]
    """The key of each feature name."""
    clips: list[tuple[Clip, Digests]]
    """Every clip whose files could be read."""
    clip_keys: dict[tuple[Part, ...], list[str]] = field(default_factory=dict)
    """Their keys, by the parts that a feature reads."""
    jobs: list[Job] = field(default_factory=list)
    twins: dict[str, str] = field(default_factory=dict)
    """For each clip with the same content as another, the id of the one that is computed."""
    idle: frozenset[str] = frozenset()
    """The nodes that no job has rows for, such as face networks on sound alone."""

    def unit(self, jobs: list[Job]) -> Unit:
        wanted = {key for job in jobs for key in job.keep}
        graph = self.graph.subgraph(self.specs[n] for n, key in self.keys.items() if key in wanted)
        return Unit(str(self.store.root), graph, self.idle, jobs)

    def specs_to_load(self) -> list[Spec]:
        computed = {key for job in self.jobs for key in job.compute}
        return [self.graph[key].spec for key in computed - self.idle]

    def units(self, workers: int) -> Iterator[Unit]:
        """Units that shrink towards the end, so that all workers finish together."""
        left = sum(job.weight for job in self.jobs)
        least = min(left / (16 * workers), UNIT_BYTES / 32)
        jobs: list[Job] = []
        weight = 0.0
        # Long recordings go first, and the segments of one stay together.
        for job in sorted(self.jobs, key=_order):
            share = left if workers == 1 else max(left / (2 * workers), least)
            if jobs and (len(jobs) == UNIT_CLIPS or weight + job.weight > min(share, UNIT_BYTES)):
                yield self.unit(jobs)
                left, jobs, weight = left - weight, [], 0.0
            jobs.append(job)
            weight += job.weight
        if jobs:
            yield self.unit(jobs)


def _order(job: Job) -> tuple[float, str, float]:
    whole = job.clip.start is None and job.clip.end is None
    return -(job.weight if whole else UNIT_BYTES), job.clip.path, job.clip.start or 0


def make_plan(
    clips: list[tuple[Clip, Digests]],
    specs: Mapping[str, Spec],
    graph: Graph,
    store: Store,
    signatures: Mapping[str, str],
) -> Plan:
    """Find what the store lacks. Nothing upstream of a stored feature is planned."""
    plan = Plan(store, specs, graph, {name: graph.add(spec) for name, spec in specs.items()}, clips)
    targets = tuple(dict.fromkeys(plan.keys.values()))
    storable = [node for node in graph.values() if node.spec.dtype]
    indexes = [(node.key, node.reads, store.shards(node.key).index) for node in storable]
    all_reads = {node.reads for node in storable}

    @cache
    def steps(absent: frozenset[str]) -> tuple[tuple[str, ...], ...]:
        compute, replay = absent.intersection(targets), set()
        for node in reversed(graph.values()):
            for key in node.inputs if node.key in compute else ():
                if key in absent or not graph[key].spec.dtype:
                    compute |= {key}
                else:
                    replay.add(key)
        keep = {key for key in compute if key in targets or graph[key].spec.keep}
        return tuple(tuple(k for k in graph if k in keys) for keys in (compute, replay, keep))

    plan.clip_keys = {reads: [clip_key(reads, *pair) for pair in clips] for reads in all_reads}
    lacking_by_row: dict[int, set[str]] = defaultdict(set)
    for key, reads, index in indexes:
        for row in compress(count(), map(not_, map(index.__contains__, plan.clip_keys[reads]))):
            lacking_by_row[row].add(key)
    first: dict[tuple[str, ...], str] = {}
    for row in sorted(lacking_by_row):
        (clip, digests), absent = clips[row], frozenset(lacking_by_row[row])
        keys = {reads: plan.clip_keys[reads][row] for reads in all_reads}
        compute, replay, keep = steps(absent)
        if not compute:
            continue
        twin = first.setdefault((*keep, *(keys[graph[key].reads] for key in keep)), clip.id)
        if twin != clip.id:
            plan.twins[clip.id] = twin
            continue
        states = {path: signatures[path] for path in clip.files}
        weight = float(signatures[clip.path].partition(":")[0]) + 1 if clip.path else TEXT_BYTES
        if clip.end is not None:
            weight = min(weight, abs(clip.end - (clip.start or 0)) * SEGMENT_BYTES_PER_SECOND)
        plan.jobs.append(Job(clip, digests, states, compute, replay, keep, weight))
    for key, node in graph.items():
        lacking = [job.clip for job in plan.jobs if key in job.compute]
        if lacking and not node.spec.prepare(lacking):
            plan.idle |= {key}
    return plan
