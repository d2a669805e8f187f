"""`extract`: plan, compute what is missing, and publish the dataset."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module

from ...data_manifests import InputError, counted, paused_gc, unique_name
from ...pipeline import Spec, clip_key, lease, write_json
from ...pipeline.care.compacting import after_extraction
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Job, Plan, Unit
from ...pipeline.running.pool import Pool, summed
from ...pipeline.running.units import UnitReport
from ...pipeline.store.folder import writing
from ..orchestration.prefect_server import PrefectLostError, recording, users_url
from .report import ExtractReport, summarise
from .request import Request, with_arguments_of
from .update import Update

log = logging.getLogger("emofeat")


@with_arguments_of(Request)
def extract(request: Request) -> ExtractReport:
    """Compute what the store lacks. A clip that fails is reported."""
    return run_extraction(request, run_as_requested)


@with_arguments_of(Request)
def extract_here(request: Request) -> ExtractReport:
    """`extract` that never uses Prefect, even inside a flow or with `PREFECT_API_URL` set."""
    if request.scheduler or request.ui:
        raise InputError("extract_here never uses Prefect. Use extract for a scheduler or the UI.")
    return run_extraction(request, run_plainly)


def run_extraction(
    request: Request,
    compute: Callable[[Plan, Request], UnitReport],
    specs: dict[str, Spec] | None = None,
) -> ExtractReport:
    began, update = time.time(), Update(request, specs)
    store = update.store
    with writing(store.root):
        store.create()
    with lease(store, update.graph):
        plan, done = update.plan(), UnitReport()
        update.memo.save()
        if plan.jobs or request.ui:  # the UI also shows a run that had nothing to compute
            with writing(store.root):
                store.check_writable()
            log.debug("Computing %s.", counted(len(plan.jobs), "clip"))
            try:
                done = compute(plan, request)
            except InputError as error:
                raise _after_publishing(update, plan, error) from error
            store.refresh()
        failed = done.failed.copy()
        failed |= {twin: failed[first] for twin, first in plan.twins.items() if first in failed}
        with writing(store.root):
            report = summarise(update, plan, failed, update.publish(failed))
            report.stages = {stage: round(spent, 3) for stage, spent in sorted(done.stages.items())}
            for text, count in done.remarks.items():
                report.notes.append(f"In {counted(count, 'clip')} of those computed, {text}.")
            report.seconds = round(time.time() - began, 3)
            report.startup_seconds = round(min(done.began - began, report.seconds), 3)
            if plan.jobs:
                record = report.as_record() | {"keys": plan.keys}
                write_json(store.layout.runs / f"{unique_name()}.json", record, indent=2)
    if plan.jobs:
        after_extraction(store, {key for job in plan.jobs for key in job.keep})
    return report


def _after_publishing(update: Update, plan: Plan, error: InputError) -> InputError:
    """Publish the clips that a run finished before it had to stop. Returns the error to raise."""
    (store := update.store).refresh()

    def is_finished(job: Job) -> bool:
        keys = ((key, clip_key(plan.graph[key].reads, job.clip, job.digests)) for key in job.keep)
        return all(own in store.shards(key) for key, own in keys)

    left = {job.clip.id for job in plan.jobs if not is_finished(job)}
    if not (count := len(plan.jobs) - len(left)):
        return error
    left |= {twin for twin, first in plan.twins.items() if first in left}
    try:
        update.publish(dict.fromkeys(sorted(left), "the run stopped before it was computed"))
    except InputError, OSError:  # the store itself may be the cause
        return error
    return InputError(
        f"{error} {count:,} of {counted(len(plan.jobs), 'clip')} were finished and published. Run "
        "again for the rest."
    )


def _local_pool(plan: Plan, request: Request) -> tuple[Pool, list[Unit]]:
    found = runtimes(request.device, request.workers, plan.specs_to_load())
    units = list(plan.units(len(found)))
    pool = Pool(found[: max(1, len(units))])
    pool.progress = _Progress(plan, request)
    return pool, units


def run_plainly(plan: Plan, request: Request) -> UnitReport:
    pool, units = _local_pool(plan, request)
    with closing(pool):
        return pool.run(units)


class _Progress:
    """Turns each unit's count of finished clips into the run's progress."""

    def __init__(self, plan: Plan, request: Request) -> None:
        self.show = request.progress or (lambda done, total: None)
        self.done, self.total, self.by_unit = 0, len(plan.jobs), Counter()
        self.lock = threading.Lock()
        if self.total:
            self.show(0, self.total)

    def __call__(self, number: int, clips: int) -> None:
        with self.lock:
            self.done += max(0, clips - self.by_unit[number])
            self.by_unit[number] = max(clips, self.by_unit[number])
            self.show(self.done, self.total)


def run_as_requested(plan: Plan, request: Request) -> UnitReport:
    """Run as a Prefect flow on Dask if the request or the environment asks for one."""
    if request.scheduler:
        return _run_as_flow(plan, request, None, [])
    if not (request.ui or users_url()):
        return run_plainly(plan, request)
    pool, units = _local_pool(plan, request)
    with closing(pool):
        # The units start at once, and each one's Prefect task waits for its result.
        futures = [pool.submit(number, unit) for number, unit in enumerate(units)]
        try:
            return _run_as_flow(plan, request, pool, units)
        except PrefectLostError as error:
            log.warning("%s The run goes on without it.", error)
        return summed(futures)


def _run_as_flow(plan: Plan, request: Request, pool: Pool | None, units: list[Unit]) -> UnitReport:
    """Run on a local Dask cluster around this pool, or without a pool on the request's cluster."""
    # In the main thread, Python would swallow a Ctrl-C that lands in its import machinery.
    with paused_gc(), ThreadPoolExecutor(1) as thread:
        thread.submit(import_module, ".flow", __package__).result()
    from ..orchestration import dask_cluster
    from . import flow

    if pool:
        starting = dask_cluster.local(unique_name(), pool, units)
    else:
        how = str(request.scheduler), plan, request.device, request.workers
        starting = dask_cluster.existing(unique_name(), *how)
    with recording(), starting as cluster:
        return flow.run(cluster, plan, pool.progress if pool else _Progress(plan, request))
