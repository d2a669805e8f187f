"""Runs side by side: the mean over seeds, and each row's paired difference from a baseline."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data_manifests import InputError, expanded
from ..tasks import Task
from .metrics import HeldOut, Jackknife
from .outside import read_predictions
from .runs import Run, open_run

SETTINGS = ("model", "features", "dataset", "split", "where", "normalise", "context", "search")
"""With the model's options, these are the entries of `run.json` that tell rows apart."""


@dataclass(frozen=True)
class Comparison:
    scores: list[str]
    """The names of the scores compared."""
    rows: list[dict[str, Any]]
    """For each set of runs that differ only in their seed: its settings, its mean scores with their
    `deviations` and `intervals`, and its `difference` from the baseline. For each score that has a
    `value`, an `interval` and a `p` with Holm's correction. A `note` says what it covers."""
    baseline: int = 0
    """The index of the baseline's row."""


@dataclass
class _Row:
    task: Task
    config: dict[str, Any]
    """Of the first run."""
    paths: list[Path]
    seeds: list[int | None]
    predictions: list[HeldOut]

    def is_repeated_by(self, run: Run) -> bool:
        """Whether this run differs only in its seed."""
        names = (*SETTINGS, "options", "task", "data")
        return (
            run.config["seed"] not in self.seeds
            and all(run.config.get(name) == self.config.get(name) for name in names)
            and np.array_equal(run.predictions.ids, self.predictions[0].ids)
            and np.array_equal(run.predictions.truth, self.predictions[0].truth)
        )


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


def _mean_over_seeds(jackknife: Jackknife, runs: list[HeldOut]) -> dict[str, np.ndarray]:
    each = [jackknife.scores(held.scores) for held in runs]
    return {name: np.mean([scores[name] for scores in each], 0) for name in each[0]}


def _difference(baseline: _Row, row: _Row) -> tuple[dict[str, Any] | None, str | None]:
    """The paired difference, in which the noise that both rows share cancels, and a note."""
    if row.task.names != baseline.task.names:
        return None, "Its classes differ from the baseline's, so it is not paired."
    own_ids = baseline.predictions[0].ids, row.predictions[0].ids
    if not len(ids := np.intersect1d(*own_ids)):
        return None, "It shares no test clip with the baseline, so it is not paired."
    base, other = ([_only(held, ids) for held in one.predictions] for one in (baseline, row))
    if base[0].truth.shape != other[0].truth.shape or not np.allclose(
        base[0].truth, other[0].truth
    ):
        return None, "Its labels differ from the baseline's, so it is not paired."
    jackknife = Jackknife(row.task, base[0])
    before, after = (_mean_over_seeds(jackknife, runs) for runs in (base, other))
    found = {name: jackknife.difference(after[name] - before[name]) for name in row.task.compared}
    if len(ids) < max(map(len, own_ids)):
        return found, f"The difference covers the {len(ids)} test clips that both runs have."
    if not np.array_equal(base[0].fold, other[0].fold):
        return found, "Its folds differ from the baseline's."
    return found, None


def _correct_for_many_rows(differences: list[dict[str, Any]]) -> None:
    """Holm's method: the smallest p-value is multiplied by their number, the next by one less."""
    tested = sorted(
        (found for found in differences if found["p"] is not None), key=lambda d: d["p"]
    )
    highest = 0.0
    for rank, found in enumerate(tested):
        found["p"] = highest = min(1.0, max(highest, found["p"] * (len(tested) - rank)))


def _described(row: _Row, baseline: _Row) -> dict[str, Any]:
    held, names = row.predictions[0], row.task.compared
    jackknife = Jackknife(row.task, held)
    means = _mean_over_seeds(jackknife, row.predictions)
    each = [row.task.summary(held.truth, run.scores) for run in row.predictions]
    deviations = len(each) > 1 and {n: float(np.std([s[n] for s in each], ddof=1)) for n in names}
    difference, note = (None, None) if row is baseline else _difference(baseline, row)
    return {
        "run": str(row.paths[0]),
        "runs": list(map(str, row.paths)),
        "seed": row.seeds[0],
        "seeds": row.seeds,
        **{
            n: row.config.get(n) for n in (*SETTINGS, "options", "shares_speakers", "interval_unit")
        },
        **{name: float(means[name][0]) for name in names},
        "clips": len(held.ids),
        "deviations": deviations or None,
        "intervals": jackknife.intervals(means),
        "majority": row.task.summary(held.truth, held.majority),
        "difference": difference,
        "note": note,
    }


def _rows(given: list[Path | Run]) -> list[_Row]:
    """A file holds outside predictions, which get their labels and folds from the first run."""
    runs = [None if isinstance(one, Path) and one.is_file() else open_run(one) for one in given]
    if (first := next(filter(None, runs), None)) is None:
        raise InputError("Name at least one run to compare. A table takes its labels from a run.")
    rows: list[_Row] = []
    for one, run in zip(given, runs, strict=True):
        if run is None:
            path, shared = Path(str(one)), ("dataset", "split", "where", "interval_unit")
            config = {"model": path.stem} | {name: first.config.get(name) for name in shared}
            held = read_predictions(path, first.task, first.predictions)
            rows.append(_Row(first.task, config, [path], [None], [held]))
            continue
        if run.task.compared != first.task.compared:
            raise InputError(
                f"{first.path} and {run.path} predict different things "
                f"({first.task.kind} of `{first.task.target}`, and {run.task.kind} of "
                f"`{run.task.target}`). Compare them separately."
            )
        if (row := next((row for row in rows if row.is_repeated_by(run)), None)) is None:
            rows.append(row := _Row(run.task, run.config, [], [], []))
        row.paths.append(run.path)
        row.seeds.append(run.config["seed"])
        row.predictions.append(run.predictions)
    return rows


def compare(
    runs: Iterable[str | Path | Run], baseline: str | Path | Run | None = None
) -> Comparison:
    """A table of runs and of tables of predictions. By default the first is the baseline."""
    given = [run if isinstance(run, Run) else expanded(run) for run in runs]
    rows, index = _rows(given), 0
    if baseline is not None:
        path = baseline.path if isinstance(baseline, Run) else expanded(baseline)
        has_it = [path.resolve() in map(Path.resolve, row.paths) for row in rows]
        if not any(has_it):
            return compare([baseline, *given])
        index = has_it.index(True)
    described, scores = [_described(row, rows[index]) for row in rows], rows[0].task.compared
    for name in scores:
        _correct_for_many_rows([row["difference"][name] for row in described if row["difference"]])
    return Comparison(scores, described, index)
