"""Subprocesses that exit when their parent does, even if it is killed."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any


def spawn(
    module: str, *arguments: str, env: Mapping[str, str], **how: Any
) -> subprocess.Popen[Any]:
    """Run a module that calls `end_with_parent`.

    multiprocessing would import the user's script again, and cannot be used in a Dask worker.
    """
    # The child finds what this process does, such as a user's own features. The current folder
    # comes last, so that a `random.py` there hides nothing.
    folders = sorted((path or os.curdir for path in sys.path), key=lambda path: path == os.curdir)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**env, "PYTHONPATH": os.pathsep.join(folders)},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops its children
        **how,
    )


def end_with_parent(tidy: Callable[[], None] = lambda: None) -> None:
    """Exit once standard input closes, as it does when the parent dies."""

    def watch() -> None:
        try:
            os.read(0, 1)
            tidy()
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
