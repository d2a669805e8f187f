"""The flow to deploy: each of its runs extracts what is new or changed."""

import logging
import os
import signal
import time
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.exceptions import FailedRun
from prefect.states import Completed, Failed

from ..data_manifests import InputError, NoClipsError, counted
from ..data_manifests.subprocesses import end_with_parent
from .extraction.flow import CLIPS_FAILED, MOST_FAILURES_SHOWN, show_failures
from .extraction.run import extract

SERVE_PIPE = "EMOFEAT_SERVE_PIPE"
"""Names a pipe that `serve` holds open. Prefect itself would leave a run going if `serve` died."""


def _stop() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)  # to report the end, unless the server went too: Prefect would retry for minutes


def _is_not_a_repeat(record: logging.LogRecord) -> bool:
    """Filter out Prefect's traceback for a failed state, which repeats the state's message."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun))


@flow(name="emofeat-update", persist_result=False)
def update_store(
    sources: list[str],
    store: str,
    features: list[str] | None = None,
    recipe: str | None = None,
    dataset: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    settle: float = 60,
    prune: bool = False,
    face: str | None = None,
) -> Any:
    """Extract new and changed recordings. Prefect's UI shows these arguments of `extract`."""
    arguments: dict[str, Any] = dict(locals())
    logging.getLogger("prefect.flow_runs").addFilter(_is_not_a_repeat)
    if path := os.environ.get(SERVE_PIPE):
        pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(pipe, True)
        end_with_parent(_stop, pipe)
    try:
        report = extract(**arguments)
    except NoClipsError:
        return Completed(message="There are no recordings yet.")
    except InputError as error:
        return Failed(message=str(error))
    for clip in report.failed[:MOST_FAILURES_SHOWN]:
        get_run_logger().warning("%s failed: %s", clip.id, clip.reason)
    summary = (
        f"{counted(report.clips, 'clip')}: {report.computed} computed, {report.cached} cached, "
        f"{len(report.waiting)} still being written, {len(report.failed)} failed, "
        f"{len(report.missing)} missing from their folder, {len(report.removed)} removed."
    )
    rows = [
        {
            "feature": name,
            "computed": f.computed,
            "cached": f.cached,
            "of those, empty": sum(f.empty.values()),
        }
        for name, f in report.features.items()
    ]
    create_table_artifact(rows, description=summary)
    if not report.failed:
        return Completed(name="ClipsMissing" if report.missing else "Completed", message=summary)
    show_failures({clip.id: clip.reason for clip in report.failed})
    return Failed(name=CLIPS_FAILED, message=summary)
