"""Sweeps over models, features and seeds: a Prefect flow that skips finished runs."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

from ..data_manifests import InputError
from ..models.fitting import cores
from ..models.results.runs import check_run_folder
from ..models.training import Experiment, ExperimentSettings, TrainingProgress
from ..models.zoo.catalogue import choose
from ..pipeline.graph.specs import Runtime
from ..pipeline.running.devices import gpus
from ..pipeline.running.limits import usable_memory
from ..pipeline.running.pool import Pool, WorkerLostError
from ..reports.runs import NAME, run_page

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
    store: str | Path, settings: ExperimentSettings, out: Path, runtime: Runtime, _progress: object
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
    waiting: Mapping[Path, ExperimentSettings],
    store: str | Path,
    device: str,
    progress: TrainingProgress | None,
) -> dict[Path, str]:
    """Train several runs at once, each on a GPU or a share of the cores. Returns the failures."""
    from .orchestration.prefect_server import prefect_api

    devices = gpus(device) or ["cpu"] * max(1, min(cores(), usable_memory() // RUN_BYTES))
    devices = devices[: len(waiting)]
    runtimes = [Runtime(name, threads=max(1, cores() // len(devices))) for name in devices]
    failures: dict[Path, str] = {}
    with closing(Pool(runtimes, for_training=True)) as pool:
        runs = {out: pool.call(partial(_train, store, plan, out)) for out, plan in waiting.items()}

        def wait_for(out: Path) -> None:
            if reason := runs[out].result():
                raise InputError(reason)

        with prefect_api():
            from prefect import flow, task
            from prefect.cache_policies import NO_CACHE

            train_one = task(name="train", cache_policy=NO_CACHE, persist_result=False)(wait_for)

            @flow(name="emofeat-sweep", persist_result=False)
            def train_each() -> None:
                for done, out in enumerate(waiting):
                    if progress:
                        progress(out.name, done, len(waiting))
                    try:
                        train_one(out)
                    except (InputError, WorkerLostError) as error:
                        failures[out] = str(error)

            train_each()
    return failures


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
    progress: TrainingProgress | None = None,
    options: Mapping[str, Any] | None = None,
    search: Mapping[str, Sequence[Any]] | None = None,
    **shared: Any,
) -> SweepReport:
    """Train every model on every set of features with every seed, each in a folder under `out`.

    `shared` are further arguments of `train`, such as `split`. Each model takes those of `options`
    and `search` that it has. A run is skipped if its folder holds the same experiment, finished.
    """
    began, out = perf_counter(), Path(out).expanduser()
    gpus(device)  # refuses one that is not here
    sets = [tuple(s.split(",") if isinstance(s, str) else s or ()) for s in features]
    own_options = _options_by_model(models, options or {})
    own_search = _options_by_model(models, search or {})
    planned: dict[Path, ExperimentSettings] = {}
    for model, names, seed in dict.fromkeys(product(models, sets, seeds)):
        if (folder := out / _name(model, names, seed)) in planned:
            raise InputError(f"Two runs of this sweep would share {folder}. Rename one model.")
        check_run_folder(folder)
        planned[folder] = ExperimentSettings(
            model=model,
            features=names or None,
            seed=seed,
            options=own_options[model],
            search=own_search[model],
            **shared,
        )
    if not planned:
        raise InputError("A sweep needs at least one model, one set of features and one seed.")
    waiting = {f: plan for f, plan in planned.items() if not Experiment(store, **plan).finished(f)}
    for folder in planned.keys() - waiting.keys():
        if not (folder / NAME).exists():
            run_page(folder)
    failures = _train_all(waiting, store, device, progress) if waiting else {}
    return SweepReport(
        [folder for folder in planned if folder not in failures],
        len(waiting) - len(failures),
        len(planned) - len(waiting),
        [{"run": str(folder), "reason": reason} for folder, reason in failures.items()],
        perf_counter() - began,
    )
