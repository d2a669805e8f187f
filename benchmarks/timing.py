"""What the benchmarks share: the real data, timing a whole command, and printing a result."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from emofeat.pipeline import telemetry

telemetry.switch_off()  # for the other side too
# The other side loads facenet-pytorch's own old checkpoints, which torch refuses by default.
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

CORPORA = {
    "meld": "meld/dev_splits_complete/*.mp4",
    "ravdess": "ravdess/video/*/*.mp4",
    "crema-d": "crema_d/VideoFlash/*.flv",
}
Data = Annotated[Path, typer.Option(envvar="EMOFEAT_TEST_DATA", help="The real recordings.")]


def commands(description: str | None) -> typer.Typer:
    return typer.Typer(help=description, add_completion=False, pretty_exceptions_enable=False)


def recordings(data: Path, corpus: str) -> list[Path]:
    if not (found := sorted(data.glob(CORPORA[corpus]))):
        raise SystemExit(f"There is no {CORPORA[corpus]} in {data}.")
    return found


def show(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(markup=False, highlight=False, width=120).print(table)
    print()


@dataclass
class Timed:
    seconds: float
    printed: Any
    """The last line of its output, as JSON."""
    peak_mb: float
    """Of its largest process."""


def timed(*command: object) -> Timed:
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors)
        with process:
            assert process.stdout is not None
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            errors.seek(0)
            raise SystemExit(errors.read())
    last = output.splitlines()[-1]
    return Timed(seconds, json.loads(last) if last[:1] in b"{[" else None, usage.ru_maxrss / 1024)


def emofeat(*arguments: object) -> Timed:
    return timed(Path(sys.executable).with_name("emofeat"), *arguments, "--json")


def extracted(*arguments: object) -> Timed:
    """`emofeat extract` into an empty store."""
    with tempfile.TemporaryDirectory() as store:
        return emofeat("extract", *arguments, "--store", store, "--device", "cpu")
