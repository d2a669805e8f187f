"""Arguments, printing and exit codes. Commands import their work when they run."""

from .app import main

__all__ = ["main"]
