"""The Dask cluster that a run's tasks go to: one of its own, or the user's.

Either way a Dask worker only hands units to worker processes (`pipeline.pool`). So a clip that
crashes or hangs takes no Dask task with it, and the processes that hold models import neither
Dask nor Prefect.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import dask.config
from distributed import Client, LocalCluster, get_worker
from distributed.comm import inproc

from ...data_manifests import InputError
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Plan, Unit
from ...pipeline.running.pool import Pool
from ...pipeline.running.units import UnitReport
from .cluster_checks import check_workers
from .prefect_server import quiet

QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.work-stealing": False,
}

_pools: dict[str, Pool] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    run: str
    address: str
    device: str
    workers: int | None
    """Processes on each machine, if they are not to follow its threads."""
    units: list[Unit]
    width: int
    """How many tasks to keep in flight."""


def work(run: str, device: str, workers: int | None, number: int, unit: Unit) -> UnitReport:
    """On a Dask worker: run a unit in one of the processes that this worker keeps for the run."""
    with _lock:
        if run not in _pools:
            specs = (node.spec for key, node in unit.graph.items() if key not in unit.idle)
            _pools[run] = Pool(runtimes(device, workers, specs, get_worker().state.nthreads))
        pool = _pools[run]
    return pool.submit(number, unit).result()


def _release(run: str) -> None:
    if pool := _pools.get(run):
        pool.close()  # and it stays known, so that a late task cannot start another
        pool.started.clear()


@contextmanager
def local(run: str, pool: Pool, units: list[Unit]) -> Iterator[Cluster]:
    # One spare thread, so that the next task is ready when a process becomes free.
    width = len(pool.workers) + 1
    _pools[run] = pool
    # Dask would find a name for this machine by asking for the route to a public address.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    settings: dict[str, Any] = {
        # Over TCP, anybody else on this machine could have the scheduler run their code.
        "protocol": "inproc://",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
        "memory_limit": None,
    }
    with (
        dask.config.set(QUIET),
        quiet("distributed"),
        LocalCluster(processes=False, n_workers=1, threads_per_worker=width, **settings) as cluster,
    ):
        try:
            yield Cluster(
                run, cast(LocalCluster, cluster).scheduler_address, "cpu", None, units, width
            )
        finally:
            _release(run)


@contextmanager
def existing(
    run: str, address: str, plan: Plan, device: str, workers: int | None, api: str
) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        threads = check_workers(client, plan, device, api)
        try:
            yield Cluster(run, address, device, workers, list(plan.units(threads)), 2 * threads)
        finally:
            with suppress(OSError):
                client.run(_release, run, on_error="ignore")
