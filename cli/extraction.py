"""Commands that fill a store."""

import typer

app = typer.Typer()
