"""Scores of held-out predictions, with intervals by bootstrap over speakers.

Every headline score is a function of sums (a confusion matrix, or moments), so a bootstrap draw is
one weighted sum of the speakers' own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.tasks import Task

DRAWS = 2000
MOST_UNITS = 2000  # more are drawn in bundles, which bounds the memory
CALIBRATION_BINS = 15
ROC_POINTS = 101
MOST_GROUPS = 30


@dataclass(frozen=True)
class HeldOut:
    """Predictions for test clips: one row for each clip, or for each labelled frame."""

    ids: np.ndarray
    """Of the clips; likewise `fold`, `unit` and each of `columns`."""
    fold: np.ndarray
    unit: np.ndarray
    """The group that the bootstrap resamples: the speaker, or the recording if that is unknown."""
    columns: dict[str, np.ndarray]
    """The manifest's columns, such as speaker and sex."""
    clip: np.ndarray
    """For each row, its index in `ids`."""
    time: np.ndarray
    """For each row, the frame's start in seconds; 0 for whole clips."""
    truth: np.ndarray
    """Rows by outputs: a one-hot class, or the numbers."""
    scores: np.ndarray
    """Probabilities, or the predicted numbers."""
    majority: np.ndarray
    """The scores of a model with no features: the training part's class shares, or its mean."""


def sums(task: Task, truth: np.ndarray, scores: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each group, a confusion matrix (true by predicted), or moments for each target."""
    count, width = group.max() + 1, len(task.names)
    if task.classes:
        cells = (group * width + truth.argmax(1)) * width + scores.argmax(1)
        return np.bincount(cells, minlength=count * width**2).reshape(count, width, width)
    x, y = truth.T.astype(float), scores.T.astype(float)
    moments = [np.ones_like(x), x, y, x * x, y * y, x * y]
    return np.array([[np.bincount(group, row, count) for row in part] for part in moments]).T


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 1e-12)


def headline(task: Task, total: np.ndarray) -> dict[str, np.ndarray]:
    """Scores from `sums`, over any leading axes. Means cover the classes that occur."""
    if task.classes:
        hits, true, predicted = np.diagonal(total, 0, -2, -1), total.sum(-1), total.sum(-2)
        f1 = _ratio(2 * hits, true + predicted)
        return {
            "accuracy": _ratio(hits.sum(-1), true.sum(-1)),
            "uar": _ratio(_ratio(hits, true).sum(-1), (true > 0).sum(-1)),
            "macro_f1": _ratio(f1.sum(-1), (true + predicted > 0).sum(-1)),
            "weighted_f1": _ratio((f1 * true).sum(-1), true.sum(-1)),
        }
    x, y, xx, yy, xy = (_ratio(total[..., n], total[..., 0]) for n in range(1, 6))
    ccc = _ratio(2 * (xy - x * y), xx + yy - 2 * x * y)
    rmse = np.sqrt(np.maximum(xx + yy - 2 * xy, 0))
    return {
        f"{score}_{name}": values[..., index]
        for score, values in (("ccc", ccc), ("rmse", rmse))
        for index, name in enumerate(task.names)
    }


def resampled(task: Task, held: HeldOut, scores: np.ndarray) -> dict[str, np.ndarray] | None:
    """Headline scores in each draw of speakers; the same draws for the same speakers."""
    names, unit = np.unique(held.unit, return_inverse=True)
    if (count := min(len(names), MOST_UNITS)) < 2:
        return None
    each = sums(task, held.truth, scores, unit[held.clip] % count).astype(float)
    counts = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    return headline(task, np.tensordot(counts, each, 1))


def interval(draws: np.ndarray) -> list[float]:
    return np.quantile(draws, [0.025, 0.975]).tolist()


def reliability(truth: np.ndarray, scores: np.ndarray) -> tuple[float, list[dict[str, float]]]:
    """Expected calibration error of the top class, and its bins."""
    confidence, right = scores.max(1), scores.argmax(1) == truth.argmax(1)
    index = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    count, predicted, hits = (np.bincount(index, weights) for weights in (None, confidence, right))
    bins = [
        {"count": int(n), "confidence": float(s / n), "accuracy": float(h / n)}
        for n, s, h in zip(count, predicted, hits, strict=True)
        if n
    ]
    return float(np.abs(predicted - hits).sum() / len(scores)), bins


def summary(task: Task, truth: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    total = sums(task, truth, scores, np.zeros(len(truth), int))[0]
    found = {name: float(value) for name, value in headline(task, total).items()}
    return found | ({"calibration_error": reliability(truth, scores)[0]} if task.classes else {})


def _per_class(task: Task, held: HeldOut, confusion: np.ndarray) -> dict[str, Any]:
    from sklearn.metrics import auc, roc_curve

    def share(part: int, whole: int) -> float | None:
        return float(part / whole) if whole else None

    found, total = {}, confusion.sum()
    for n, name in enumerate(task.names):
        hits, true, predicted = confusion[n, n], confusion[n].sum(), confusion[:, n].sum()
        found[name] = {
            "support": int(true),
            "precision": share(hits, predicted),
            "sensitivity": share(hits, true),
            "specificity": share(total - true - predicted + hits, total - true),
            "f1": share(2 * hits, true + predicted),
            "auc": None,
            "roc": None,
        }
        if 0 < true < total:
            false, true_positive, _ = roc_curve(held.truth[:, n], held.scores[:, n])
            kept = np.unique(np.linspace(0, len(false) - 1, ROC_POINTS).round().astype(int))
            found[name]["auc"] = float(auc(false, true_positive))
            found[name]["roc"] = np.stack([false[kept], true_positive[kept]], 1).round(4).tolist()
    return found


def by_group(task: Task, held: HeldOut, values: np.ndarray) -> dict[str, dict[str, Any]]:
    """Scores for each value of a column, with the majority's beside them."""
    names, group, clips = np.unique(values, return_inverse=True, return_counts=True)
    order = np.argsort(group[held.clip], kind="stable")
    rows = np.split(order, np.cumsum(np.bincount(group[held.clip]))[:-1])
    return {
        name: {
            "clips": int(count),
            **summary(task, held.truth[part], held.scores[part]),
            "majority": summary(task, held.truth[part], held.majority[part]),
        }
        for name, count, part in zip(names.tolist(), clips, rows, strict=True)
    }


def evaluate(task: Task, held: HeldOut, by: tuple[str, ...] = ()) -> dict[str, Any]:
    """All that metrics.json holds. Columns with few values are broken down without being asked."""
    draws = resampled(task, held, held.scores)
    found: dict[str, Any] = {
        **summary(task, held.truth, held.scores),
        "clips": len(held.ids),
        "intervals": draws and {name: interval(values) for name, values in draws.items()},
        "majority": summary(task, held.truth, held.majority),
    }
    if task.per_frame:
        found["frames"] = len(held.clip)
    if task.classes:
        confusion = sums(task, held.truth, held.scores, np.zeros(len(held.clip), int))[0]
        found["classes"] = list(task.names)
        found["confusion"] = confusion.tolist()
        found["per_class"] = _per_class(task, held, confusion)
        found["reliability"] = reliability(held.truth, held.scores)[1]
    else:
        found["ccc"] = {name: found[f"ccc_{name}"] for name in task.names}
    found["folds"] = by_group(task, held, held.fold)
    found["by"] = {
        name: by_group(task, held, values)
        for name, values in held.columns.items()
        if name in (*by, "speaker")
        or (name not in (task.target, "split") and 1 < len(set(values.tolist())) <= MOST_GROUPS)
    }
    return found
