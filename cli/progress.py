"""Progress on standard error: a bar on a terminal, and lines in a log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from .logs import log
from .output import console


@contextmanager
def progress_display() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of the step's name, the amount done and the total.

    A log gets a line for each new step, and at every tenth of the way.
    """
    terminal, logged = console(stderr=True), set()
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=terminal, transient=True, speed_estimate_period=300)
    task = bar.add_task("")

    def show(step: str, done: int, total: int) -> None:
        bar.update(task, description=escape(step), completed=done, total=total)
        if terminal.is_terminal and log.isEnabledFor(logging.INFO):
            bar.start()
        elif (stage := (step, 10 * done // total)) not in logged:
            logged.add(stage)
            left = bar.tasks[0].time_remaining
            log.info(f"{step}: {done}/{total}" + (f", {left:.0f} s left" if left else ""))

    try:
        yield show
    finally:
        if terminal.is_terminal:
            bar.stop()
