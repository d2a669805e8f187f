"""What an extraction did."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from typing import Any

from ...data_manifests import paused_gc
from ...pipeline import same_meaning
from ...pipeline.running.planner import Plan
from ...pipeline.store.changes import ClipChanges
from ...pipeline.store.updating import SourceOutcome
from .update import Update


@dataclass(frozen=True)
class Failure:
    id: str
    reason: str


@dataclass(frozen=True)
class FeatureCounts:
    """Numbers of clips. An empty clip also counts as computed or as cached."""

    computed: int
    cached: int
    empty: dict[str, int]
    """By reason."""


@dataclass
class ExtractReport(ClipChanges):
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
    new_settings: list[str] = field(default_factory=list)
    """Features that the dataset had with other settings."""
    seconds: float = 0.0
    startup_seconds: float = 0.0
    """The part of `seconds` before the first clip was begun."""
    stages: dict[str, float] = field(default_factory=dict)
    """Seconds by stage, summed over the workers."""
    notes: list[str] = field(default_factory=list)

    def as_record(self) -> dict[str, Any]:
        """What the store keeps of this run. Changed clips are named in the dataset's versions."""
        return asdict(replace(self, **asdict(ClipChanges())))


@paused_gc()
def summarise(
    update: Update, plan: Plan, failed: Mapping[str, str], outcome: SourceOutcome
) -> ExtractReport:
    work = {job.clip.id: job.keep for job in plan.jobs}
    work |= {twin: work[first] for twin, first in plan.twins.items()}
    work = {id: keys for id, keys in work.items() if id not in failed}
    computed = Counter(key for keys in work.values() for key in keys)
    done = len(plan.clips) - len(failed)
    succeeded, features = [clip.id not in failed for clip, _ in plan.clips], {}
    for name, key in plan.keys.items():
        keys = list(compress(plan.clip_keys[plan.graph[key].reads], succeeded))
        empty = plan.store.shards(key).coverage(keys).empty
        features[name] = FeatureCounts(computed[key], done - computed[key], empty)
    after = outcome.contents.features
    return ExtractReport(
        store=str(plan.store.root),
        dataset=update.name,
        clips=len(plan.clips) + len(update.unread) + len(update.waiting),
        computed=len(work),
        cached=done - len(work),
        failed=[Failure(*pair) for pair in sorted({**update.unread, **failed}.items())],
        waiting=update.waiting,
        features=features,
        new_settings=[
            name
            for name, feature in update.before.features.items()
            if not same_meaning(feature.identity, after.get(name, feature).identity)
            and feature.kind != "imported"
        ],
        notes=list(update.source.notes),
        **outcome.clip_changes(),
    )
