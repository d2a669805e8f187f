"""Runs side by side, with paired differences from the first."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data_manifests import InputError
from .metrics import HeldOut, Jackknife, evaluate
from .runs import Run, open_run


@dataclass(frozen=True)
class Comparison:
    scores: list[str]
    """The names of the scores compared."""
    rows: list[dict[str, Any]]
    """For each run: its settings, scores, `intervals`, `majority`, and `difference` from the
    first run (for each score a `value` and an `interval`), with a `note` on what that covers."""


def _only(held: HeldOut, ids: np.ndarray) -> HeldOut:
    """The rows of these clips. Runs list their clips in order of id, so rows then pair up."""
    kept = np.isin(held.ids, ids)
    rows = kept[held.clip]
    return replace(
        held,
        **{name: getattr(held, name)[kept] for name in ("ids", "fold", "unit")},
        **{name: getattr(held, name)[rows] for name in ("time", "truth", "scores", "majority")},
        columns={},
        clip=(np.cumsum(kept) - 1)[held.clip[rows]],
    )


def _difference(first: Run, run: Run) -> tuple[dict[str, Any] | None, str | None]:
    """The paired difference, in which the noise that both runs share cancels, and a note."""
    if run.task.names != first.task.names:
        return None, "Its classes differ from the first run's, so it is not paired."
    ids = np.intersect1d(first.predictions.ids, run.predictions.ids)
    if not len(ids):
        return None, "It shares no test clip with the first run, so it is not paired."
    base, other = _only(first.predictions, ids), _only(run.predictions, ids)
    if not np.array_equal(base.truth, other.truth):
        return None, "Its labels differ from the first run's, so it is not paired."
    jackknife = Jackknife(run.task, base)
    before, after = (jackknife.scores(held.scores) for held in (base, other))
    found = {name: jackknife.difference(after[name] - before[name]) for name in run.task.compared}
    if len(ids) < max(len(first.predictions.ids), len(run.predictions.ids)):
        return found, f"The difference covers the {len(ids)} test clips that both runs have."
    if not np.array_equal(base.fold, other.fold):
        return found, "Its folds differ from the first run's."
    return found, None


def compare(runs: Iterable[str | Path | Run]) -> Comparison:
    """A table of runs, each with its paired difference from the first."""
    opened = [open_run(run) for run in runs]
    if not opened:
        raise InputError("Name at least one run to compare.")
    first, rows = opened[0], []
    for index, run in enumerate(opened):
        if run.task.compared != first.task.compared:
            raise InputError(
                f"{first.path} and {run.path} predict different things "
                f"({first.task.kind} of `{first.task.target}`, and {run.task.kind} of "
                f"`{run.task.target}`). Compare them separately."
            )
        difference, note = _difference(first, run) if index else (None, None)
        settings = ("model", "features", "dataset", "split", "seed", "shares_speakers")
        scores = (*run.task.compared, "clips", "intervals", "majority")
        row = {"run": str(run.path)} | {name: run.config[name] for name in settings}
        # Scored again, since an earlier release's run has narrower intervals and fewer scores.
        metrics = evaluate(run.task, run.predictions)
        row |= {name: metrics[name] for name in scores}
        row |= {"normalise": run.config.get("normalise"), "difference": difference, "note": note}
        rows.append(row)
    return Comparison(first.task.compared, rows)
