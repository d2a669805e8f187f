"""Commands that train and compare models."""

import typer

app = typer.Typer()
