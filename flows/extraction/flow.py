"""The Prefect flow of an extraction: one task for each work unit."""

import contextvars
import logging
import math
import pickle
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
from prefect import flow, task
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed
from prefect_dask.task_runners import DaskTaskRunner

from ...data_manifests import InputError, counted
from ...pipeline.running.planner import Plan
from ...pipeline.running.units import UnitReport
from ..orchestration import dask_cluster

MOST_FAILURES_SHOWN = 500
CLIPS_FAILED = "ClipsFailed"
BAR_SECONDS, FETCH_SECONDS, SILENT_SECONDS = 2, 5, 50
log = logging.getLogger("emofeat")


# The store records what is finished, so Prefect has nothing to cache or keep.
@task(cache_policy=NO_CACHE, persist_result=False, task_run_name="unit-{number}")
def extract_unit(
    run: str, device: str, workers: int | None, number: int, unit: bytes
) -> UnitReport:
    return dask_cluster.work(run, device, workers, number, pickle.loads(unit))


@dataclass
class _Run:
    cluster: dask_cluster.Cluster
    advance: Callable[[int, int], None]
    total: UnitReport = field(default_factory=UnitReport)
    finished: SimpleQueue[int | None] = field(default_factory=SimpleQueue)
    """Each finished unit's number. None asks the flow to stop."""
    is_whole: bool = False
    error: InputError | None = None


# Prefect sends the flow's parameters with every task, so the units are kept here instead.
_runs: dict[str, _Run] = {}


@flow(name="emofeat-extract", persist_result=False, validate_parameters=False)
def extraction(run: str, store: str, features: list[str], clips: int) -> Any:
    return _drive(run, clips)  # Prefect pickles this function with every global that it uses


class _ProgressBar:
    """In Prefect's UI. It is not worth a request for each unit, nor a run."""

    def __init__(self, clips: int) -> None:
        self.id: Any = create_progress_artifact(0, description=f"{clips} clips")
        self.clips, self.due = clips, 0.0

    def show(self, done: int) -> None:
        if time.monotonic() >= self.due or (done == self.clips and self.due < math.inf):
            self.due = math.inf
            with suppress(Exception):
                update_progress_artifact(self.id, 100 * done / self.clips)
                self.due = time.monotonic() + BAR_SECONDS


def _drive(run: str, clips: int) -> Any:
    state, running = _runs[run], {}
    try:
        is_whole = _hand_out(state, clips, running)
    except InputError as error:
        state.error = error
        return Failed(message=str(error))
    finally:
        for future in running.values():  # or Prefect would wait for them
            with suppress(Exception):
                future.wrapped_future.cancel()
    if not is_whole:
        return Failed(name="Stopped", message="The run was stopped.")
    state.is_whole = True
    if not (failed := state.total.failed):
        return Completed(message=f"Computed {counted(clips, 'clip')}.")
    show_failures(failed)
    return Failed(name=CLIPS_FAILED, message=f"{len(failed)} of {counted(clips, 'clip')} failed.")


def _hand_out(state: _Run, clips: int, running: dict[int, Any]) -> bool:
    """Keep the cluster busy until every unit is done. False if the run is stopped first."""
    cluster, finished, done = state.cluster, state.finished, 0
    bar, units = _ProgressBar(clips), enumerate(cluster.units)
    left, heard = len(cluster.units), time.monotonic()
    while left:
        for number, unit in islice(units, max(0, cluster.width() - len(running))):
            packed = cloudpickle.dumps(unit)  # or Prefect and Dask would each walk every clip
            arguments = cluster.run, cluster.device, cluster.workers, number, packed
            running[number] = future = extract_unit.submit(*arguments)
            future.wrapped_future.add_done_callback(lambda _, it=number: finished.put(it))  # pyright: ignore
        try:
            if (number := finished.get(timeout=1)) is None:
                return False
        except Empty:
            if time.monotonic() - heard > SILENT_SECONDS:
                log.info("Waiting for %s of work.", counted(len(running), "unit"))
                heard = time.monotonic()
            continue
        if not _has_arrived(running[number]):
            finished.put(number)
            continue
        state.total.add(running.pop(number).result())
        left, heard, done = left - 1, time.monotonic(), done + len(cluster.units[number].jobs)
        state.advance(number, len(cluster.units[number].jobs))
        bar.show(done)
    return True


def _has_arrived(future: Any) -> bool:
    """Whether a finished task's report is here. Its worker may have left with it."""
    if future.wrapped_future.status in ("error", "cancelled"):
        raise InputError(f"The Dask cluster lost a unit of work ({_why_lost(future)}).")
    try:
        future.result(FETCH_SECONDS, raise_on_failure=False)
    except TimeoutError:
        return False
    return True


def _why_lost(future: Any) -> object:
    try:
        return future.wrapped_future.exception(5)
    except BaseException as error:  # a cancelled future raises asyncio's own
        return error


def run(
    cluster: dask_cluster.Cluster, plan: Plan, advance: Callable[[int, int], None]
) -> UnitReport:
    state = _runs[cluster.run] = _Run(cluster, advance)
    runner: Any = DaskTaskRunner(client_kwargs={"security": cluster.client.security})

    def run_flow() -> None:
        parameters = cluster.run, str(plan.store.root), list(plan.keys), len(plan.jobs)
        with cluster.client.as_current():  # the task runner uses the current client's cluster
            outcome = extraction.with_options(task_runner=runner)(*parameters, return_state=True)
        if outcome.name != CLIPS_FAILED and not state.error:
            outcome.result()  # raises what ended the flow

    # In the main thread, Ctrl-C and SIGTERM would land anywhere inside Prefect, which may turn
    # them into other errors. Here they land in a wait, and the flow is then asked to stop.
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(contextvars.copy_context().run, run_flow).result()
            finally:
                state.finished.put(None)
    except Exception as error:
        if not (state.is_whole or state.error):
            raise
        log.warning("Prefect could not record the end of this run (%s).", error)
    finally:
        del _runs[cluster.run]
    if state.error:
        raise state.error
    return state.total


def show_failures(failed: dict[str, str]) -> None:
    rows = [{"clip": id, "reason": why} for id, why in islice(failed.items(), MOST_FAILURES_SHOWN)]
    create_table_artifact(rows, description=f"{len(failed)} failed clips")
