"""`extract`: plan, compute what is missing, and publish the dataset."""

import os
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from importlib import import_module

from ...data_manifests import InputError, counted, paused_gc, unique_name
from ...pipeline import Spec, lease, write_json
from ...pipeline.care.compacting import after_extraction
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Plan, Unit
from ...pipeline.running.pool import Pool, summed
from ...pipeline.running.units import UnitReport
from ...pipeline.store.folder import writing
from ..orchestration.prefect_server import prefect_api, starting_server, users_url
from .report import ExtractReport, summarise
from .request import Request, with_arguments_of
from .update import Update


@with_arguments_of(Request)
def extract(request: Request) -> ExtractReport:
    """Compute what the store lacks, as a Prefect flow on Dask. A clip that fails is reported."""
    return run_extraction(request, run_flow)


@with_arguments_of(Request)
def extract_here(request: Request) -> ExtractReport:
    """`extract` with the same worker processes but no Prefect or Dask: quicker for a few clips."""
    if request.scheduler:
        raise InputError("extract_here runs on this machine. Use extract for a scheduler.")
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
        if plan.jobs:
            with writing(store.root):
                store.check_writable()
            done = compute(plan, request)
            store.refresh()
        twins = {
            twin: done.failed[first] for twin, first in plan.twins.items() if first in done.failed
        }
        with writing(store.root):
            report = summarise(
                update, plan, done.failed | twins, update.publish(done.failed | twins)
            )
            report.stages = {stage: round(spent, 3) for stage, spent in sorted(done.stages.items())}
            for text, count in done.remarks.items():
                report.notes.append(f"In {counted(count, 'clip')} of those computed, {text}.")
            report.seconds = round(time.time() - began, 3)
            report.startup_seconds = round(min(done.began - began, report.seconds), 3)
            if plan.jobs:
                # Clips that only left or went missing are named in the dataset's versions.
                record = asdict(replace(report, removed=[], missing=[], replaced=[], stranded={}))
                write_json(
                    store.layout.runs / f"{unique_name()}.json",
                    record | {"keys": plan.keys},
                    indent=2,
                )
    if plan.jobs:
        after_extraction(store, {key for job in plan.jobs for key in job.keep})
    return report


def _local_pool(plan: Plan, request: Request) -> tuple[Pool, list[Unit]]:
    found = runtimes(request.device, request.workers, plan.specs_to_load())
    units = list(plan.units(len(found)))
    return Pool(found[: len(units)]), units


def run_plainly(plan: Plan, request: Request) -> UnitReport:
    pool, units = _local_pool(plan, request)
    pool.progress = _counting(plan, request)
    with closing(pool):
        return pool.run(units)


def _counting(plan: Plan, request: Request) -> Callable[[int, int], None]:
    """Turns each unit's count of finished clips into the run's progress."""
    progress, done = request.progress or (lambda done, total: None), {}

    def advance(number: int, clips: int) -> None:
        done[number] = max(clips, done.get(number, 0))
        progress(sum(list(done.values())), len(plan.jobs))

    progress(0, len(plan.jobs))
    return advance


def run_flow(plan: Plan, request: Request) -> UnitReport:
    advance = _counting(plan, request)
    with ExitStack() as stack:
        local = None
        if request.scheduler is None:
            local = pool, units = _local_pool(plan, request)
            stack.callback(pool.close)
            pool.progress = advance
            # Units do not wait for Prefect and Dask. Their tasks take them over later.
            futures = [pool.submit(number, unit) for number, unit in enumerate(units)]
            if users_url() is None and _ends_soon(futures):
                return summed(futures)
        stack.enter_context(starting_server())
        # In the main thread, Python would swallow a Ctrl-C that lands in its import machinery.
        with paused_gc(), ThreadPoolExecutor(1) as thread:
            thread.submit(import_module, ".flow", __package__).result()
        from ..orchestration import dask_cluster
        from . import flow

        api, run = stack.enter_context(prefect_api()), unique_name()
        if local:
            cluster = dask_cluster.local(run, *local)
        else:
            cluster = dask_cluster.existing(
                run, str(request.scheduler), plan, request.device, request.workers, api.url
            )
        return flow.run(stack.enter_context(cluster), plan, advance, api.has_ui)


def _ends_soon(futures: list[Future[UnitReport]]) -> bool:
    """Wait a while. Starting a Prefect server costs more than a short run's whole work."""
    seconds = float(os.environ.get("EMOFEAT_PREFECT_AFTER_SECONDS", 30))
    finished, running = wait(futures, seconds, FIRST_EXCEPTION)
    return not running or any(future.exception() for future in finished)
