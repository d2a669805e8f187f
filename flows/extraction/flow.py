"""The Prefect flow of an extraction: one task for each work unit."""

import contextvars
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from queue import SimpleQueue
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
from prefect_dask.client import PrefectDaskClient
from prefect_dask.task_runners import DaskTaskRunner

from ...pipeline.running.planner import Plan
from ...pipeline.running.units import UnitReport
from ..orchestration import dask_cluster

MOST_FAILURES_SHOWN = 500
CLIPS_FAILED = "ClipsFailed"


class _Runner(DaskTaskRunner):
    """prefect-dask would prefer any default client in this process to the address given."""

    @property
    def client(self) -> PrefectDaskClient:
        if self._client is None:
            client = PrefectDaskClient(self.address, set_as_default=False)
            self._client = self._exit_stack.enter_context(client)
        return self._client

    def __reduce__(self) -> Any:
        return type(self), (None, self.address)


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
    has_ui: bool
    total: UnitReport = field(default_factory=UnitReport)
    finished: SimpleQueue[tuple[int, Any] | None] = field(default_factory=SimpleQueue)
    """Each finished unit's number and future. None asks the flow to stop."""


# Prefect sends the flow's parameters with every task, so the units are kept here instead.
_runs: dict[str, _Run] = {}


@flow(name="emofeat-extract", persist_result=False, validate_parameters=False)
def extraction(run: str, store: str, features: list[str], clips: int) -> Any:
    return _drive(run, clips)  # Prefect pickles this function with every global that it uses


def _drive(run: str, clips: int) -> Any:
    state = _runs[run]
    cluster, failed, done = state.cluster, state.total.failed, 0
    bar: Any = create_progress_artifact(0, description=f"{clips} clips") if state.has_ui else None
    units, running, finished = enumerate(cluster.units), 0, state.finished
    while True:
        for number, unit in islice(units, cluster.width - running):
            packed = cloudpickle.dumps(unit)  # or Prefect and Dask would each walk every clip
            future: Any = extract_unit.submit(run, cluster.device, cluster.workers, number, packed)
            future.wrapped_future.add_done_callback(lambda _, it=(number, future): finished.put(it))
            running += 1
        if not running:
            break
        if (arrival := finished.get()) is None:
            return Failed(name="Stopped", message=f"Stopped after {done} of {clips} clips.")
        number, future = arrival
        state.total.add(future.result())
        running, done = running - 1, done + len(cluster.units[number].jobs)
        state.advance(number, len(cluster.units[number].jobs))
        if bar:
            update_progress_artifact(bar, 100 * done / clips)
    if not failed:
        return Completed(message=f"Computed {clips} clips.")
    if state.has_ui:
        show_failures(failed)
    return Failed(name=CLIPS_FAILED, message=f"{len(failed)} of {clips} clips failed.")


def run(
    cluster: dask_cluster.Cluster, plan: Plan, advance: Callable[[int, int], None], has_ui: bool
) -> UnitReport:
    """`has_ui` says that the server has a UI, in which to show progress and failures."""
    state = _runs[cluster.run] = _Run(cluster, advance, has_ui)
    on_dask = extraction.with_options(task_runner=_Runner(address=cluster.address))

    def run_flow() -> None:
        parameters = cluster.run, str(plan.store.root), list(plan.keys), len(plan.jobs)
        outcome = on_dask(*parameters, return_state=True)
        if outcome.name != CLIPS_FAILED:
            outcome.result()  # raises what ended the flow

    # In the main thread, Ctrl-C and SIGTERM would land anywhere inside Prefect, which may turn
    # them into other errors. Here they land in a wait, and the flow is then asked to stop.
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(contextvars.copy_context().run, run_flow).result()
            finally:
                state.finished.put(None)
    finally:
        del _runs[cluster.run]
    return state.total


def show_failures(failed: dict[str, str]) -> None:
    rows = [{"clip": id, "reason": why} for id, why in islice(failed.items(), MOST_FAILURES_SHOWN)]
    create_table_artifact(rows, description=f"{len(failed)} failed clips")
