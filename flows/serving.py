"""`serve`: extraction on a schedule, as a Prefect deployment."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from ..data_manifests import InputError, NoClipsError, read_sources
from ..features import built_in_recipes, load_recipe
from ..pipeline import Graph, Store, digest_of
from ..pipeline.running.devices import check_device
from .extraction.request import Request
from .orchestration.prefect_server import credential_path, prefect_api

PORT = 4200


@dataclass(frozen=True)
class Serving:
    deployment: str
    api: str
    ui: str
    credential_file: str | None
    """Holds what to type at the login, if the server is emofeat's own."""


def serve(
    sources: Sequence[str | Path],
    store: str | Path,
    *,
    cron: str,
    timezone: str = "UTC",
    settle: float = 60,
    port: int = PORT,
    ready: Callable[[Serving], None] = lambda serving: None,
    **options: Any,
) -> None:
    """Run `update_store` on a schedule until interrupted. A run never overlaps the one before.

    `options` are those of `extract`. Without `PREFECT_API_URL`, a server with a UI listens on
    this loopback port meanwhile.
    """
    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.runner import Runner
    from prefect.types.entrypoint import EntrypointType
    from pydantic import ValidationError

    from .scheduled import RUNNER_PID, update_store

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
    home = platformdirs.user_state_path("emofeat") / name
    home = os.environ.get("EMOFEAT_SERVER_DIR", str(home))
    with prefect_api(port, str(Path(home).absolute())) as api:
        # One runner takes one run at a time. Prefect's own limit also holds against other runners.
        limit = ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        )
        deployment: Any = update_store.to_deployment(
            name,
            schedules=[schedule],
            parameters=parameters,
            concurrency_limit=limit,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        os.environ[RUNNER_PID] = str(os.getpid())
        runner = Runner(name, limit=1)
        runner.add_deployment(deployment)
        login = str(credential_path(home).absolute()) if api.credential else None
        ready(Serving(f"{update_store.name}/{name}", api.url, api.url.removesuffix("/api"), login))
        with suppress(KeyboardInterrupt):
            asyncio.run(runner.start())
