"""`extract --dry-run`: what would be computed, why, and at what cost."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ...data_manifests import Clip
from ...pipeline import ClipError, Store, clip_key
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Job, Plan, passes_for
from ...pipeline.store.clip_tables import Member
from ...pipeline.store.versions import Contents
from .report import Failure
from .request import Request, with_arguments_of
from .run import run_plainly
from .update import Update

TRIAL_CLIPS = 3
TRIAL_SECONDS = 20


@dataclass
class FeatureForecast:
    cached: int
    to_compute: int
    why: dict[str, int]
    """Clips to compute, by cause."""
    bytes: int


@dataclass
class Forecast:
    dataset: str
    clips: int
    cached: int
    to_compute: int
    failed: list[Failure]
    """Clips whose files cannot be read. Decoding may find more."""
    removed: list[str]
    missing: list[str]
    replaced: list[str]
    relabelled: list[str]
    listed_elsewhere: list[str]
    """These five are as in `ExtractReport`."""
    features: dict[str, FeatureForecast]
    workers: int
    estimated_seconds: float
    estimated_bytes: int


@with_arguments_of(Request)
def forecast(request: Request) -> Forecast:
    """Plan an extraction and leave the store as it is.

    Time and disk are scaled up from a trial on a few of the clips, in a temporary folder.
    """
    update = Update(request)
    plan, earlier = update.plan(), update.before
    members = {member.clip.id: member for member in earlier.members}
    found = runtimes(request.device, request.workers, plan.specs_to_load())
    seconds, sizes = _trial(plan, replace(request, workers=1, progress=None))
    jobs = {job.clip.id: job for job in plan.jobs}
    clips = {clip.id: clip for clip, _ in plan.clips}
    jobs |= {twin: replace(jobs[first], clip=clips[twin]) for twin, first in plan.twins.items()}
    forecasts = {}
    for name, key in plan.keys.items():
        before = earlier.features.get(name)
        changes = ", ".join(_changes(before.identity, plan.graph[key].identity)) if before else ""
        cause = f"changed {changes}" if changes else None if before else "new feature"
        lacking = [job for job in jobs.values() if key in job.keep]
        why = Counter(
            _cause(job, name, cause, earlier, members.get(job.clip.id)) for job in lacking
        )
        size = round(sizes[key] * sum(key in job.keep for job in plan.jobs))
        forecasts[name] = FeatureForecast(len(clips) - len(lacking), len(lacking), dict(why), size)
    return Forecast(
        dataset=update.name,
        clips=len(update.source.clips),
        cached=len(clips) - len(jobs),
        to_compute=len(jobs),
        failed=[Failure(*pair) for pair in sorted(update.unread.items())],
        removed=update.preview.removed,
        missing=update.preview.missing,
        replaced=update.preview.replaced,
        relabelled=update.preview.relabelled,
        listed_elsewhere=update.preview.listed_elsewhere,
        features=forecasts,
        workers=len(found),
        estimated_seconds=round(seconds / max(1, min(len(found), len(plan.jobs))), 1),
        estimated_bytes=round(sum(sizes[key] for job in plan.jobs for key in job.keep)),
    )


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    """The settings in which two identities differ, upstream ones included."""
    kind = new["kind"]
    if old["kind"] != kind:
        yield f"{old['kind']} to {kind}"
        return
    for name in old["fields"] | new["fields"]:
        before, value = old["fields"].get(name), new["fields"].get(name)
        if (
            isinstance(value, dict)
            and isinstance(before, dict)
            and before.get("method") == value.get("method")
        ):
            differing = (key for key in value if before.get(key) != value[key])
            yield from (
                f"{kind}.{name}.{key} from {before.get(key)} to {value[key]}" for key in differing
            )
        elif before != value:
            yield f"{kind}.{name} from {before} to {value}"
    parts = ("weights", "version", "prerequisites")
    yield from (f"{kind}'s {part}" for part in parts if old.get(part) != new.get(part))
    for pair in zip(old["inputs"], new["inputs"], strict=False):
        yield from _changes(*pair)


def _cause(
    job: Job, name: str, of_feature: str | None, earlier: Contents, before: Member | None
) -> str:
    if before is None:
        return "failed before" if job.clip.id in earlier.failed else "new clip"
    if of_feature:
        return of_feature
    for part in earlier.features[name].reads:
        if clip_key([part], before.clip, before.digests) != clip_key([part], job.clip, job.digests):
            if part not in ("video", "audio"):
                return f"changed {part}"
            same = getattr(before.digests, part) == getattr(job.digests, part)
            return "changed segment" if same else "changed media"
    return "not in the store"


def _shortened(clip: Clip) -> tuple[Clip, float]:
    """The start of a long clip, and how many times longer the whole is."""
    from ...features.media.container import probe

    start, end = clip.start or 0, clip.end
    with suppress(ClipError):
        end = end or probe(clip.path, clip.fps).duration
    if end is None or end - start <= TRIAL_SECONDS:
        return clip, 1
    return replace(clip, end=start + TRIAL_SECONDS), (end - start) / TRIAL_SECONDS


def _trial(plan: Plan, request: Request) -> tuple[float, Counter[str]]:
    """Seconds for all jobs on one worker, and each feature's bytes for one clip."""
    ordered = sorted(plan.jobs, key=lambda job: job.weight)
    count = min(TRIAL_CLIPS, len(ordered))
    jobs, scale, sizes = [], 0.0, Counter()
    for job in (ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)):
        clip, times = _shortened(job.clip)
        # The temporary store has nothing to replay, so that is computed too, and not counted.
        wanted = set(job.keep).intersection(plan.keys.values())
        jobs.append(
            replace(job, clip=clip, passes=passes_for(plan.graph, wanted, plan.graph, clip))
        )
        scale += times / count
    if not jobs:
        return 0, sizes
    with tempfile.TemporaryDirectory(prefix="emofeat-trial-") as folder:
        report = run_plainly(replace(plan, store=Store(folder).create(), jobs=jobs), request)
        for key in plan.graph:
            if tried := sum(key in job.keep for job in jobs):
                shards = Store(folder).shards(key).paths()
                sizes[key] = round(scale * sum(path.stat().st_size for path in shards) / tried)
    kinds = {plan.graph[key].spec.kind for job in plan.jobs for key in job.compute}
    spent = sum(seconds for stage, seconds in report.stages.items() if stage in kinds)
    return spent * scale * len(plan.jobs) / count, sizes
