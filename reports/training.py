"""Training that leaves its page in the run."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from ..models import training
from ..models.results.runs import Run
from .runs import run_page

Arguments = ParamSpec("Arguments")


def _with_page(make_run: Callable[Arguments, Run]) -> Callable[Arguments, Run]:
    @wraps(make_run, assigned=("__name__", "__annotations__"))
    def train(*given: Arguments.args, **named: Arguments.kwargs) -> Run:
        """What `emofeat train` does: `emofeat.models.train`, then the run's `report.html`."""
        run = make_run(*given, **named)
        run_page(run)
        return run

    return train


train = _with_page(training.train)
