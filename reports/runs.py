"""A run's `report.html`, made from its folder alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import models  # which imports torch only once `train` is used
from ..data_manifests import natural_order
from ..models.results.metrics import HeldOut
from ..models.results.runs import Run, open_run
from ..models.results.titles import title as score_title
from .layouts import layout_of, mistake_sizes
from .pages import write_page
from .plots import GREY, Axis, Plot, broken_at, colour, heat_image, spread

NAME = "report.html"
MOST_MISTAKES = 20
MOST_GROUPS = 100
MOST_TABLE_CLASSES = 30
MOST_CURVES = 12
MOST_TRACES = 5
MOST_SPOTS = 4000
GAP_SECONDS = 0.5  # unlabelled for longer than this, a trace is broken


def _breakdowns(run: Run) -> Iterator[tuple[str, list[tuple[str, Any]], int]]:
    """Each column's name, the scores of the groups that are shown, and how many are left out."""
    by, lead = run.metrics["by"], run.task.leads[0]
    first = [name for name in ("speaker", *run.config["by"]) if name in by]
    columns = [(name, by[name]) for name in dict.fromkeys([*first, *by])]
    for name, groups in [("fold", run.metrics["folds"]), *columns]:
        worst = sorted(groups.items(), key=lambda pair: pair[1][lead])[:MOST_GROUPS]
        if (others := len(groups) - len(worst)) == 0:
            worst.sort(key=lambda pair: natural_order(pair[0]))
        if len(groups) > 1:
            yield name, worst, others


def _mistakes(run: Run) -> dict[int, float]:
    """The size of the worst mistakes by their row, with one frame at the most of each clip."""
    held = run.predictions
    sizes = mistake_sizes(run.task, held.truth, held.scores)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    order = order[np.sort(np.unique(held.clip[order], return_index=True)[1])]
    return {row: float(sizes[row]) for row in order[:MOST_MISTAKES].tolist()}


def _square(across: str, up: str, low: float = 0, high: float = 1) -> Plot:
    plot = Plot(Axis(low, high, across), Axis(low, high, up))
    return plot.line([low, high], [low, high], GREY, style="dashed")


def _labels(run: Run) -> dict[str, Any]:
    roc = _square("false positive rate", "True positive rate")
    for n, (name, found) in enumerate(run.metrics["per_class"].items()):
        if found["roc"]:
            false, caught = np.transpose(found["roc"])
            roc.line(false, caught, colour(n), name if n < GREY else "others")
    return {"roc": roc}


def _classes(run: Run) -> dict[str, Any]:
    said = [point["confidence"] for point in run.metrics["reliability"]]
    right = [point["accuracy"] for point in run.metrics["reliability"]]
    counts = np.array(run.metrics["confusion"])
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    matrix = None
    if len(counts) > MOST_TABLE_CLASSES:
        x, y = (Axis(0, 1, text, ticked=False) for text in ("predicted class", "True class"))
        matrix = Plot(x, y, image=heat_image(shares))
    return {
        **_labels(run),
        "reliability": _square("confidence", "Share right").line(said, right).dots(said, right),
        "shares": shares.tolist(),
        "matrix": matrix,
    }


def _trace(held: HeldOut, rows: np.ndarray, n: int, title: str) -> Plot:
    times = held.time[rows]
    gaps, truth, said = np.diff(times) > GAP_SECONDS, held.truth[rows, n], held.scores[rows, n]
    plot = Plot(Axis(times[0], times[-1], "seconds"), Axis.around([truth, said], title))
    plot.line(*broken_at(gaps, times, truth), GREY, "true")
    return plot.line(*broken_at(gaps, times, said), n, "predicted")


def _traces(run: Run) -> Iterator[tuple[str, list[Plot]]]:
    """Plots of clips spread evenly from the worst score to the best."""
    held, task = run.predictions, run.task
    clips = np.split(np.arange(len(held.clip)), np.flatnonzero(np.diff(held.clip)) + 1)
    scores = [task.summary(held.truth[rows], held.scores[rows]) for rows in clips]
    order = np.argsort([sum(found[name] for name in run.task.leads) for found in scores])
    for index in order[spread(len(order), MOST_TRACES)]:
        rows = clips[index]
        titles = (f"{name}, CCC {scores[index][f'ccc_{name}']:.2f}" for name in task.names)
        plots = [_trace(held, rows, n, title) for n, title in enumerate(titles)]
        yield str(held.ids[held.clip[rows[0]]]), plots


