"""The `emofeat` command."""

import json
import sys

import typer

from ..data_manifests.errors import InputError
from . import datasets, extraction, modelling
from .output import console

app = typer.Typer(
    help="Cached audio-visual features and light fusion models for emotion recognition.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (extraction, datasets, modelling):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        console(stderr=True).print(f"Error: {error}", soft_wrap=True)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(2)
