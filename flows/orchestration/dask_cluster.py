"""The Dask cluster that a run's tasks go to: one of its own, or the user's, which is checked.

Either way a Dask worker only hands units to worker processes (`running.pool`). So a clip that
crashes or hangs takes no Dask task with it, and the processes that hold models import neither
Dask nor Prefect.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Any

import dask.config
from distributed import Client, LocalCluster, get_worker
from prefect.context import SettingsContext, get_settings_context

from ...data_manifests import InputError, counted
from ...pipeline import Store, identity_of
from ...pipeline.graph.nodes import Node
from ...pipeline.running.devices import gpus, runtimes
from ...pipeline.running.planner import Plan, Unit
from ...pipeline.running.pool import Pool
from ...pipeline.running.units import UnitReport
from .prefect_server import quiet, why_unusable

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
FIRST_WAIT_SECONDS, WAIT_SECONDS = 120, 45
LOOK_SECONDS = 5
FOLDERS_TRIED = 100
SCHEDULER_GONE = OSError, RuntimeError, AttributeError  # the last comes from a closed client
log = logging.getLogger("emofeat")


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
        except KeyboardInterrupt, InputError:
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


class Workers:
    """A cluster's workers, as they come and go. Each is checked when it is first seen."""

    def __init__(self, client: Client, plan: Plan, device: str) -> None:
        self.client, self.checked = client, set()
        files = {os.path.dirname(path): path for job in plan.jobs for path in job.signatures}  # noqa: PTH120
        media = list(files.values())[:: 1 + len(files) // FOLDERS_TRIED]
        nodes = [plan.graph[key] for key in plan.keys.values()]
        self.needs = media, str(plan.store.root), nodes, device, get_settings_context().serialize()
        self.count, self.looked, self.seen = -1, -LOOK_SECONDS, time.monotonic()
        while not self.threads():
            time.sleep(0.2)
            self.looked = -LOOK_SECONDS

    def threads(self) -> int:
        """Count the threads. Raises if a worker fails its checks, or if none is left for long."""
        if (now := time.monotonic()) - self.looked < LOOK_SECONDS:
            return self.count
        try:
            threads: Any = self.client.nthreads(callback_timeout=20)
        except SCHEDULER_GONE as error:
            raise InputError(f"The Dask scheduler no longer answers ({error}).") from error
        if new := threads.keys() - self.checked:
            self._check(sorted(new))
        self.checked |= new
        patience = WAIT_SECONDS if self.checked else FIRST_WAIT_SECONDS
        if (count := sum(threads.values())) != self.count and count:
            log.info("The cluster has %s.", counted(count, "thread"))
        elif count != self.count:
            log.warning("The cluster has no worker. Waiting %d s for one.", patience)
        self.count, self.looked, self.seen = count, now, now if count else self.seen
        if now - self.seen > patience:
            raise InputError(f"The Dask cluster has had no worker for {patience} s.")
        return count

    def _check(self, addresses: list[str]) -> None:
        run: Any = partial(self.client.run, workers=addresses, on_error="return")
        # A function of the standard library, since a worker may have no emofeat to import from.
        wanted, versions = metadata.version("emofeat"), run(metadata.version, "emofeat")
        found = {a: "missing" if isinstance(v, ImportError) else v for a, v in versions.items()}
        others = {a: v for a, v in found.items() if isinstance(v, str) and v != wanted}
        self._refuse({a: f"has emofeat {v}, not {wanted}." for a, v in others.items()})
        # Fetching weights may take minutes, and a worker must go on answering its scheduler.
        self._refuse(run(asyncio.to_thread, _first_fault, *self.needs))

    def _refuse(self, faults: dict[str, Any]) -> None:
        """Raise an error that names each faulty worker. An OSError means that the worker left."""
        faults = {a: why for a, why in faults.items() if why and not isinstance(why, OSError)}
        if faults:
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
            names = {address: workers.get(address, {}).get("name", "") for address in faults}
            lines = (f"Worker {names[a]} at {a} {fault}" for a, fault in faults.items())
            raise InputError("\n".join(lines))


def _first_fault(
    media: list[str], store: str, nodes: list[Node], device: str, prefect: dict[str, Any]
) -> str | None:
    if missing := [path for path in media if not os.access(path, os.R_OK)]:
        return f"cannot read the media, such as {missing[0]}. Mount it at the same path."
    try:
        Store(store).require().check_writable()
    except (InputError, OSError) as error:
        return f"cannot write to the store {store}: {error}"
    try:
        gpus(device)
        if differing := [n.spec.kind for n in nodes if identity_of(n.spec) != n.identity]:
            return f"has other weights for {differing[0]} than this machine."
    except InputError as error:
        return f"cannot load the features: {error}"
    with SettingsContext(**prefect) as context:
        if cause := why_unusable(10):
            return (
                f"cannot use the Prefect API at {context.settings.api.url}, which {cause}. Start a "
                "server that every machine reaches, and set PREFECT_API_URL."
            )
    return None
