"""The `emofeat` command."""

import gc
import io
import json
import logging
import os
import signal
import sys
from typing import Annotated, cast

import typer

from ..data_manifests import InputError
from . import care, datasets, extraction, modelling
from .options import flag
from .output import console
from .progress import start_logging

app = typer.Typer(
    help="Cached audio-visual features and light fusion models for emotion recognition.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)
for commands in (extraction, datasets, modelling):
    app.add_typer(commands.app)
app.add_typer(care.app, name="store")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"emofeat {version('emofeat')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
    quiet: bool = flag("--quiet", "No progress: only results and faults."),
    verbose: bool = flag("--verbose", "Also each unit of work."),
) -> None:
    start_logging(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)


def main() -> None:
    # Ids may be in any script, and the terminal in any locale.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as tidily as on Ctrl-C
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # see models/fitting/hardware.py
    try:
        # These two serve every command, and may stand anywhere in its line.
        app(sorted(sys.argv[1:], key=lambda word: word not in ("--quiet", "--verbose")))
    except (InputError, OSError) as error:
        console(stderr=True).print(f"Error: {error}", soft_wrap=True)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(2)
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()  # saves half a second of garbage collection at exit
