"""Commands that run until they are stopped."""

import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import Json, extraction_options, option
from .output import finish

if TYPE_CHECKING:
    from ..flows.serving import Server

app = typer.Typer()

PORT = option("N", "For emofeat's Prefect server. [default: 4200 if free]", min=0, max=65535)


def _announce(server: "Server", as_json: bool, *lines: str) -> None:
    lines += (f"Prefect's UI: {server.ui}",)
    if file := server.credential_file:
        lines += (f"Log in with the line in {file}.",)
    finish(asdict(server), as_json, *lines)
    sys.stdout.flush()


@app.command(epilog='Example: emofeat serve recordings/ --store store --cron "0 2 * * *"')
@extraction_options
def serve(
    request: dict[str, Any],
    cron: Annotated[str, typer.Option(metavar="'M H D M W'", help="When to run.")],
    timezone: str = option("NAME", "Of the schedule.", default="UTC"),
    settle: float = option(
        "SECONDS", "Files changed more lately than this wait.", default=60, min=0
    ),
    port: int | None = PORT,
    as_json: Json = False,
) -> None:
    """Extract new and changed recordings on a schedule, until stopped."""
    from ..flows.serving import Serving, serve

    def ready(serving: Serving) -> None:
        _announce(serving, as_json, f"Serving {serving.deployment}.")

    serve(**request, cron=cron, timezone=timezone, settle=settle, port=port, ready=ready)


@app.command(epilog="Example: emofeat ui")
def ui(port: int | None = PORT, as_json: Json = False) -> None:
    """Show the runs of `--ui`, `serve` and `demo` in Prefect's UI, until stopped."""
    from ..flows import open_ui

    _announce(server := open_ui(port), as_json)
    if server.credential_file:
        with suppress(KeyboardInterrupt):
            signal.pause()
