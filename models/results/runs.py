"""The run folder: settings, scores, predictions and the bundle (docs/models.md)."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...data_manifests import UNFINISHED, InputError, check_among, expanded, unique_name, write_csv
from ...pipeline import read_json, write_json
from ..tasks import Task, read_task
from .metrics import HeldOut, by_group

FORMAT = 2
MARKER = "run.json"
ARRAYS = [field.name for field in fields(HeldOut) if field.name != "columns"]


@dataclass(frozen=True)
class Run:
    """A finished training run."""

    path: Path
    config: dict[str, Any]
    """Model, options, features, split, seed and notes."""

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """`accuracy`, `uar`, `weighted_f1` and the rest over all test clips, or `ccc`."""
        return self._read("metrics.json")

    @cached_property
    def fits(self) -> list[dict[str, Any]]:
        """For each fold, then the bundle: learning curve, learned weights, speakers, seconds."""
        return self._read("fits.json")

    @cached_property
    def task(self) -> Task:
        return read_task(self.config["task"])

    @cached_property
    def predictions(self) -> HeldOut:
        with reading(self.path), np.load(self.path / "predictions.npz") as file:
            columns = dict(zip(file["column_names"].tolist(), file["columns"], strict=True))
            return HeldOut(columns=columns, **{name: file[name] for name in ARRAYS})

    def by(self, column: str) -> dict[str, dict[str, Any]]:
        """Scores for each value of any manifest column."""
        check_among(column, self.predictions.columns, f"The clips of {self.path} have no column")
        return by_group(self.task, self.predictions, self.predictions.columns[column])

    def _read(self, name: str) -> Any:
        with reading(self.path):
            return read_json(self.path / name)

    def __repr__(self) -> str:
        majority = self.metrics["majority"]
        scores = [f"{n} {self.metrics[n]:.3f} (majority {majority[n]:.3f})" for n in majority]
        head = f"Run {self.path}: {self.config['model']} on {', '.join(self.config['features'])}"
        return "\n  ".join([head, self.config["split_description"], *scores])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError, PermissionError:
        raise
    except Exception as error:  # JSON, zip and safetensors each raise their own
        raise InputError(f"The run in {path} is damaged ({error}). Train it again.") from error


def _marker(path: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        found = read_json(path / MARKER)
        if isinstance(found, dict) and isinstance(found.get("emofeat_run"), int):
            return found
    return None


def open_run(path: str | Path | Run) -> Run:
    if isinstance(path, Run):
        return path
    path = expanded(path)
    config = _marker(path)
    if config is None:
        raise InputError(f"{path} is not a run. Name a folder that `emofeat train --out` wrote.")
    if config["emofeat_run"] > FORMAT:
        raise InputError(f"{path} was written by a newer emofeat. Upgrade emofeat.")
    if "fingerprint" not in config:
        raise InputError(f"The run in {path} was stopped while being saved. Train it again.")
    return Run(path, config)


def check_run_folder(path: Path) -> None:
    """Refuse an output folder that holds other files or cannot be written, before training."""
    used = any(p.suffix != UNFINISHED and p.name != ".DS_Store" for p in path.glob("*"))
    if used and _marker(path) is None:
        raise InputError(
            f"{path} holds other files and is not a run. Name a new or empty folder as --out."
        )
    nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. A run is a folder: name another as --out.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} cannot be written to. Name another folder as --out.")


@contextmanager
def replacing(path: Path, config: dict[str, Any]) -> Iterator[Path]:
    """Yield a staging folder, whose files replace an earlier run's once all are written.

    Files that the user added to the earlier run stay. `config` is written last, as the sign
    that the run is finished.
    """
    check_run_folder(path)
    staging = path / f".{unique_name()}{UNFINISHED}"
    staging.mkdir(parents=True)
    try:
        yield staging
        earlier = _marker(path) or {}
        write_json(path / MARKER, {"emofeat_run": FORMAT})
        (path / "report.html").unlink(missing_ok=True)
        for file in [file for file in staging.rglob("*") if file.is_file()]:
            target = path / file.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        write_json(path / MARKER, {"emofeat_run": FORMAT, **config}, indent=2)
        for pin in map(Path, earlier.get("pins", [])):
            # A copied run lists the original's pins, which must stay.
            with suppress(OSError, ValueError, KeyError, TypeError):
                if pin.parent.name == "pins" and path.samefile(read_json(pin)["holder"]):
                    pin.unlink()
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_predictions(folder: Path, task: Task, held: HeldOut) -> None:
    """Write the predictions as exact arrays (npz) and as a readable table (CSV)."""
    np.savez_compressed(
        folder / "predictions.npz",
        column_names=np.array(list(held.columns), str),
        columns=np.array(list(held.columns.values()), str),
        **{name: getattr(held, name) for name in ARRAYS},
    )
    speakers = held.columns.get("speaker", np.full(len(held.ids), ""))
    table = {"id": held.ids, "speaker": speakers, "fold": held.fold}
    table = {name: values[held.clip] for name, values in table.items()}
    if task.per_frame:
        table["time"] = held.time.round(4)
    for name, values in task.table(held.truth, held.scores).items():
        table[name] = values.astype(float).round(6) if values.dtype.kind == "f" else values
    rows = zip(*(values.tolist() for values in table.values()), strict=True)
    write_csv(folder / "predictions.csv", list(table), rows)
