"""The page for what a model says of new clips."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..models.tasks import Task
from .layouts import classes_in, layout_of
from .pages import write_page
from .plots import GREY, Axis, Plot, colour, histogram, runs_of

if TYPE_CHECKING:
    from ..models.predictions import Prediction, Predictions

MOST_DETAILED = 30
MOST_CLASSES = 12


def _scores(task: Task, parts: Sequence[Prediction]) -> np.ndarray:
    nothing = [np.nan] * len(task.names)
    return np.array([list(part.scores.values()) if part.scores else nothing for part in parts])


def _labels(task: Task, parts: Sequence[Prediction]) -> dict[str, int]:
    """The labels that were given, with their colours. Several at once are grey."""
    colours = {name: colour(n) for n, name in enumerate(task.names)}
    given = sorted({part.label for part in parts if part.label})
    return {label: colours.get(label, GREY) for label in given}


def _attention(time: Axis, clip: Prediction) -> Iterator[tuple[Plot, str]]:
    """As weight for each second, so that modalities with steps of any length can be compared."""
    steps = {name: np.array(sorted(rows)).T for name, rows in clip.attention.items() if rows}
    total = sum(weights.sum() for *_, weights in steps.values())
    for name, (start, end, weights) in steps.items():
        timed = end > start  # an imported row may have no times, and then stands for the clip
        start, end = np.where(timed, start, time.low), np.where(timed, end, time.high)
        density = weights / np.maximum(end - start, 1e-6)
        title = f"Attention on {name}, {weights.sum() / (total or 1):.0%} of all"
        plot = Plot(time, Axis(0, 1.08 * density.max() or 1, title, ticked=False))
        yield plot.boxes(start, end, 0, density, GREY), "thin"


def _over_time(task: Task, clip: Prediction) -> Iterator[tuple[Plot, str]]:
    parts = clip.windows or [clip]
    start, end = np.array([(part.start, part.end) for part in parts]).T
    time, scores = Axis(start[0], end[-1], "seconds"), _scores(task, parts)
    known, middles = ~np.isnan(scores[:, 0]), (start + end) / 2
    shown = np.sort(np.argsort(-scores[known].max(0, initial=0), kind="stable")[:MOST_CLASSES])
    if labels := _labels(task, parts):
        plot = Plot(time, Axis(0, 1, "Likeliest class", ticked=False))
        for label, shade in labels.items():
            firsts, lasts = runs_of(np.array([part.label == label for part in parts]))
            plot.boxes(start[firsts], end[lasts], 0, 1, shade, label)
        yield plot, "strip"
    if len(parts) > 1 and known.any():
        title, limits = layout_of(task).answer_title, layout_of(task).answer_range
        plot = Plot(time, Axis(*limits, title) if limits else Axis.around(scores, title))
        for n in shown.tolist():
            plot.line(middles, scores[:, n], colour(n), task.names[n])
            if len(parts) <= 40:
                plot.dots(middles, scores[:, n], colour(n), style="spots")
        yield plot, ""
    if layout_of(task).answer_range and known.any():
        axis = Axis(
            0, 1, f"{layout_of(task).answer_title}, from 0 (dark) to 1 (light)", ticked=False
        )
        plot = Plot(time, axis, rows=[task.names[n] for n in shown])
        yield plot.heat(start, end, scores[:, shown]), ""
    yield from _attention(time, clip)
    polarity = np.array([part.polarity for part in clip.windows], float)
    if not np.isnan(polarity).all():
        plot = Plot(time, Axis(-1, 1, "Polarity of the words"))
        yield plot.line(middles, polarity, GREY).dots(middles, polarity, GREY), "low"


def _histograms(task: Task, parts: Sequence[Prediction], counting: str) -> list[Plot]:
    scores = _scores(task, [part for part in parts if part.scores])
    if layout_of(task).answer_range or len(scores) < 2:
        return []
    return [histogram(scores[:, n], name, counting) for n, name in enumerate(task.names)]


def _detail(task: Task, clip: Prediction) -> dict[str, Any]:
    seconds: Counter[str] = Counter()
    for part in clip.windows:
        seconds.update(dict.fromkeys(classes_in(task, part.label), part.end - part.start))  # pyright: ignore[reportArgumentType]
    return {
        "clip": clip,
        "plots": list(_over_time(task, clip)),
        "seconds": seconds,
        "histograms": _histograms(task, clip.windows, "windows"),
    }


def prediction_page(predictions: Predictions, out: str | Path) -> Path:
    """Write what `emofeat.flows.predicting.predict` found."""
    task, clips = predictions.task, [clip for clip in predictions.clips if clip.scores]
    return write_page(
        out,
        "predictions.html",
        found=predictions,
        task=task,
        clips=clips,
        counts=Counter(name for clip in clips for name in classes_in(task, clip.label)),
        colours={name: colour(n) for n, name in enumerate(task.names)},
        histograms=_histograms(task, clips, "clips"),
        details=[_detail(task, clip) for clip in clips[:MOST_DETAILED]],
        failed=[(failure["id"], failure["reason"]) for failure in predictions.failed],
    )
