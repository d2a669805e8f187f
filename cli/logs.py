"""Messages on standard error. Off a terminal each is one line, with the time before it."""

import logging
import os
import sys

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
