"""Fusion models, training, splits, metrics and bundles. Only reads the store.

Names are imported on first use, so that reading and comparing runs needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bundle import Bundle
    from .data.arrays import arrays
    from .data.batches import Batch, Series
    from .data.dataset import ClipDataset, collate
    from .predictions import Prediction
    from .results.comparison import Comparison, compare
    from .results.runs import Run, open_run
    from .settings import ExperimentSettings
    from .training import Experiment, train

_HOMES = {
    "bundle": ("Bundle",),
    "data.arrays": ("arrays",),
    "data.batches": ("Batch", "Series"),
    "data.dataset": ("ClipDataset", "collate"),
    "predictions": ("Prediction",),
    "results.comparison": ("Comparison", "compare"),
    "results.runs": ("Run", "open_run"),
    "settings": ("ExperimentSettings",),
    "training": ("Experiment", "train"),
}

__all__ = ["Batch", "Bundle", "ClipDataset", "Comparison", "Experiment", "Prediction", "Run"]
__all__ += ["ExperimentSettings", "Series", "arrays", "collate", "compare", "open_run", "train"]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
