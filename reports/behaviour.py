"""Plots over time of expression, blendshapes, head pose and speech."""

from collections.abc import Sequence

import numpy as np

from ..pipeline import Rows
from .plots import Axis, Plot, broken_at, colour, middles

BEHAVIOUR = ("expression", "blendshapes", "head_pose", "speech")
MOST_BLENDSHAPES = 6
GAP_SECONDS = 1.0  # a line breaks where there is no row for longer than this


def behaviour_plot(
    time: Axis, kind: str, name: str, rows: Rows, columns: Sequence[str]
) -> tuple[Plot, str]:
    """The plot of a feature whose kind is in `BEHAVIOUR`, and the CSS class of its height."""
    values, shown = np.where(rows.valid[:, None], rows.values, np.nan), range(len(columns))
    if kind == "head_pose":
        axis, height = Axis.around(values, f"Head pose ({name}), degrees"), "low"
    elif kind == "blendshapes":
        shown = sorted(np.argsort(-np.nanstd(values, 0), kind="stable")[:MOST_BLENDSHAPES].tolist())
        axis, height = Axis(0, 1, f"The {name} that move most"), ""
    else:
        axis, height = Axis(0, 1, name.capitalize()), "low" if len(columns) == 1 else ""
    plot, gaps = Plot(time, axis), rows.start[1:] - rows.end[:-1] > GAP_SECONDS
    for n, column in enumerate(shown):
        plot.line(*broken_at(gaps, middles(rows), values[:, column]), colour(n), columns[column])
    return plot, height
