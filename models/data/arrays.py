"""Stored features as plain arrays, for scikit-learn."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...data_manifests import InputError
from ..settings import DEFAULTS, ExperimentSettings
from ..tasks import Classes
from .batches import Reading
from .selection import Selection
from .splits import Fold, inseparable


class Arrays(tuple[np.ndarray, np.ndarray, np.ndarray]):
    """X, y and groups, with the id of each row and the folds that `train` would use."""

    selection: Selection

    @property
    def ids(self) -> list[str]:
        return [clip.record.id for clip in self.selection.clips]

    @property
    def folds(self) -> list[Fold]:
        return self.selection.split.folds


def arrays(
    store: str | Path,
    features: Sequence[str] | None = None,
    *,
    settings: ExperimentSettings = DEFAULTS,
    **changes: Any,
) -> Arrays:
    """X, y and groups, with a row for each labelled clip in order of id.

    X has each feature's mean and deviation over time, unscaled, and NaN where a clip lacks it.
    y has class names, or a column for each output. Clips of one speaker or recording share a group.
    `changes` are fields of `ExperimentSettings`.
    """
    chosen = Selection(store, settings.changed(features=features, **changes))
    if chosen.task.per_frame:
        raise InputError("arrays() has a row for each clip. For labels per frame, use ClipDataset.")
    readings = {
        item: Reading(rows=1, spread=not item.single, grid=False, flat=item.cells)
        for item in chosen.inputs(chosen.settings.features)
    }
    examples = chosen.read(readings, torch.device("cpu"))
    batch = examples.batch(np.arange(len(chosen.clips)))
    parts = [
        series.values.flatten(1).float().where(series.mask, torch.nan)
        for series in batch.features.values()
    ]
    y = batch.target.numpy()
    y = np.array(chosen.task.names)[y.argmax(1)] if type(chosen.task) is Classes else y
    y = y[:, 0] if y.shape[1:] == (1,) else y
    found = Arrays((torch.cat(parts, 1).numpy(), y, inseparable(chosen.clips)))
    found.selection = chosen
    return found
