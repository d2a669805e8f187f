"""`extract --dry-run`: what would be computed, why, and at what cost."""

import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from ...data_manifests import Clip
from ...features.media.container import seconds_of
from ...pipeline import Store, clip_key
from ...pipeline.graph.identity import differences
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Job, Plan, passes_for
from ...pipeline.running.pool import Pool
from ...pipeline.store.changes import ClipChanges, note_lost_imports
from ...pipeline.store.clip_tables import Member
from ...pipeline.store.versions import Contents
from .report import Failure
from .request import Request, with_arguments_of
from .update import Update

TRIAL_CLIPS = 3
TRIAL_SECONDS = 20
WARM_UP_SECONDS = 0.5


@dataclass
class FeatureForecast:
    cached: int
    to_compute: int
    why: dict[str, int]
    """Clips to compute, by cause."""
    bytes: int


@dataclass
class Forecast(ClipChanges):
    dataset: str
    clips: int
    cached: int
    to_compute: int
    failed: list[Failure]
    """Clips whose files cannot be read. Decoding may find more."""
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
    note_lost_imports(update.store, earlier, update.preview)
    members = {member.clip.id: member for member in earlier.members}
    found = runtimes(request.device, request.workers, plan.specs_to_load())
    seconds, sizes = _trial(plan, request.device, len(found))
    jobs = {job.clip.id: job for job in plan.jobs}
    clips = {clip.id: clip for clip, _ in plan.clips}
    jobs |= {twin: replace(jobs[first], clip=clips[twin]) for twin, first in plan.twins.items()}
    forecasts = {}
    for name, key in plan.keys.items():
        before = earlier.features.get(name)
        changes = before and ", ".join(differences(before.identity, plan.graph[key].identity))
        cause = f"changed {changes}" if changes else None if before else "new feature"
        lacking = [job for job in jobs.values() if key in job.keep]
        causes = (_cause(job, name, cause, earlier, members.get(job.clip.id)) for job in lacking)
        why = Counter(causes)
        size = round(sizes[key] * sum(key in job.keep for job in plan.jobs))
        forecasts[name] = FeatureForecast(len(clips) - len(lacking), len(lacking), dict(why), size)
    return Forecast(
        dataset=update.name,
        clips=len(update.source.clips),
        cached=len(clips) - len(jobs),
        to_compute=len(jobs),
        failed=[Failure(*pair) for pair in sorted(update.unread.items())],
        features=forecasts,
        workers=len(found),
        estimated_seconds=round(seconds / max(1, min(len(found), len(plan.jobs))), 1),
        estimated_bytes=round(sum(sizes[key] for job in plan.jobs for key in job.keep)),
        **update.preview.clip_changes(),
    )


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
    """Cut a long clip to its start. Also returns how many times longer the whole clip is."""
    if (seconds := seconds_of(clip)) <= TRIAL_SECONDS:
        return clip, 1
    return replace(clip, end=(clip.start or 0) + TRIAL_SECONDS), seconds / TRIAL_SECONDS


def _recording(clip: Clip) -> tuple[str, ...]:
    """Return the files that a segment is cut from, or nothing if the clip is a whole file."""
    return (clip.path, clip.audio_path or "") if clip.start or clip.end else ()


def _trial(plan: Plan, device: str, workers: int) -> tuple[float, Counter[str]]:
    """Estimate the seconds of all workers together, and each feature's bytes for one clip."""
    ordered = sorted(plan.jobs, key=lambda job: job.weight)
    count = min(TRIAL_CLIPS, len(ordered))
    jobs, scale, sizes = [], 0.0, Counter()
    for job in (ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)):
        clip, times = _shortened(job.clip)
        # The temporary store has nothing to replay, so that is computed too, and not counted.
        wanted = set(job.keep).intersection(plan.keys.values())
        passes = passes_for(plan.graph, wanted, plan.graph, clip)
        jobs.append(replace(job, clip=clip, passes=passes))
        scale += times / count
    if not jobs:
        return 0, sizes
    with tempfile.TemporaryDirectory(prefix="emofeat-trial-") as folder:
        trial = replace(plan, store=Store(Path(folder, "trial")).create(), jobs=jobs)
        stages, opening = _timed(trial, Store(Path(folder, "warm-up")).create(), device)
        for key in plan.graph:
            if tried := sum(key in job.keep for job in jobs):
                shards = trial.store.shards(key).paths()
                sizes[key] = round(scale * sum(path.stat().st_size for path in shards) / tried)
    kinds = {plan.graph[key].spec.kind for job in plan.jobs for key in job.compute}
    spent = sum(stages[kind] for kind in kinds) * scale * len(plan.jobs) / count
    # A recording is opened by each worker that gets some of its segments.
    units = Counter(p for unit in plan.units(workers) for p in {j.clip.path for j in unit.jobs})
    return spent + opening * sum(min(n, workers) for n in units.values()), sizes


def _timed(trial: Plan, scratch: Store, device: str) -> tuple[Counter[str], float]:
    """Run the trial. Returns its seconds by stage, and the mean seconds to open a recording.

    A worker does some work only once for a recording, such as decoding all of an MP3. A warm-up
    on a moment of the recording does that work, so that it is not counted for every segment.
    """
    stages, openings = Counter(), []
    jobs = sorted(trial.jobs, key=lambda job: _recording(job.clip))
    with closing(Pool(runtimes(device, 1, trial.specs_to_load()))) as pool:
        for recording, group in groupby(jobs, key=lambda job: _recording(job.clip)):
            first, *_ = own = list(group)
            moment = replace(first.clip, end=(first.clip.start or 0) + WARM_UP_SECONDS)
            warm_up = replace(trial, store=scratch).unit([replace(first, clip=moment)])
            cold = pool.run([warm_up]).stages
            openings.append(cold.get("audio", 0) + cold.get("video", 0) if recording else 0)
            stages.update(pool.run([trial.unit(own)]).stages)
    return stages, sum(openings) / len(openings)
