"""Subprocesses that exit when their parent does, even if it is killed.

There is one way to notice a parent's death. The child reads from a pipe that the parent holds open
and never writes to, so the read returns only when the operating system closes the parent's end.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from subprocess import PIPE, Popen
from typing import Any


def spawn(
    module: str, *arguments: str, env: Mapping[str, str] = os.environ, stdin: Any = PIPE, **how: Any
) -> Popen[Any]:
    """Run a module that calls `end_with_parent`.

    multiprocessing would import the user's script again, and cannot be used in a Dask worker.
    """
    # The child finds what this process does, such as a user's own features. The current folder
    # comes last, so that a `random.py` there hides nothing.
    folders = sorted((path or os.curdir for path in sys.path), key=lambda path: path == os.curdir)
    return Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=stdin,
        env={**env, "PYTHONPATH": os.pathsep.join(folders)},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops its children
        **how,
    )


def end_with_parent(tidy: Callable[[], None] = lambda: None, pipe: int = 0) -> None:
    """Call `tidy` and exit once `pipe`, by default standard input, has no writer left."""

    def watch() -> None:
        try:
            os.read(pipe, 1)
            tidy()
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
