"""Commands that train, compare and use models."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..data_manifests import InputError, counted, some
from ..models.results.titles import bare, span
from ..models.zoo import MODELS
from .options import (
    DatasetName,
    Device,
    Face,
    Json,
    StoreFolder,
    Ui,
    argument,
    experiment_options,
    flag,
    names,
    option,
    option_values,
    passed_on,
)
from .output import finish, table
from .progress import progress_display

if TYPE_CHECKING:
    from ..models import Comparison, Prediction, Run

app = typer.Typer()


def _run_tables(run: Run) -> Iterator[Any]:
    from ..reports.layouts import layout_of

    config, metrics = run.config, run.metrics
    yield f"{config['model']} on {', '.join(config['features'])}; {metrics['clips']} test clips"
    yield f"Task: {run.task.kind}, from `{run.task.target}` ({some(run.task.names, 12)})."
    yield config["split_description"]
    intervals, majority = metrics["intervals"] or {}, metrics["majority"]
    rows = [
        (name, bare(metrics[name], name), span(intervals.get(name), name), bare(base, name))
        for name, base in majority.items()
    ]
    yield table("score", "value", "95% interval", layout_of(run.task).baseline_title, rows=rows)
    unit = config["interval_unit"]
    yield f"Intervals are over {unit}." if intervals else f"An interval takes 4 test {unit}."
    for column in config["by"]:
        rows = [
            (value or "(blank)", found["clips"], *(bare(found[n], n) for n in majority))
            for value, found in metrics["by"][column].items()
        ]
        yield ""
        yield table(column, "clips", *majority, rows=rows)
    yield from config["notes"]
    yield f"Done in {config['seconds']:.1f} s. See {run.path / 'report.html'}"


@app.command(epilog="Example: emofeat train --store store --out runs/first --split speakers:5")
@experiment_options
def train(
    shared: dict[str, Any],
    store: StoreFolder,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    model: str | None = option("NAME", f"{', '.join(MODELS)}; a YAML file; or module:Class."),
    features: str | None = option("a,b", "Default: the paper's, or all that are numeric."),
    seed: int | None = option("N", "The same seed gives the same result. Default: 0."),
    as_json: Json = False,
) -> None:
    """Train a model on stored features, and test it on speakers that it has not seen."""
    from .. import reports

    own = {"model": model, "features": names(features), "seed": seed}
    with progress_display() as progress:
        run = reports.train(store, out, progress=progress, **own, **shared)
    finish({"run": run.path} | run.config | run.metrics, as_json, *_run_tables(run))


def _comparison_tables(found: Comparison) -> Iterator[Any]:
    lead = found.scores[0]
    shown = [score for score in found.scores[1:] if score != "macro_f1"]
    rows = [
        (
            row["run"],
            bare(row[lead], lead),
            span(row["intervals"] and row["intervals"][lead], lead),
            *(bare(row[score], score) for score in shown),
            bare(row["majority"][lead], lead),
        )
        for row in found.rows
    ]
    yield table("run", lead, "95% interval", *shown, "majority", rows=rows)
    differences = [
        (row["run"], score, bare(gap["value"], score, "+"), span(gap["interval"], score, "+"))
        for row in found.rows
        for score, gap in (row["difference"] or {}).items()
        if score in found.scores[:2]
    ]
    if differences:
        yield f"\nPaired with {found.rows[0]['run']}:"
        yield table("run", "score", "difference", "95% interval", rows=differences)
    for row in found.rows:
        if row["note"]:
            yield f"{row['run']}: {row['note']}"
        if row["normalise"]:
            yield f"{row['run']}: it removes each test {row['normalise']}'s own mean."
        if row["shares_speakers"] is not False:
            verb = "shares" if row["shares_speakers"] else "may share"
            yield f"{row['run']}: its split {verb} speakers between training and test."


@app.command(epilog="Example: emofeat compare runs/linear runs/default")
def compare(
    runs: list[Path] = argument("RUN...", "Runs. The first is the baseline."),
    out: Path | None = option("PAGE.html", "Also write a page.", "-o", "--out"),
    as_json: Json = False,
) -> None:
    """Set runs side by side, with each one's paired difference from the first."""
    from .. import models, reports

    found = models.compare(runs)
    written = [f"See {reports.comparison_page(found, out)}"] if out else []
    finish(asdict(found), as_json, *_comparison_tables(found), *written)


