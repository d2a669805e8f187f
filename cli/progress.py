"""Messages and progress on standard error. Off a terminal each is one line, after the time."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from .output import console

log = logging.getLogger("emofeat")


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)  # which a progress bar redirects


def start_logging(level: int) -> None:
    """Workers learn the format from the environment."""
    is_terminal = sys.stderr.isatty()
    line = "%(message)s" if is_terminal else "%(asctime)s %(message)s"
    os.environ["EMOFEAT_LOG_FORMAT"] = line
    (handler := _ToStandardError()).setFormatter(logging.Formatter(line))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
    if not is_terminal or level > logging.INFO:  # the libraries' bars redraw their line
        os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TQDM_DISABLE="1")
    if level > logging.INFO:
        os.environ.setdefault("PREFECT_LOGGING_LEVEL", "WARNING")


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
