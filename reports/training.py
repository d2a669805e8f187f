"""Training that leaves its page in the run."""

from pathlib import Path
from typing import Any

from .. import models  # which imports torch only once `train` is used
from ..models.results.runs import Run
from .runs import run_page


def train(store: str | Path, out: str | Path, **settings: Any) -> Run:
    """What `emofeat train` does: `emofeat.models.train`, then the run's `report.html`."""
    run = models.train(store, out, **settings)
    run_page(run)
    return run
