"""Refusing an imported column that is the target under another name."""

from collections.abc import Sequence

import numpy as np

from ...data_manifests import InputError
from ..tasks import Task
from .examples import valid_rows
from .inputs import Input
from .labels import Labelled
from .records import column

MOST_CLIPS = 2000
FRAMES_IN_A_CLIP = 20
LEAST_EVIDENCE = 4  # rows that a column must explain, so that a rare value is no proof
EXCEPTIONS = 0.03  # labels may have been corrected since the import
SAME_ORDER = 0.9995  # rank correlation


def check_no_leak(task: Task, clips: Sequence[Labelled], inputs: Sequence[Input]) -> None:
    """A column is a recoding if the label decides its value, or if it ranks the clips as a target
    does. A measurement that merely separates the classes is neither.
    """
    sample = clips[:: -(-len(clips) // MOST_CLIPS)]
    for item in (item for item in inputs if item.kind == "imported"):
        rows = [found for clip in sample if (found := _paired(task, clip, item))]
        if not rows:
            continue
        values, truth, written = map(np.concatenate, zip(*rows, strict=True))
        leaking = _same_order(values, truth)
        for labels in (written, truth, *(truth.T if len(task.names) <= 20 else ())):
            leaking |= _decided_by(values, labels)
        if leaking.any():
            index = int(leaking.argmax())
            names = sample[0].stored.dataset.feature(item.name).columns
            raise InputError(
                f"Column '{names[index] if names else index}' of {item.name} is a recoding of the "
                f"target `{task.target}`, so a model would read its answers there. Import "
                f"{item.name} again with --columns that leave it out, or name other --features."
            )


def _paired(task: Task, clip: Labelled, item: Input) -> tuple[np.ndarray, ...] | None:
    """A clip's values, truth and written label: one row, or a few of its labelled frames."""
    if (rows := valid_rows(clip.stored, item)) is None:
        return None
    values, times = rows[0].reshape(len(rows[0]), -1), rows[1]
    if clip.times is None:
        written = repr([column(clip.record, name) for name in task.target.split(",")])
        return np.median(values, 0, keepdims=True), clip.truth, np.array([written])
    frames = slice(None, None, -(-len(clip.times) // FRAMES_IN_A_CLIP))
    at = np.searchsorted(times[:, 1], clip.times[frames].mean(1)).clip(max=len(times) - 1)
    return values[at], clip.truth[frames], np.full(len(at), "")


def _decided_by(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which columns vary, but hardly at all among rows with one label."""
    _, group, sizes = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(sizes > 1)
    if len(shared) < 2 or sizes[shared].sum() < len(values) / 2:
        return np.zeros(values.shape[1], bool)
    before = _exceptions(values[np.isin(group, shared)])
    after = np.sum([_exceptions(values[group == n]) for n in shared], 0)
    return (before >= LEAST_EVIDENCE) & (after <= EXCEPTIONS * before)


def _exceptions(values: np.ndarray) -> np.ndarray:
    """For each column, how many rows differ from its middle value."""
    return (values != np.quantile(values, 0.5, 0, method="lower")).sum(0)


def _same_order(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    def unit_ranks(table: np.ndarray) -> np.ndarray:
        ranks = rankdata(table, axis=0) - (len(table) + 1) / 2
        return ranks / np.linalg.norm(ranks, axis=0).clip(1e-12)

    varied = _exceptions(truth) >= 2 * LEAST_EVIDENCE
    correlations = unit_ranks(values).T @ unit_ranks(truth[:, varied])
    return np.abs(correlations).max(1, initial=0) >= SAME_ORDER
