"""Deciding what to compute, and dividing it into work units."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress, count
from operator import not_
from typing import NamedTuple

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


class Pass(NamedTuple):
    """One reading of a clip's media. The tuples hold feature keys, each after its inputs."""

    compute: tuple[str, ...]
    replay: tuple[str, ...]


@dataclass
class Job:
    """What to do for one clip."""

    clip: Clip
    digests: Digests
    signatures: dict[str, str]
    """The state of each file when its digest was taken."""
    passes: tuple[Pass, ...]
    """Any prerequisites, then the rest."""
    keep: tuple[str, ...]
    weight: float
    """An estimate of the work, in bytes of media."""

    @property
    def compute(self) -> set[str]:
        return {key for one in self.passes for key in one.compute}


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
    subgraphs: dict[frozenset[str], Graph] = field(default_factory=dict)

    def unit(self, jobs: list[Job]) -> Unit:
        wanted = frozenset(key for job in jobs for key in job.keep)
        if wanted not in self.subgraphs:
            specs = (self.specs[name] for name, key in self.keys.items() if key in wanted)
            self.subgraphs[wanted] = self.graph.subgraph(specs)
        return Unit(str(self.store.root), self.subgraphs[wanted], self.idle, jobs)

    def specs_to_load(self) -> list[Spec]:
        computed = {key for job in self.jobs for key in job.compute}
        return [self.graph[key].spec for key in computed - self.idle]

    def units(self, workers: int) -> Iterator[Unit]:
        """Units that shrink towards the end, so that all workers finish together."""
        left = sum(job.weight for job in self.jobs)
        # Many workers get larger units, since the driver hands out only so many in a second.
        least = min(left / (16 * workers), UNIT_BYTES / 32 * max(1, workers / 32))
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


def passes_for(
    graph: Graph, wanted: Collection[str], absent: Collection[str], clip: Clip
) -> tuple[Pass, ...]:
    """How to compute these nodes. What is not `absent` from the store is replayed."""
    compute, replay, earlier = set(wanted), set(), set()
    for node in reversed(graph.values()):
        if node.key not in compute:
            continue
        for key in node.inputs:
            (compute if key in absent or not graph[key].spec.dtype else replay).add(key)
        earlier.update(node.needs(clip))
    lacking = earlier.intersection(absent)
    compute -= lacking
    last = Pass(
        *(tuple(key for key in graph if key in keys) for keys in (compute, replay | earlier))
    )
    return (*passes_for(graph, lacking, absent, clip), last) if lacking else (last,)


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
    target_reads = {graph[key].reads for key in targets}
    plan.clip_keys = {reads: [clip_key(reads, *pair) for pair in clips] for reads in target_reads}
    lacking_rows: set[int] = set()
    for key in targets:
        stored = map(store.shards(key).index.__contains__, plan.clip_keys[graph[key].reads])
        lacking_rows.update(compress(count(), map(not_, stored)))
    first: dict[tuple[str, ...], str] = {}
    known: dict[object, tuple[tuple[Pass, ...], tuple[str, ...]]] = {}
    indexes = [(node, store.shards(node.key).index) for node in storable if lacking_rows]
    all_reads = {node.reads for node in storable}
    for row in sorted(lacking_rows):
        clip, digests = clips[row]
        keys = {reads: clip_key(reads, clip, digests) for reads in all_reads}
        absent = frozenset(node.key for node, index in indexes if keys[node.reads] not in index)
        case = absent, tuple(node.needs(clip) for node in storable if node.prerequisites)
        if case not in known:
            passes = passes_for(graph, absent.intersection(targets), absent, clip)
            computed = (key for one in passes for key in one.compute)
            known[case] = passes, tuple(k for k in computed if k in targets or graph[k].spec.keep)
        passes, keep = known[case]
        twin = first.setdefault((*keep, *(keys[graph[key].reads] for key in keep)), clip.id)
        if twin != clip.id:
            plan.twins[clip.id] = twin
            continue
        states = {path: signatures[path] for path in clip.files}
        weight = float(signatures[clip.path].partition(":")[0]) + 1 if clip.path else TEXT_BYTES
        if clip.end is not None:
            weight = min(weight, abs(clip.end - (clip.start or 0)) * SEGMENT_BYTES_PER_SECOND)
        plan.jobs.append(Job(clip, digests, states, passes, keep, weight))
    lacking: dict[str, list[Clip]] = defaultdict(list)
    for job in plan.jobs:
        for key in job.compute:
            lacking[key].append(job.clip)
    plan.idle = frozenset(
        k for k in graph if k in lacking and not graph[k].spec.prepare(lacking[k])
    )
    return plan
