"""Sweeps over models, features and seeds. Finished runs are skipped."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

from ..data_manifests import InputError, expanded
from ..models.fitting import cores
from ..models.results.runs import check_run_folder
from ..models.training import Experiment, TrainingProgress
from ..models.zoo.catalogue import choose
from ..pipeline.graph.specs import Runtime
from ..pipeline.running.devices import gpus
from ..pipeline.running.limits import usable_memory
from ..pipeline.running.pool import Pool, WorkerLostError
from ..reports.runs import NAME, run_page
from .orchestration.prefect_server import PrefectLostError, recording, users_url

LONGEST_NAME = 200
RUN_BYTES = 3 << 30


@dataclass(frozen=True)
class SweepReport:
    runs: list[Path]
    """Every finished run, in the sweep's order."""
    trained: int
    skipped: int
    failed: list[dict[str, str]]
    """The `run` and `reason` of each that could not be trained."""
    seconds: float


def _name(model: str | Path, features: Sequence[str] | None, seed: int) -> str:
    title = str(model).rpartition(":")[2] if ":" in str(model) else Path(model).stem
    parts = [title, *(["+".join(features)] if features else [])]
    return re.sub(r"[^\w+.-]", "_", "_".join(parts))[:LONGEST_NAME] + f"_seed{seed}"


def _train(
    store: str | Path, settings: dict[str, Any], out: Path, runtime: Runtime, _progress: object
) -> str | None:
    """Train one run in a worker process. Returns the reason if it fails."""
    try:
        run_page(Experiment(store, **settings).run(out, runtime.device))
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:  # one bad model must not cost a night's other runs
        return f"{type(error).__name__}: {error}"
    return None


def _train_all(
    waiting: Mapping[Path, dict[str, Any]],
    store: str | Path,
    device: str,
    ui: bool,
    progress: TrainingProgress | None,
) -> dict[Path, str]:
    """Train several runs at once, each on a GPU or a share of the cores. Returns the failures."""
    devices = gpus(device) or ["cpu"] * max(1, min(cores(), usable_memory() // RUN_BYTES))
    devices = devices[: max(1, len(waiting))]
    runtimes = [Runtime(name, threads=max(1, cores() // len(devices))) for name in devices]
    with closing(Pool(runtimes, for_training=True)) as pool:
        runs = {out: pool.call(partial(_train, store, plan, out)) for out, plan in waiting.items()}

        @cache  # so that progress is shown once for each run
        def wait_for(out: Path) -> str | None:
            if progress:
                progress(out.name, list(runs).index(out), len(runs))
            try:
                return runs[out].result()
            except WorkerLostError as error:
                return str(error)

        if ui or users_url():
            try:
                _record(list(runs), wait_for)
            except PrefectLostError as error:
                logging.getLogger("emofeat").warning("%s The sweep goes on without it.", error)
        return {out: reason for out in runs if (reason := wait_for(out))}


def _record(runs: list[Path], wait_for: Callable[[Path], str | None]) -> None:
    """Follow the runs as a Prefect flow, with one task for each."""
    from prefect import flow, task
    from prefect.cache_policies import NO_CACHE
    from prefect.states import Completed, Failed

    # Run folders, not Prefect, record what is finished.
    @task(name="train", task_run_name="{out.name}", cache_policy=NO_CACHE, persist_result=False)
    def train_one(out: Path) -> Any:
        return Failed(message=reason) if (reason := wait_for(out)) else Completed()

    @flow(name="emofeat-sweep", persist_result=False)
    def train_each() -> Any:
        return [train_one(out, return_state=True) for out in runs]

    with recording():
        train_each(return_state=True)


def _options_by_model(
    models: Sequence[str | Path], options: Mapping[str, Any]
) -> dict[str | Path, dict[str, Any]]:
    """An option that no model has goes to all of them, and is refused there."""
    names = {model: choose(model).kind.Settings.model_fields for model in models}
    owners = {
        key: [m for m in models if key.split(".")[0] in names[m]] or models for key in options
    }
    return {model: {k: v for k, v in options.items() if model in owners[k]} for model in models}


def sweep(
    store: str | Path,
    out: str | Path,
    *,
    models: Sequence[str | Path] = ("default",),
    features: Sequence[Sequence[str] | None] = (None,),
    seeds: Sequence[int] = (0,),
    device: str = "auto",
    ui: bool = False,
    progress: TrainingProgress | None = None,
    options: Mapping[str, Any] | None = None,
    search: Mapping[str, Sequence[Any]] | None = None,
    **shared: Any,
) -> SweepReport:
    """Train every model on every set of features with every seed, each in a folder under `out`.

    `shared` are further arguments of `train`, such as `split`. Each model takes those of `options`
    and `search` that it has. A run is skipped if its folder holds the same experiment, finished.
    With `ui`, the sweep is a Prefect flow on a server that keeps its history.
    """
    began, out = perf_counter(), expanded(out)
    gpus(device)  # refuses one that is not here
    sets = [tuple(s.split(",") if isinstance(s, str) else s or ()) for s in features]
    own_options = _options_by_model(models, options or {})
    own_search = _options_by_model(models, search or {})
    planned: dict[Path, dict[str, Any]] = {}
    for model, names, seed in dict.fromkeys(product(models, sets, seeds)):
        if (folder := out / _name(model, names, seed)) in planned:
            raise InputError(f"Two runs of this sweep would share {folder}. Rename one model.")
        check_run_folder(folder)
        own = {"options": own_options[model], "search": own_search[model]}
        planned[folder] = dict(model=model, features=names or None, seed=seed, **own, **shared)
    if not planned:
        raise InputError("A sweep needs at least one model, one set of features and one seed.")
    waiting = {f: plan for f, plan in planned.items() if not Experiment(store, **plan).finished(f)}
    for folder in planned.keys() - waiting.keys():
        if not (folder / NAME).exists():
            run_page(folder)
    failures = _train_all(waiting, store, device, ui, progress) if waiting or ui else {}
    return SweepReport(
        [folder for folder in planned if folder not in failures],
        len(waiting) - len(failures),
        len(planned) - len(waiting),
        [{"run": str(folder), "reason": reason} for folder, reason in failures.items()],
        perf_counter() - began,
    )
