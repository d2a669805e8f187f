"""Commands that run on a schedule."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from .extraction import extraction_options
from .output import Json, finish, with_options

app = typer.Typer()


@app.command()
@with_options(extraction_options)
def serve(
    request: dict[str, Any],
    cron: Annotated[str, typer.Option(metavar="'M H D M W'", help="When to run.")],
    timezone: Annotated[str, typer.Option(metavar="NAME", help="Of the schedule.")] = "UTC",
    settle: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=0, help="Files changed more lately than this wait."),
    ] = 60,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="For its own Prefect server, without PREFECT_API_URL."),
    ] = 4200,
    as_json: Json = False,
) -> None:
    """Extract new and changed recordings on a schedule, until stopped.

    Example: emofeat serve recordings/ --store store --cron "0 2 * * *"
    """
    from ..flows.serving import Serving, serve

    def ready(serving: Serving) -> None:
        lines = [f"Serving {serving.deployment}. Prefect's UI: {serving.ui}"]
        if file := serving.credential_file:
            lines.append(
                f"Log in with the line in {file}. For `prefect`, set PREFECT_API_AUTH_STRING to it."
            )
        finish(asdict(serving), as_json, *lines)
        sys.stdout.flush()

    serve(**request, cron=cron, timezone=timezone, settle=settle, port=port, ready=ready)
