"""`serve`: extraction on a schedule, as a Prefect deployment. Also `emofeat ui`."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..data_manifests import InputError, NoClipsError, read_sources, staging_folder
from ..features import built_in_recipes, load_recipe
from ..pipeline import Graph, Store, digest_of
from ..pipeline.running.devices import check_device
from .extraction.request import Request
from .orchestration.prefect_server import Server, prefect_server


@dataclass(frozen=True)
class Serving(Server):
    deployment: str


def open_ui(port: int | None = None) -> Server:
    """Make the history of earlier runs available in Prefect's UI until this process ends."""
    with prefect_server(port) as server:
        return server


def serve(
    sources: Sequence[str | Path],
    store: str | Path,
    *,
    cron: str,
    timezone: str = "UTC",
    settle: float = 60,
    port: int | None = None,
    ready: Callable[[Serving], None] = lambda serving: None,
    **options: Any,
) -> None:
    """Run `update_store` on a schedule until interrupted. A run never overlaps the one before.

    `options` are those of `extract`. Without `PREFECT_API_URL`, emofeat's own server is used, and
    is started on this loopback port unless it is running already.
    """
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.runner import Runner
    from prefect.types.entrypoint import EntrypointType
    from pydantic import ValidationError

    from .scheduled import SERVE_PIPE, update_store

    # Check the arguments now, so that mistakes do not surface in the first scheduled run.
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        raise InputError(f"The schedule is not valid: {error.errors()[0]['msg']}") from error
    paths = [str(Path(source).absolute()) for source in sources]
    request = Request(paths, store, **options)
    check_device(request.device)
    with suppress(NoClipsError):
        read_sources(paths)
    Graph(load_recipe(recipe := request.recipe, request.features).values())
    root = str(Store(store).create().root)
    if isinstance(recipe, str | Path) and recipe not in built_in_recipes():
        recipe = str(Path(recipe).absolute())
    parameters = options | {"sources": paths, "store": root, "recipe": recipe, "settle": settle}
    name = f"extract-{digest_of([paths, root, request.dataset, request.features, recipe])[:8]}"
    with prefect_server(port) as server, staging_folder(Path(tempfile.gettempdir())) as folder:
        # One runner takes one run at a time. Prefect's own limit also holds against other runners.
        cancel_new = ConcurrencyLimitStrategy.CANCEL_NEW
        limit = ConcurrencyLimitConfig(limit=1, collision_strategy=cancel_new)
        deployment: Any = update_store.to_deployment(
            name,
            schedules=[schedule],
            parameters=parameters,
            concurrency_limit=limit,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        os.environ[SERVE_PIPE] = pipe = str(folder / "pipe")
        os.mkfifo(pipe, 0o600)
        runner = Runner(name, limit=1)
        runner.add_deployment(deployment)
        ready(Serving(**asdict(server), deployment=f"{update_store.name}/{name}"))
        with os.fdopen(os.open(pipe, os.O_RDWR)), suppress(KeyboardInterrupt):
            asyncio.run(runner.start())
