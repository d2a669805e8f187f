"""The Dask cluster that a run's tasks go to: one of its own, or the user's.

Either way a Dask worker only hands units to worker processes (`running.pool`). So a clip that
crashes or hangs takes no Dask task with it, and the processes that hold models import neither
Dask nor Prefect.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dask.config
from distributed import Client, LocalCluster, get_worker

from ...data_manifests import InputError
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Plan, Unit
from ...pipeline.running.pool import Pool
from ...pipeline.running.units import UnitReport
from .cluster_checks import SCHEDULER_GONE, Workers
from .prefect_server import quiet

SPARE_THREADS = 4
LOCAL_SETTINGS = {
    # Dask always opens HTTP ports. With no routes, they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.worker-ttl": None,
}

_pools: dict[str, Pool | None] = {}
"""Each run's pool. It is None once the run has ended, so that a late task starts no new pool."""
_lock = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    run: str
    client: Client
    device: str
    workers: int | None
    """The number of processes on each machine. By default there is one for each Dask thread."""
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
    with (
        dask.config.set(LOCAL_SETTINGS),
        quiet("distributed"),
        LocalCluster(
            n_workers=1,
            threads_per_worker=width,
            processes=False,
            memory_limit=None,
            host="127.0.0.1",
            # Dask runs any code that it is sent. This makes both ends prove that they have a TLS
            # key which is made for this run, so that other accounts cannot connect.
            security=True,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        try:
            yield Cluster(run, client, "cpu", None, units, lambda: width)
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
            yield Cluster(run, client, device, workers, units, lambda: 2 * found.threads())
        finally:
            with suppress(*SCHEDULER_GONE):
                client.run(_release, run, on_error="ignore", callback_timeout=10)