@app.command(
    epilog="Example: emofeat sweep --store store --out runs --models linear,default --seeds 0,1,2"
)
@experiment_options
def sweep(
    shared: dict[str, Any],
    store: StoreFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder that will hold the runs.")],
    models: str = option("a,b", "As `train --model`.", default="default"),
    features: list[str] | None = option("a,b", "A set of features. Repeatable."),
    vary: list[str] | None = option("KEY=A,B", "Train with each value of an option. Repeatable."),
    seeds: str = option("0,1", "The seeds to train with.", default="0"),
    ui: Ui = False,
    as_json: Json = False,
) -> None:
    """Train each model on each set of features with each seed, skipping finished runs."""
    from ..flows import sweeping
    from ..models import compare

    if not all(seed.isdecimal() for seed in names(seeds) or []):
        raise InputError(f"--seeds takes whole numbers, such as 0,1,2, not '{seeds}'.")
    with progress_display() as progress:
        report = sweeping.sweep(
            store,
            out,
            models=names(models) or [],
            features=[names(listed) for listed in features or [None]],
            vary=option_values(vary, "--vary", "pcma=true,false", "[{}]"),
            seeds=[int(seed) for seed in names(seeds) or []],
            ui=ui,
            progress=progress,
            **shared,
        )
    found = compare(report.runs) if report.runs else None
    finish(
        asdict(report) | {"comparison": found and asdict(found)},
        as_json,
        *(_comparison_tables(found) if found else ()),
        *(f"{failure['run']} failed: {failure['reason']}" for failure in report.failed),
        f"{report.trained} trained, {report.skipped} already finished.",
        faults=bool(report.failed),
    )


def _prediction_row(name: str, said: Prediction) -> list[str]:
    scores = (said.scores or {}).items()
    if said.label is not None:
        scores = sorted(scores, key=lambda pair: -pair[1])
    listed = ", ".join(f"{key}\N{NO-BREAK SPACE}{value:.2f}" for key, value in scores)
    return [name, f"{said.start:.1f}-{said.end:.1f}", listed or "-"]


@app.command(epilog="Example: emofeat predict runs/first interview.mp4")
def predict(
    run: Path = argument("RUN", "A folder that `train` wrote."),
    media: list[str] | None = argument("MEDIA...", "Files or manifests; with --store, ids.", None),
    page: Path | None = option("page.html", "Also write a page.", "--report"),
    out: Path | None = option("table.csv", "Also write a table.", "-o", "--out"),
    overwrite: bool = flag("--overwrite", "Replace the file that -o names."),
    face: Face = None,
    trust_code: bool = flag("--trust-code", "Run the Python code that the bundle names."),
    window: float | None = option(
        "SECONDS", "Default: for long clips, as long as the training clips."
    ),
    without: str | None = option("a,b", "Treat these features as missing."),
    store: Path | None = option("DIR", "Predict from stored features, extracting nothing."),
    dataset: DatasetName = None,
    manifest: Path | None = option("FILE", "A table with `id` that changes the clips' columns."),
    workers: int | None = option("N", "Processes that extract."),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Extract what a run was trained on from new media, and predict."""
    given = passed_on(locals(), "media", "without", "page", "out", "overwrite")
    from .. import reports
    from ..flows import predicting
    from ..flows.prediction_table import check_table, write_table
    from ..reports.layouts import layout_of

    page, out = page and reports.check_page(page), out and check_table(out, overwrite)
    found = predicting.predict(**given, media=media or (), without=names(without) or ())
    rows, notes = [], []
    for clip in found.clips:
        rows += [_prediction_row(clip.id, clip), *(_prediction_row("", w) for w in clip.windows)]
        lacking = [f"{n} ({why})" for n, why in clip.missing.items() if n in found.features]
        if lacking and clip.scores:
            notes.append(f"{clip.id}: predicted without {', '.join(lacking)}.")
        if clip.sentiment:
            notes.append(f"{clip.id}: emotion and words together are {clip.sentiment}.")
    notes += [f"{failure['id']} failed: {failure['reason']}" for failure in found.failed]
    notes += [f"See {reports.prediction_page(found, page)}"] if page else []
    if out:
        by_window = window is not None or found.task.per_frame
        notes.append(f"Wrote {write_table(found, out, by_window, overwrite)}")
    answers = layout_of(found.task).answer_title.lower()
    shown = [table("clip", "seconds", answers, rows=rows)] if rows else []
    if found.metrics:
        scores = [(n, bare(v, n)) for n, v in found.metrics.items() if isinstance(v, float)]
        shown += [
            f"\nScores on {counted(found.metrics['clips'], 'labelled clip')}. They are too high if "
            "the model was trained on these speakers.",
            table("score", "value", rows=scores),
        ]
    result = {name: value for name, value in asdict(found).items() if name != "sources"}
    finish(result, as_json, *shown, *notes, *found.notes, faults=bool(found.failed))
