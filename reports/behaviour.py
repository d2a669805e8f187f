"""Plots over time of expression, blendshapes, head pose and speech."""

from collections.abc import Sequence

import numpy as np

from ..pipeline import Rows
from .plots import Axis, Plot, colour

MOST_BLENDSHAPES = 6
GAP_SECONDS = 1.0  # a line breaks where there is no row for longer than this


def _lines(plot: Plot, rows: Rows, values: np.ndarray, columns: Sequence[str]) -> Plot:
    middles = (rows.start + rows.end) / 2
    gaps = np.flatnonzero(rows.start[1:] - rows.end[:-1] > GAP_SECONDS) + 1
    for n, (name, trace) in enumerate(zip(columns, values.T, strict=True)):
        plot.line(
            np.insert(middles, gaps, middles[gaps]), np.insert(trace, gaps, np.nan), colour(n), name
        )
    return plot


def _probabilities(
    time: Axis, name: str, rows: Rows, values: np.ndarray, columns: Sequence[str]
) -> tuple[Plot, str]:
    plot = Plot(time, Axis(0, 1, name.capitalize()))
    return _lines(plot, rows, values, columns), "low" if len(columns) == 1 else ""


def _angles(
    time: Axis, name: str, rows: Rows, values: np.ndarray, columns: Sequence[str]
) -> tuple[Plot, str]:
    plot = Plot(time, Axis.around(values, f"Head pose ({name}), degrees"))
    return _lines(plot, rows, values, columns), "low"


def _liveliest(
    time: Axis, name: str, rows: Rows, values: np.ndarray, columns: Sequence[str]
) -> tuple[Plot, str]:
    shown = np.sort(np.argsort(-np.nanstd(values, 0), kind="stable")[:MOST_BLENDSHAPES])
    plot = Plot(time, Axis(0, 1, f"The {name} that move most"))
    return _lines(plot, rows, values[:, shown], [columns[int(n)] for n in shown]), ""


BEHAVIOUR = {
    "expression": _probabilities,
    "blendshapes": _liveliest,
    "head_pose": _angles,
    "speech": _probabilities,
}
