"""The page for runs side by side."""

import os
from pathlib import Path
from typing import Any

from ..models.results.comparison import Comparison
from .pages import write_page


def comparison_page(comparison: Comparison, out: str | Path) -> Path:
    """Write what `emofeat.models.compare` found."""
    shared = os.path.commonpath([Path(row["run"]).absolute().parent for row in comparison.rows])
    rows: list[dict[str, Any]] = [
        row | {"name": str(Path(row["run"]).absolute().relative_to(shared))}
        for row in comparison.rows
    ]
    paired = [row for row in rows if row["difference"]]
    gaps = [gap for row in paired for gap in row["difference"].values()]
    reach = max(
        (abs(end) for gap in gaps for end in (gap["value"], *(gap["interval"] or ()))), default=0
    )
    return write_page(
        out,
        "comparison.html",
        scores=comparison.scores,
        rows=rows,
        paired=paired,
        reach=1.1 * reach or 1,
    )
