"""Stored clips for models of your own: as a torch `Dataset`, or as arrays for scikit-learn."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from ...data_manifests import InputError
from ...pipeline import StoredDataset
from ..settings import DEFAULTS, ExperimentSettings
from ..tasks import Classes
from .batches import Batch, Reading, Series
from .examples import Timed, span_of, valid_rows
from .selection import Selection
from .splits import inseparable


class ClipDataset(Dataset[Batch]):
    """Labelled clips, read when asked for. It holds no open file, so workers may fork or spawn.

    An item is a `Batch` of one clip; give `collate` to the `DataLoader` to join them.
    """

    def __init__(
        self,
        store: str | Path | StoredDataset,
        features: Sequence[str] | None = None,
        *,
        settings: ExperimentSettings = DEFAULTS,
        **changes: Any,
    ) -> None:
        """`changes` are fields of `ExperimentSettings`."""
        chosen = Selection(store, settings.changed(features=features, **changes))
        if chosen.normalise:
            raise InputError("A ClipDataset gives the stored values. Use arrays() to normalise.")
        self.task, self._clips = chosen.task, chosen.clips
        self.inputs = chosen.inputs(chosen.settings.features)
        self.records = [clip.record for clip in self._clips]
        """Each item's manifest row, with its speaker and split."""

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> Batch:
        clip = self._clips[index]
        rows = {item: valid_rows(clip.stored, item) for item in self.inputs}
        return Batch(
            {item.name: _series(found, item.shape) for item, found in rows.items()},
            torch.tensor([span_of(rows)], dtype=torch.float64),
            torch.from_numpy(clip.truth).mean(0, keepdim=True),
            None if clip.times is None else _series((clip.truth, clip.times), ()),
            (clip.record.id,),
            torch.tensor([clip.weight]),
        )


def _series(rows: Timed | None, shape: tuple[int, ...]) -> Series:
    values, times = rows or (np.zeros((1, *shape)), np.zeros((1, 2)))
    mask = torch.full((1, len(values)), rows is not None)
    return Series(torch.from_numpy(values).float()[None], mask, torch.from_numpy(times)[None])


def join(series: Sequence[Series]) -> Series:
    """Several `Series` as one, padded to the longest."""
    parts = zip(*series, strict=True)
    return Series(*(pad_sequence([row for p in part for row in p], True) for part in parts))


def collate(items: Sequence[Batch]) -> Batch:
    """Pad the items of a `ClipDataset` into one batch."""
    frames = [item.frames for item in items if item.frames]
    return Batch(
        {name: join([item[name] for item in items]) for name in items[0].features},
        torch.cat([item.span for item in items]),
        torch.cat([item.target for item in items]),
        join(frames) if frames else None,
        tuple(id for item in items for id in item.ids),
        torch.cat([item.weight for item in items if item.weight is not None]),
    )


def arrays(
    store: str | Path,
    features: Sequence[str] | None = None,
    *,
    settings: ExperimentSettings = DEFAULTS,
    **changes: Any,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    return torch.cat(parts, 1).numpy(), y, inseparable(chosen.clips)