def _ranked(held: HeldOut, n: int, name: str) -> Plot:
    """Whole clips have no time axis, so they are set in order of their true value."""
    order = np.argsort(held.truth[:, n], kind="stable")[spread(len(held.truth), MOST_SPOTS)]
    across = np.linspace(0, 100, len(order))
    truth, said = held.truth[order, n], held.scores[order, n]
    plot = Plot(Axis(0, 100, f"clips in order of true {name}, %"), Axis.around([truth, said], name))
    return plot.dots(across, said, n, "predicted", "spots").line(across, truth, GREY, "true")


def _numbers(run: Run) -> dict[str, Any]:
    held, scatters, names = run.predictions, [], run.task.names
    rows = spread(len(held.truth), MOST_SPOTS)
    for n, name in enumerate(names):
        both = Axis.around([held.truth[rows, n], held.scores[rows, n]])
        plot = _square(f"true {name}", f"Predicted {name}", both.low, both.high)
        scatters.append(plot.dots(held.truth[rows, n], held.scores[rows, n], n, style="spots"))
    if run.task.per_frame:
        return {"scatters": scatters, "traces": list(_traces(run))}
    return {"scatters": scatters, "traces": [("", [_ranked(held, *at) for at in enumerate(names)])]}


def _curves(run: Run) -> Iterator[Plot]:
    fits = [fit for fit in run.fits[:-1] if fit.get("curve")][:MOST_CURVES]
    titles = {
        "train_loss": "Training loss",
        "valid_loss": "Validation loss",
        f"valid_{run.task.leads[0]}": f"{score_title(run.task.leads[0])} in validation",
    }
    for key, title in titles.items():
        curves = [(fit, [point[key] for point in fit["curve"] if key in point]) for fit in fits]
        if values := [value for _, curve in curves for value in curve]:
            epochs = max(2, *(len(curve) for _, curve in curves))
            plot = Plot(Axis(1, epochs, "epoch", integer_ticks=True), Axis.around(values, title))
            for n, (fit, curve) in enumerate(curves):
                if curve:
                    plot.line(range(1, len(curve) + 1), curve, n, fit["fold"])
                    plot.dots([fit["epochs"]], [curve[fit["epochs"] - 1]], n)
            yield plot


def _weights(run: Run) -> dict[str, Any]:
    """The mean over folds, and how far folds differ."""
    folds = [fit["weights"] for fit in run.fits[:-1]]
    shares, layers = {}, []
    for kind in ("modalities", "features"):
        each = {name: [fold[kind][name] for fold in folds] for name in folds[0].get(kind, {})}
        if len(each) > 1:
            shares[kind] = [(name, np.mean(v), (min(v), max(v))) for name, v in each.items()]
    for name in folds[0].get("layers", {}):
        values = np.array([fold["layers"][name] for fold in folds])
        at = np.arange(values.shape[1])
        across = Axis(-0.6, len(at) - 0.4, "layer", integer_ticks=True)
        plot = Plot(across, Axis(0, 1.08 * values.max(), name))
        plot.boxes(at - 0.4, at + 0.4, 0, values.mean(0))
        ranges = np.column_stack([values.min(0), values.max(0), np.full(len(at), np.nan)])
        layers.append(plot.line(at.repeat(3), ranges.ravel(), 1))
    return {"weights": shares, "layers": layers}


SECTIONS = {"classes": _classes, "labels": _labels, "numbers": _numbers}


def run_page(run: str | Path | Run, out: str | Path | None = None) -> Path:
    """Write a run's page; by default as `report.html` in its folder."""
    run = open_run(run)
    return write_page(
        out or run.path / NAME,
        "run.html",
        name=run.path.resolve().name,
        run=run,
        breakdowns=list(_breakdowns(run)),
        mistakes=_mistakes(run),
        curves=list(_curves(run)),
        **_weights(run),
        **SECTIONS[layout_of(run.task).section](run),
    )


def train(store: str | Path, out: str | Path, **settings: Any) -> Run:
    """What `emofeat train` does: `emofeat.models.train`, then the run's `report.html`."""
    run = models.train(store, out, **settings)
    run_page(run)
    return run
