"""Stored features as plain arrays, for scikit-learn."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from ...data_manifests import InputError
from ..tasks import Classes
from .batches import Reading
from .records import Where
from .selection import Selection
from .splits import inseparable


def arrays(
    store: str | Path,
    features: Sequence[str] | None = None,
    *,
    dataset: str | None = None,
    manifest: str | Path | None = None,
    target: str | None = None,
    task: str | None = None,
    where: Where | None = None,
    map: Mapping[str, str] | None = None,
    normalise: str | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and groups, with a row for each labelled clip in order of id.

    X has each feature's mean and deviation over time, unscaled, and NaN where a clip lacks it.
    y has class names, or a column for each output. Clips of one speaker or recording share a group.
    """
    chosen = Selection(store, dataset, manifest, target, task, where, map, normalise)
    if chosen.task.per_frame:
        raise InputError("arrays() has a row for each clip. For labels per frame, use ClipDataset.")
    readings = {
        item: Reading(rows=1, spread=not item.single, grid=False, flat=item.cells)
        for item in chosen.inputs(features)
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
    return torch.cat(parts, 1).numpy(), y, inseparable(chosen.clips)
