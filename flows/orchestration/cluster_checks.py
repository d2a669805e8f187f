"""Checking, before any work, that every worker of a cluster has what a run needs."""

import asyncio
import os
from importlib import metadata
from typing import Any

import httpx
from distributed import Client

from ...data_manifests import InputError
from ...pipeline import Store, identity_of
from ...pipeline.graph.nodes import Node
from ...pipeline.running.devices import cards
from ...pipeline.running.planner import Plan

WAIT_SECONDS = 120
FOLDERS_TRIED = 100


def check_workers(client: Client, plan: Plan, device: str, api: str) -> int:
    """The cluster's number of threads, or an error that names each worker that is not fit."""
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError as error:
        raise InputError(f"No Dask worker joined the cluster in {WAIT_SECONDS} s.") from error
    workers = client.scheduler_info(n_workers=-1)["workers"]
    run: Any = client.run

    def refuse(faults: dict[str, Any]) -> None:
        if lines := [
            f"Worker {workers.get(address, {}).get('name', '')} at {address} {fault}"
            for address, fault in faults.items()
            if fault
        ]:
            raise InputError("\n".join(lines))

    # A function of the standard library, since a worker may have no emofeat to import from.
    versions = run(metadata.version, "emofeat", on_error="return")
    wanted = metadata.version("emofeat")
    found = {address: v if isinstance(v, str) else "missing" for address, v in versions.items()}
    refuse(
        {address: f"has emofeat {v}, not {wanted}." for address, v in found.items() if v != wanted}
    )
    files = {os.path.dirname(path): path for job in plan.jobs for path in job.signatures}  # noqa: PTH120
    media = list(files.values())[:: 1 + len(files) // FOLDERS_TRIED]
    nodes = [plan.graph[key] for key in plan.keys.values()]
    refuse(run(_fault, media, str(plan.store.root), nodes, device, api, on_error="return"))
    return sum(worker["nthreads"] for worker in workers.values())


async def _fault(*arguments: Any) -> str | None:
    # Fetching weights may take minutes, and a worker must go on answering its scheduler.
    return await asyncio.to_thread(_first_fault, *arguments)


def _first_fault(
    media: list[str], store: str, nodes: list[Node], device: str, api: str
) -> str | None:
    if missing := [path for path in media if not os.access(path, os.R_OK)]:
        return f"cannot read the media, such as {missing[0]}. Mount it at the same path."
    try:
        Store(store).require().check_writable()
    except (InputError, OSError) as error:
        return f"cannot write to the store {store}: {error}"
    try:
        cards(device)
        if differing := [n.spec.kind for n in nodes if identity_of(n.spec) != n.identity]:
            return f"has other weights for {differing[0]} than this machine."
    except InputError as error:
        return f"cannot load the features: {error}"
    try:
        httpx.get(f"{api}/health", timeout=10)
    except httpx.HTTPError:
        return (
            f"cannot reach the Prefect API at {api}. Start a server that every machine reaches, "
            "and set PREFECT_API_URL."
        )
    return None
