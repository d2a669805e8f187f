"""The Prefect flow of an extraction: one task for each work unit."""

import contextvars
import logging
import math
import pickle
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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


@flow(name="emofeat-extract", persist_result=False, validate_parameters=False)
def extraction(store: str, features: list[str], clips: int) -> Any:
    return _dispatch(clips)  # Prefect pickles this function with every global that it uses


class _ProgressBar:
    """The bar in Prefect's UI. It is updated every few seconds, until an update fails."""

    def __init__(self, clips: int) -> None:
        self.id: Any = create_progress_artifact(0, description=f"{clips} clips")
        self.clips, self.due = clips, 0.0

    def show(self, done: int) -> None:
        if time.monotonic() >= self.due or (done == self.clips and self.due < math.inf):
            self.due = math.inf
            with suppress(Exception):
                update_progress_artifact(self.id, 100 * done / self.clips)
                self.due = time.monotonic() + BAR_SECONDS


class _Dispatcher:
    """Submits a task for each unit of one run, and adds up the tasks' reports."""

    def __init__(self, cluster: dask_cluster.Cluster, advance: Callable[[int, int], None]) -> None:
        self.cluster, self.advance = cluster, advance
        self.running: dict[int, Any] = {}
        self.finished: SimpleQueue[int | None] = SimpleQueue()
        """The number of each finished unit. None asks the flow to stop."""
        self.outcome: UnitReport | InputError | None = None

    def run_units(self, bar: _ProgressBar) -> UnitReport | None:
        """Keep the cluster busy until every unit is done. Returns None if the run is stopped."""
        cluster, total, done = self.cluster, UnitReport(), 0
        units, left, last_report = enumerate(cluster.units), len(cluster.units), time.monotonic()
        while left:
            for number, unit in islice(units, max(0, cluster.width() - len(self.running))):
                packed = cloudpickle.dumps(unit)  # or Prefect and Dask would each walk every clip
                arguments = cluster.run, cluster.device, cluster.workers, number, packed
                self.running[number] = future = extract_unit.submit(*arguments)
                future.wrapped_future.add_done_callback(lambda _, n=number: self.finished.put(n))  # pyright: ignore
            try:
                if (number := self.finished.get(timeout=1)) is None:
                    return None
            except Empty:
                if time.monotonic() - last_report > SILENT_SECONDS:
                    log.info("Waiting for %s of work.", counted(len(self.running), "unit"))
                    last_report = time.monotonic()
                continue
            if not _has_arrived(self.running[number]):
                self.finished.put(number)
                continue
            total.add(self.running.pop(number).result())
            self.advance(number, clips := len(cluster.units[number].jobs))
            left, last_report, done = left - 1, time.monotonic(), done + clips
            bar.show(done)
        return total


# Prefect sends the flow's parameters with every task, so the units reach the flow this way.
_dispatcher: contextvars.ContextVar[_Dispatcher] = contextvars.ContextVar("dispatcher")


def _dispatch(clips: int) -> Any:
    """Run the units, and return the flow's final state."""
    dispatcher = _dispatcher.get()
    try:
        dispatcher.outcome = total = dispatcher.run_units(_ProgressBar(clips))
    except InputError as error:
        dispatcher.outcome = error
        return Failed(message=str(error))
    finally:
        for future in dispatcher.running.values():  # or Prefect would wait for them
            with suppress(Exception):
                future.wrapped_future.cancel()
    if total is None:
        return Failed(name="Stopped", message="The run was stopped.")
    if not (failed := total.failed):
        return Completed(message=f"Computed {counted(clips, 'clip')}.")
    show_failures(failed)
    return Failed(name=CLIPS_FAILED, message=f"{len(failed)} of {counted(clips, 'clip')} failed.")


def _has_arrived(future: Any) -> bool:
    """Fetch a finished task's report. That times out if its worker has left with the report."""
    if future.wrapped_future.status in ("error", "cancelled"):
        try:
            cause = future.wrapped_future.exception(5)
        except BaseException as error:  # a cancelled future raises asyncio's own error
            cause = error
        raise InputError(f"The Dask cluster lost a unit of work ({cause}).")
    try:
        future.result(FETCH_SECONDS, raise_on_failure=False)
    except TimeoutError:
        return False
    return True


def run(
    cluster: dask_cluster.Cluster, plan: Plan, advance: Callable[[int, int], None]
) -> UnitReport:
    dispatcher = _Dispatcher(cluster, advance)
    runner: Any = DaskTaskRunner(client_kwargs={"security": cluster.client.security})

    def run_flow() -> None:
        _dispatcher.set(dispatcher)
        parameters = str(plan.store.root), list(plan.keys), len(plan.jobs)
        with cluster.client.as_current():  # the task runner uses the current client's cluster
            state = extraction.with_options(task_runner=runner)(*parameters, return_state=True)
        if state.name != CLIPS_FAILED and not isinstance(dispatcher.outcome, InputError):
            state.result()  # raises what ended the flow

    # In the main thread, Ctrl-C and SIGTERM would land anywhere inside Prefect, which may turn
    # them into other errors. Here they land in a wait, and the flow is then asked to stop.
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(contextvars.copy_context().run, run_flow).result()
        except Exception as error:
            if dispatcher.outcome is None:
                raise
            log.warning("Prefect could not record the end of this run (%s).", error)
        finally:
            dispatcher.finished.put(None)
    if isinstance(dispatcher.outcome, UnitReport):
        return dispatcher.outcome
    raise dispatcher.outcome or InputError("The run was stopped.")


def show_failures(failed: dict[str, str]) -> None:
    rows = [{"clip": id, "reason": why} for id, why in islice(failed.items(), MOST_FAILURES_SHOWN)]
    create_table_artifact(rows, description=f"{len(failed)} failed clips")
