"""What the benchmarks share: where the real data is, and how a result is printed."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.table import Table

import emofeat.pipeline  # noqa: F401 - switches the libraries' telemetry off, for both sides

CORPORA = {
    "meld": "meld/dev_splits_complete/*.mp4",
    "ravdess": "ravdess/video/*/*.mp4",
    "crema-d": "crema_d/VideoFlash/*.flv",
}


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    data = os.environ.get("EMOFEAT_TEST_DATA")
    made.add_argument("--data", type=Path, default=data, required=not data, help="real recordings")
    return made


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
