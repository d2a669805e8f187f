"""Commands that list and check recordings."""

import typer

app = typer.Typer()
