"""Training that leaves its page in the run."""

from pathlib import Path
from typing import Unpack

from ..models import training
from ..models.results.runs import Run
from .runs import run_page


def train(
    store: str | Path,
    out: str | Path,
    *,
    device: str = "auto",
    progress: training.TrainingProgress | None = None,
    **settings: Unpack[training.ExperimentSettings],
) -> Run:
    """What `emofeat train` does: `emofeat.models.train`, then the run's `report.html`."""
    run = training.train(store, out, device=device, progress=progress, **settings)
    run_page(run)
    return run
