"""Commands that fill a store, once or on a schedule."""

import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

from ..data_manifests import counted, some
from .options import Device, Json, Ui, extraction_options, flag, option
from .output import console, finish, first, table
from .progress import progress_display

if TYPE_CHECKING:
    from ..flows import ExtractReport, Forecast
    from ..flows.serving import Server

app = typer.Typer()

MOST_FAILURES_SHOWN = 50
PORT = option("N", "For emofeat's Prefect server. [default: 4200 if free]", min=0, max=65535)


def _causes(counts: dict[str, int]) -> str:
    return ", ".join(f"{cause} ({count})" for cause, count in counts.items())


def _losses(found: ExtractReport | Forecast) -> list[str]:
    listed = {
        "Leaving the dataset; `emofeat store restore` undoes that": found.removed,
        "Vanished from their folder, and kept until --prune": found.missing,
        "Clips with another recording, segment, face, channel or text": found.replaced,
        "Clips with another label, speaker or other column": found.relabelled,
        "Dropped from this manifest, and kept for another source": found.listed_elsewhere,
    }
    for name, ids in found.lost_imports.items():
        listed[f"Clips whose content changed, so that '{name}' must be imported again"] = ids
    return [f"{what} ({len(ids):,}): {some(ids)}." for what, ids in listed.items() if ids]


def _described(report: ExtractReport) -> list[Any]:
    rows = (
        (name, f.computed, f.cached, len(report.failed), sum(f.empty.values()), _causes(f.empty))
        for name, f in report.features.items()
    )
    parts: list[Any] = [
        *report.notes,
        table("feature", "computed", "cached", "failed", "empty, of those stored", "", rows=rows),
    ]
    if failed := [f"{clip.id} failed: {clip.reason}" for clip in report.failed]:
        parts += ["", *first(failed, MOST_FAILURES_SHOWN)]
    parts += _losses(report)
    if report.new_settings:
        parts.append(f"Features that now have other settings: {some(report.new_settings)}.")
    for name, ids in report.stranded.items():
        parts.append(f"{name} keeps its earlier settings, since these lack the new: {some(ids)}.")
    counts = f"{report.computed} computed, {report.cached} cached, {len(failed)} failed"
    took = f"{counted(report.clips, 'clip')} in {report.seconds:.1f} s"
    return [*parts, f"\n{took}: {counts}. Dataset '{report.dataset}' in {report.store}"]


@app.command(epilog="Example: emofeat extract clips.csv --store store --features resnet50,wav2vec2")
@extraction_options
def extract(
    request: dict[str, Any],
    dry_run: bool = flag("--dry-run", "Show what would be computed and why; store nothing."),
    ui: Ui = False,
    as_json: Json = False,
) -> None:
    """Compute the features that the store lacks."""
    from .. import flows

    if dry_run:
        _show_forecast(flows.forecast(**request), as_json)
        return
    with progress_display() as show:
        report = flows.extract(**request, ui=ui, progress=partial(show, "clips"))
    faults = bool(report.failed or report.stranded)
    finish(asdict(report), as_json, *_described(report), faults=faults)


def _show_forecast(forecast: Forecast, as_json: bool) -> None:
    rows = (
        (name, f.cached, f.to_compute, decimal(f.bytes), _causes(f.why))
        for name, f in forecast.features.items()
    )
    finish(
        asdict(forecast),
        as_json,
        table("feature", "cached", "to compute", "disk", "why", rows=rows),
        *first([f"{c.id} would fail: {c.reason}" for c in forecast.failed], MOST_FAILURES_SHOWN),
        *_losses(forecast),
        f"\n{forecast.to_compute} of {counted(forecast.clips, 'clip')} to compute: about "
        f"{forecast.estimated_seconds:.0f} s on {counted(forecast.workers, 'worker')}, and "
        f"{decimal(forecast.estimated_bytes)}.",
        faults=bool(forecast.failed),
    )


@app.command("features", epilog="Example: emofeat features")
def list_features(as_json: Json = False) -> None:
    """List what can be extracted: the shape of a row, rows' rate, weights and licence."""
    from ..features import built_in_recipes, catalogue

    headers = ("name", "shape", "rate", "weights", "licence")
    rows = [(name, e.shape, e.rate, e.weights, e.licence) for name, e in catalogue().items()]
    listed = [dict(zip(headers, row, strict=True)) for row in rows]
    recipes = f"\nRecipes: {', '.join(built_in_recipes())}"
    finish(listed, as_json, table(*headers, rows=rows), recipes)


@app.command(epilog="Example: emofeat demo")
def demo(
    folder: Annotated[Path, typer.Argument(help="Where to put everything.")] = Path("emofeat-demo"),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Make a small synthetic sample, extract its features and train on them."""
    from ..flows.demo import NOTICE, run_demo

    console(stderr=True).print(NOTICE)
    with progress_display() as show:
        made = run_demo(folder, device, partial(show, "clips"))
    paths = table("what", "where", rows=made.paths.items())
    score = f"\nAccuracy on unseen synthetic speakers: {made.metrics['accuracy']:.0%}\n"
    finish({"synthetic": True, **asdict(made)}, as_json, *_described(made.extract), score, paths)


def _announce(server: Server, as_json: bool, *lines: str) -> None:
    lines += (f"Prefect's UI: {server.ui}",)
    if file := server.credential_file:
        lines += (f"Log in with the line in {file}.",)
    finish(asdict(server), as_json, *lines)
    sys.stdout.flush()


@app.command(epilog='Example: emofeat serve recordings/ --store store --cron "0 2 * * *"')
@extraction_options
def serve(
    request: dict[str, Any],
    cron: Annotated[str, typer.Option(metavar="'M H D M W'", help="When to run.")],
    timezone: str = option("NAME", "Of the schedule.", default="UTC"),
    settle: float = option(
        "SECONDS", "Files changed more lately than this wait.", default=60, min=0
    ),
    port: int | None = PORT,
    as_json: Json = False,
) -> None:
    """Extract new and changed recordings on a schedule, until stopped."""
    from ..flows.serving import Serving, serve

    def ready(serving: Serving) -> None:
        _announce(serving, as_json, f"Serving {serving.deployment}.")

    serve(**request, cron=cron, timezone=timezone, settle=settle, port=port, ready=ready)


@app.command(epilog="Example: emofeat ui")
def ui(port: int | None = PORT, as_json: Json = False) -> None:
    """Show the runs of `--ui`, `serve` and `demo` in Prefect's UI, until stopped."""
    from ..flows import open_ui

    _announce(server := open_ui(port), as_json)
    if server.credential_file:
        with suppress(KeyboardInterrupt):
            signal.pause()
