"""Checking that every worker of a cluster has what a run needs, and that some are left."""

import asyncio
import logging
import os
import time
from functools import partial
from importlib import metadata
from typing import Any

from distributed import Client
from prefect.context import SettingsContext, get_settings_context

from ...data_manifests import InputError, counted
from ...pipeline import Store, identity_of
from ...pipeline.graph.nodes import Node
from ...pipeline.running.devices import gpus
from ...pipeline.running.planner import Plan
from .prefect_server import why_unusable

FIRST_WAIT_SECONDS, WAIT_SECONDS = 120, 45
LOOK_SECONDS = 5
FOLDERS_TRIED = 100
SCHEDULER_GONE = OSError, RuntimeError, AttributeError  # the last comes from a closed client
log = logging.getLogger("emofeat")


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
