"""Commands that train, compare and use models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..data_manifests.errors import InputError
from .output import DatasetName, Device, Json, StoreFolder, console, finish, names, table

if TYPE_CHECKING:
    from ..models import Comparison, Run

app = typer.Typer()


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Split = Annotated[
    str | None,
    _option("--split", "HOW", "speakers:K (default 5), loso, official, column:NAME or random:K."),
]
Manifest = Annotated[
    Path | None, _option("--manifest", "FILE", "Use these clips, labels and speakers.")
]
Target = Annotated[
    str | None,
    _option("--target", "NAME", "A column of classes, valence,arousal, or frames."),
]
Settings = Annotated[
    list[str] | None,
    _option("--set", "KEY=VALUE", "A model option, such as class_weights=balanced. Repeatable."),
]
TestDataset = Annotated[
    str | None, _option("--test-dataset", "NAME", "Train on --dataset, and test on this one.")
]


def _options(settings: list[str] | None) -> dict[str, Any]:
    import yaml

    options = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        try:
            options[key.strip()] = yaml.safe_load(value)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as epochs=20, not '{setting}'.")
    return options


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    terminal = console(stderr=True)
    parts = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(
        *parts, console=terminal, transient=True, disable=not terminal.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=doing, completed=done, total=total
        )


def _number(score: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.3f}" if score.startswith(("ccc", "rmse")) else f"{100 * value:{sign}.1f}"


def _range(score: str, interval: list[float] | None, sign: str = "") -> str:
    return " to ".join(_number(score, end, sign) for end in interval) if interval else "-"


def _run_tables(run: "Run") -> Iterator[Any]:
    config, metrics = run.config, run.metrics
    yield f"{config['model']} on {', '.join(config['features'])}; {metrics['clips']} test clips"
    yield config["split_description"]
    intervals, majority = metrics["intervals"] or {}, metrics["majority"]
    rows = [
        (name, _number(name, metrics[name]), _range(name, intervals.get(name)), _number(name, base))
        for name, base in majority.items()
    ]
    unit, plain = ("%", "majority") if run.task.classes else ("value", "mean alone")
    yield table("score", unit, "95% interval", plain, rows=rows)
    for column in config["by"]:
        rows = [
            (value or "(blank)", found["clips"], *(_number(n, found[n]) for n in majority))
            for value, found in metrics["by"][column].items()
        ]
        yield ""
        yield table(column, "clips", *majority, rows=rows)
    yield from config["notes"]
    yield f"Saved in {run.path} ({config['seconds']:.1f} s)."


@app.command()
def train(
    store: StoreFolder,
    out: Annotated[Path, _option("--out", "RUN", "The folder to write.")],
    model: Annotated[
        str,
        _option(
            "--model",
            "NAME_OR_FILE",
            "default, hmatn, multi-feature, gwo-fusion, trimodal, alnn-emr, majority, linear, "
            "svm, knn, tree, forest, concat, late; a YAML file; or module:Class.",
        ),
    ] = "default",
    features: Annotated[
        str | None, _option("--features", "a,b", "Default: the paper's, or all that are numeric.")
    ] = None,
    split: Split = None,
    dataset: DatasetName = None,
    manifest: Manifest = None,
    target: Target = None,
    settings: Settings = None,
    test_dataset: TestDataset = None,
    test_manifest: Annotated[
        Path | None, _option("--test-manifest", "FILE", "As --manifest, for the test dataset.")
    ] = None,
    by: Annotated[
        str | None, _option("--by", "a,b", "Show scores for each value of these columns.")
    ] = None,
    seed: Annotated[int, _option("--seed", "N", "The same seed gives the same result.")] = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train a model on stored features, and test it on speakers that it has not seen.

    Example: emofeat train --store store --out runs/first --split speakers:5
    """
    from .. import models

    with _progress() as progress:
        run = models.train(
            store,
            out,
            model=model,
            features=names(features),
            split=split,
            dataset=dataset,
            manifest=manifest,
            seed=seed,
            device=device,
            target=target,
            options=_options(settings),
            test_dataset=test_dataset,
            test_manifest=test_manifest,
            by=names(by) or (),
            progress=progress,
        )
    told = ("model", "features", "split", "split_description", "shares_speakers", "seed", "notes")
    value = {"run": run.path, **{key: run.config[key] for key in (*told, "seconds", "stages")}}
    finish(value | run.metrics, as_json, *_run_tables(run))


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
        if row["shares_speakers"] is not False:
            verb = "shares" if row["shares_speakers"] else "may share"
            yield f"{row['run']}: its split {verb} speakers between training and test."


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The first is the base.")],
    as_json: Json = False,
) -> None:
    """Set runs side by side, with paired differences from the first.

    Example: emofeat compare runs/linear runs/default
    """
    from .. import models

    found = models.compare(runs)
    finish(asdict(found), as_json, *_comparison_tables(found))
