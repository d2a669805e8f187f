"""What an extraction did."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from ...pipeline import Part, clip_key
from ...pipeline.running.planner import Plan


@dataclass(frozen=True)
class Failure:
    id: str
    reason: str


@dataclass(frozen=True)
class FeatureCounts:
    """Clips. Those that are empty are also among the computed or the cached."""

    computed: int
    cached: int
    empty: dict[str, int]
    """By reason."""


@dataclass
class ExtractReport:
    store: str
    dataset: str
    clips: int
    computed: int
    """Clips for which anything was computed."""
    cached: int
    failed: list[Failure]
    waiting: list[str]
    """Clips left for the next run, because their files were still being written."""
    features: dict[str, FeatureCounts]
    seconds: float = 0.0
    startup_seconds: float = 0.0
    """The part of `seconds` before the first clip was begun."""
    stages: dict[str, float] = field(default_factory=dict)
    """Seconds by stage, summed over the workers."""
    notes: list[str] = field(default_factory=list)


def summarise(plan: Plan, dataset: str, failed: Mapping[str, str]) -> ExtractReport:
    work = {job.clip.id: job.keep for job in plan.jobs}
    work |= {twin: work[first] for twin, first in plan.twins.items()}
    work = {id: keys for id, keys in work.items() if id not in failed}
    done = [(clip, digests) for clip, digests in plan.clips if clip.id not in failed]
    computed = Counter(key for keys in work.values() for key in keys)

    @cache
    def clip_keys(reads: tuple[Part, ...]) -> list[str]:
        return [clip_key(reads, *pair) for pair in done]

    features = {}
    for name, key in plan.keys.items():
        empty = plan.store.shards(key).coverage(clip_keys(plan.graph[key].reads)).empty
        features[name] = FeatureCounts(computed[key], len(done) - computed[key], empty)
    return ExtractReport(
        store=str(plan.store.root),
        dataset=dataset,
        clips=len(done) + len(failed) + len(plan.waiting),
        computed=len(work),
        cached=len(done) - len(work),
        failed=[Failure(id, reason) for id, reason in sorted(failed.items())],
        waiting=plan.waiting,
        features=features,
    )
