"""The Dask cluster that a run's tasks go to: one of its own, or the user's.

Either way a Dask worker only hands units to worker processes (`pipeline.pool`). So a clip that
crashes or hangs takes no Dask task with it, and the processes that hold models import neither
Dask nor Prefect.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import dask.config
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker
from distributed.comm import inproc

from ...data_manifests import InputError
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Plan, Unit
from ...pipeline.running.pool import Pool
from ...pipeline.running.units import UnitReport
from .cluster_checks import Workers
from .prefect_server import quiet

SPARE_THREADS = 4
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

_pools: dict[str, Pool | None] = {}
"""By run. None once it has ended, so that a late task cannot start another."""
_lock = threading.Lock()


class _ClosedScheduler(Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask would listen even with no dashboard."""


class _ClosedWorker(Worker):
    start_http_server = _ClosedScheduler.start_http_server


@dataclass(frozen=True)
class Cluster:
    run: str
    address: str
    device: str
    workers: int | None
    """Processes on each machine, if they are not to follow its threads."""
    units: list[Unit]
    width: Callable[[], int]
    """How many tasks to keep in flight."""


def work(run: str, device: str, workers: int | None, number: int, unit: Unit) -> UnitReport:
    """On a Dask worker: run a unit in one of the processes that this worker keeps for the run."""
    with _lock:
        if run not in _pools:
            specs = (node.spec for key, node in unit.graph.items() if key not in unit.idle)
            _pools[run] = Pool(runtimes(device, workers, specs, get_worker().state.nthreads))
        if (pool := _pools[run]) is None:
            raise InputError("The run was stopped.")
    return pool.submit(number, unit).result()


def _release(run: str) -> None:
    with _lock:
        pool, _pools[run] = _pools.get(run), None
    if pool:
        pool.close()


@contextmanager
def local(run: str, pool: Pool, units: list[Unit]) -> Iterator[Cluster]:
    # One spare thread, so that the next task is ready when a process becomes free.
    width = len(pool.workers) + 1
    _pools[run] = pool
    # Dask would find a name for this machine by asking for the route to a public address.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    # Over TCP, anybody else on this machine could have the scheduler run their code.
    inside = {"protocol": "inproc://", "dashboard": False}
    scheduler = {"cls": _ClosedScheduler, "options": inside}
    worker = {"cls": _ClosedWorker, "options": inside | {"nthreads": width, "memory_limit": None}}
    with (
        dask.config.set(QUIET),
        quiet("distributed"),
        SpecCluster({0: worker}, scheduler, silence_logs=cast(Any, logging.CRITICAL)) as cluster,
    ):
        try:
            address = cast(SpecCluster, cluster).scheduler_address
            yield Cluster(run, address, "cpu", None, units, lambda: width)
        except (KeyboardInterrupt, InputError):
            pool.close()  # or Dask would wait for its tasks. A fault of Prefect's leaves it working
            raise
        finally:
            _pools[run] = None


@contextmanager
def existing(
    run: str, address: str, plan: Plan, device: str, workers: int | None
) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            found = Workers(client, plan, device)
            # Machines may join later, so the work is cut finer than those at hand would need.
            units = list(plan.units(found.threads() + SPARE_THREADS))
            yield Cluster(run, address, device, workers, units, lambda: 2 * found.threads())
        finally:
            with suppress(OSError, RuntimeError, AttributeError):  # the scheduler may be gone
                client.run(_release, run, on_error="ignore", callback_timeout=10)
