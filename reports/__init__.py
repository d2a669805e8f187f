"""Pages for features, results and predictions: each one HTML file that works offline.

Names are imported on first use, so that only `train` needs torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .comparisons import comparison_page
    from .inspection import Inspection, inspect
    from .predictions import prediction_page
    from .runs import run_page
    from .training import train

_HOMES = {
    "Inspection": "inspection",
    "comparison_page": "comparisons",
    "inspect": "inspection",
    "prediction_page": "predictions",
    "run_page": "runs",
    "train": "training",
}

__all__ = ["Inspection", "comparison_page", "inspect", "prediction_page", "run_page", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
