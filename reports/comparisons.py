"""The page for runs side by side."""

import os
from pathlib import Path
from typing import Any

from ..data_manifests import InputError
from ..models.results.comparison import Comparison
from .pages import write_page


def comparison_page(comparison: Comparison, out: str | Path) -> Path:
    """Write what `emofeat.models.compare` found."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: a comparison is written as HTML. End its name with .html.")
    paths = [Path(row["run"]).absolute() for row in comparison.rows]
    shared = os.path.commonpath([path.parent for path in paths])
    names = (str(path.relative_to(shared)) for path in paths)
    rows = [row | {"name": name} for row, name in zip(comparison.rows, names, strict=True)]
    paired: list[dict[str, Any]] = [row for row in rows if row["difference"]]
    gaps = [gap for row in paired for gap in row["difference"].values()]
    ends = [end for gap in gaps for end in (gap["value"], *(gap["interval"] or ()))]
    reach = 1.1 * max(map(abs, ends), default=0) or 1
    return write_page(
        out, "comparison.html", scores=comparison.scores, rows=rows, paired=paired, reach=reach
    )
