"""Commands that train, compare and use models."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..data_manifests import InputError, counted, some
from ..models.results.titles import number
from .options import DatasetName, Device, Face, Json, Ui, experiment_options, flag, names, option
from .output import finish, table
from .progress import progress_display

if TYPE_CHECKING:
    from ..models import Comparison, Prediction, Run

app = typer.Typer()


def _number(score: str, value: float, sign: str = "") -> str:
    return number(value, score, sign).removesuffix("%")


def _range(score: str, interval: list[float] | None, sign: str = "") -> str:
    return " to ".join(_number(score, end, sign) for end in interval) if interval else "-"


def _run_tables(run: "Run") -> Iterator[Any]:
    config, metrics = run.config, run.metrics
    yield f"{config['model']} on {', '.join(config['features'])}; {metrics['clips']} test clips"
    yield f"Task: {run.task.kind}, from `{run.task.target}` ({some(run.task.names, 12)})."
    yield config["split_description"]
    intervals, majority = metrics["intervals"] or {}, metrics["majority"]
    rows = [
        (name, _number(name, metrics[name]), _range(name, intervals.get(name)), _number(name, base))
        for name, base in majority.items()
    ]
    yield table("score", "value", "95% interval", run.task.baseline_title, rows=rows)
    for column in config["by"]:
        rows = [
            (value or "(blank)", found["clips"], *(_number(n, found[n]) for n in majority))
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
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    model: str = option(
        "NAME_OR_FILE",
        "default, hmatn, multi-feature, gwo-fusion, trimodal, alnn-emr, majority, linear, "
        "svm, knn, tree, forest, concat, late; a YAML file; or module:Class.",
        default="default",
    ),
    features: str | None = option("a,b", "Default: the paper's, or all that are numeric."),
    seed: int = option("N", "The same seed gives the same result.", default=0),
    as_json: Json = False,
) -> None:
    """Train a model on stored features, and test it on speakers that it has not seen."""
    from .. import reports

    with progress_display() as progress:
        run = reports.train(
            out=out, model=model, features=names(features), seed=seed, progress=progress, **shared
        )
    finish({"run": run.path} | run.config | run.metrics, as_json, *_run_tables(run))


def _comparison_tables(found: "Comparison") -> Iterator[Any]:
    lead = found.scores[0]
    shown = [score for score in found.scores[1:] if score != "macro_f1"]
    rows = [
        (
            row["run"],
            _number(lead, row[lead]),
            _range(lead, row["intervals"] and row["intervals"][lead]),
            *(_number(score, row[score]) for score in shown),
            _number(lead, row["majority"][lead]),
        )
        for row in found.rows
    ]
    yield table("run", lead, "95% interval", *shown, "majority", rows=rows)
    differences = [
        (row["run"], score, _number(score, gap["value"], "+"), _range(score, gap["interval"], "+"))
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
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The first is the base.")],
    page: Path | None = option("page.html", "Also write a page.", "-o", "--out"),
    as_json: Json = False,
) -> None:
    """Set runs side by side, with paired differences from the first."""
    from .. import models, reports

    found = models.compare(runs)
    written = [f"See {reports.comparison_page(found, page)}"] if page else []
    finish(asdict(found), as_json, *_comparison_tables(found), *written)


@app.command(
    epilog="Example: emofeat sweep --store store --out runs --models linear,default --seeds 0,1,2"
)
@experiment_options
def sweep(
    shared: dict[str, Any],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder that will hold the runs.")],
    models: str = option("a,b", "As `train --model`.", default="default"),
    features: list[str] | None = option("a,b", "A set of features. Repeatable."),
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
            out=out,
            models=names(models) or [],
            features=[names(listed) for listed in features or [None]],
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


def _prediction_row(name: str, said: "Prediction") -> list[str]:
    scores = (said.scores or {}).items()
    if said.label is not None:
        scores = sorted(scores, key=lambda pair: -pair[1])
    listed = ", ".join(f"{key}\N{NO-BREAK SPACE}{value:.2f}" for key, value in scores)
    return [name, f"{said.start:.1f}-{said.end:.1f}", listed or "-"]


@app.command(epilog="Example: emofeat predict runs/first interview.mp4")
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `train` wrote.")],
    media: Annotated[
        list[str] | None,
        typer.Argument(metavar="MEDIA...", help="Files, folders or manifests; with --store, ids."),
    ] = None,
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
    workers: int | None = option("N", "Processes that extract."),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Extract what a run was trained on from new media, and predict."""
    from .. import reports
    from ..flows import predicting
    from ..flows.prediction_table import check_table, write_table

    page, out = page and reports.check_page(page), out and check_table(out, overwrite)
    found = predicting.predict(
        run,
        media or (),
        window=window,
        face=face,
        trust_code=trust_code,
        without=names(without) or (),
        store=store,
        dataset=dataset,
        workers=workers,
        device=device,
    )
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
    shown = [table("clip", "seconds", found.task.answer_title.lower(), rows=rows)] if rows else []
    if found.metrics:
        scores = [(n, _number(n, v)) for n, v in found.metrics.items() if isinstance(v, float)]
        shown += [
            f"\nScores on {counted(found.metrics['clips'], 'labelled clip')}. They are too high if "
            "the model was trained on these speakers.",
            table("score", "value", rows=scores),
        ]
    result = {name: value for name, value in asdict(found).items() if name != "sources"}
    finish(result, as_json, *shown, *notes, *found.notes, faults=bool(found.failed))
