"""Writing a comparison of runs as a page or as a table."""

from pathlib import Path

from ..data_manifests import InputError, atomic_write, expanded, write_csv
from ..models.results.comparison import Comparison
from ..pipeline.care.exporting import check_destination
from . import comparison_tables as tables
from .pages import write_page


def comparison_page(comparison: Comparison, out: str | Path) -> Path:
    """Write what `emofeat.models.compare` found as HTML."""
    names = tables.row_names(comparison)
    rows = [row | {"name": name} for row, name in zip(comparison.rows, names, strict=True)]
    gaps = [gap for row in comparison.rows for gap in (row["difference"] or {}).values()]
    ends = [end for gap in gaps for end in (gap["value"], *(gap["interval"] or ()))]
    return write_page(
        out,
        "comparison.html",
        scores=comparison.scores,
        rows=rows,
        baseline=rows[comparison.baseline],
        settings=tables.settings_columns(comparison),
        notes=list(tables.notes(comparison)),
        paired=bool(gaps),
        reach=1.1 * max(map(abs, ends), default=0) or 1,
    )


def write_comparison(comparison: Comparison, out: str | Path, overwrite: bool = False) -> Path:
    """Write HTML, Markdown, LaTeX or CSV, by the suffix. A table replaces a file only if asked."""
    path = expanded(out)
    if (suffix := path.suffix.lower()) in (".html", ".htm"):
        return comparison_page(comparison, path)
    if suffix not in (".md", ".tex", ".csv"):
        raise InputError(
            f"{path}: a comparison is written as .html, .md, .tex or .csv. Name it so."
        )
    check_destination(path, False, overwrite, (row["run"] for row in comparison.rows))
    if suffix == ".csv":
        columns = tables.settings_columns(comparison) | tables.number_columns(comparison)
        write_csv(path, columns, zip(*columns.values(), strict=True))
        return path
    text = tables.markdown(comparison) if suffix == ".md" else tables.latex(comparison)
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path
