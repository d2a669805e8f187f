"""A comparison as a paper's table: its cells, its notes, and their Markdown and LaTeX."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..models.results.comparison import SETTINGS, Comparison
from ..models.results.titles import bare, p_value, span, title

LATEX = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{EN DASH}": "--",
}


def row_names(found: Comparison) -> list[str]:
    """Each row's folder or file, without the folders that all share."""
    paths = [Path(row["run"]).absolute() for row in found.rows]
    shared = os.path.commonpath([path.parent for path in paths])
    more = (f" and {len(row['runs']) - 1} more" * (len(row["runs"]) > 1) for row in found.rows)
    return [f"{path.relative_to(shared)}{added}" for path, added in zip(paths, more, strict=True)]


def _text(value: Any) -> str:
    if value in (None, "none", [], {}):
        return ""
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def settings_columns(found: Comparison) -> dict[str, list[str]]:
    """The model, and the settings in which rows differ. Rows that are still alike get names."""
    own = [{name: row[name] for name in SETTINGS} for row in found.rows]
    own = [given | (row["options"] or {}) for given, row in zip(own, found.rows, strict=True)]
    columns = {}
    for name in dict.fromkeys([*SETTINGS, *(name for given in own for name in given)]):
        # An option says something only if it differs between rows of one model.
        groups = {None} if name in SETTINGS else {given["model"] for given in own}
        cells = [_text(given.get(name)) for given in own]
        pairs = {(None if name in SETTINGS else g["model"], _text(g.get(name))) for g in own}
        if name == "model" or len(pairs) > len(groups):
            columns[name.capitalize() if name in SETTINGS else name] = cells
    is_distinct = len(set(zip(*columns.values(), strict=True))) == len(own)
    return columns if is_distinct else {"Run": row_names(found)} | columns


def score_columns(found: Comparison) -> dict[str, list[str]]:
    """Every score, and for the first of them the interval and the difference from the baseline."""
    lead, columns = found.scores[0], {}
    for row in found.rows:
        cells = {"Seeds": str(len(row["runs"]))}
        for score in found.scores:
            cells[title(score)] = bare(row[score], score)
            if row["deviations"]:
                deviation = bare(row["deviations"][score], score)
                cells[title(score)] += f" \N{PLUS-MINUS SIGN} {deviation}"
        cells["95% interval"] = span(row["intervals"] and row["intervals"][lead], lead)
        gap = row["difference"][lead] if row["difference"] else {}
        difference = bare(gap.get("value"), lead, "+")
        difference += f" ({span(gap['interval'], lead, '+')})" if gap.get("interval") else ""
        cells["Difference"] = "baseline" if row is found.rows[found.baseline] else difference
        cells["p"] = p_value(gap.get("p"))
        for name, cell in cells.items():
            columns.setdefault(name, []).append(cell)
    return columns


def number_columns(found: Comparison) -> dict[str, list[Any]]:
    """For CSV: a column for each number, with shares from 0 to 1."""
    columns: dict[str, list[Any]] = {"seeds": [len(row["runs"]) for row in found.rows]}
    for row in found.rows:
        for score in found.scores:
            gap = row["difference"][score] if row["difference"] else {}
            own = row["intervals"][score] if row["intervals"] else (None, None)
            cells = {"": row[score], "_sd": row["deviations"] and row["deviations"][score]}
            cells |= {"_low": own[0], "_high": own[1], "_difference": gap.get("value")}
            low, high = gap.get("interval") or (None, None)
            cells |= {"_difference_low": low, "_difference_high": high, "_p": gap.get("p")}
            for suffix, cell in cells.items():
                columns.setdefault(score + suffix, []).append(cell)
    return columns


def caption(found: Comparison) -> str:
    unit = found.rows[found.baseline]["interval_unit"] or "speakers"
    return (
        "Scores are means over seeds, with their standard deviations. The interval, the paired "
        f"difference from the baseline and its p-value are for {title(found.scores[0])}, by a "
        f"jackknife over {unit}. The p-values have Holm's correction for the number of rows."
    )


def notes(found: Comparison) -> Iterator[str]:
    for name, row in zip(row_names(found), found.rows, strict=True):
        if row["note"]:
            yield f"{name}: {row['note']}"
        if row["normalise"]:
            yield f"{name}: it removes each test {row['normalise']}'s own mean."
        if row["seed"] is None:
            yield f"{name}: these predictions were made elsewhere, so their folds are not checked."
        elif row["shares_speakers"] is not False:
            verb = "shares" if row["shares_speakers"] else "may share"
            yield f"{name}: its split {verb} speakers between training and test."


def _cells(found: Comparison) -> tuple[list[list[str]], list[bool]]:
    """The header and the rows, and whether each column is of numbers."""
    settings, scores = settings_columns(found), score_columns(found)
    columns = [[name, *cells] for name, cells in (*settings.items(), *scores.items())]
    return [*map(list, zip(*columns, strict=True))], [False] * len(settings) + [True] * len(scores)


def markdown(found: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&#~$!]", r"\\\g<0>", " ".join(text.split()))

    rows, is_numeric = _cells(found)
    lines = [f"| {' | '.join(map(escaped, row))} |" for row in rows]
    lines.insert(1, "".join("|--:" if numeric else "|---" for numeric in is_numeric) + "|")
    return "\n\n".join(["\n".join(lines), *map(escaped, [caption(found), *notes(found)])]) + "\n"


def latex(found: Comparison) -> str:
    """A `table` that needs no package."""

    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    rows, is_numeric = _cells(found)
    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    alignment = "".join("r" if numeric else "l" for numeric in is_numeric)
    lines = [r"\begin{table}", r"\centering", r"\footnotesize"]
    lines += [rf"\caption{{{escaped(' '.join([caption(found), *notes(found)]))}}}"]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])
