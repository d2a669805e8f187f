"""Sweeps over models, features, options and seeds. Finished runs are skipped."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

from ..data_manifests import InputError, expanded
from ..models.fitting.hardware import cores
from ..models.results.runs import check_run_folder, open_run
from ..models.settings import DEFAULTS, ExperimentSettings
from ..models.training import Experiment, TrainingProgress
from ..models.zoo.catalogue import choose
from ..pipeline import Runtime, digest_of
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


def _folder(out: Path, experiment: Experiment) -> Path:
    """It is named after the model, features, options and seed. If a run with other settings, such
    as another split, already has that name, a digest of the settings is added.
    """
    given, model = experiment.settings, str(experiment.settings.model)
    parts = [model.rpartition(":")[2] if ":" in model else Path(model).stem]
    parts += ["+".join(given.features)] if given.features else []
    parts += [f"{name}={value}" for name, value in sorted(given.options.items())]
    name = re.sub(r"[^\w+.=-]", "_", "_".join(parts))[:LONGEST_NAME]
    digest = digest_of(given.model_dump(mode="json", exclude={"seed"}))[:8]
    plain, distinct = (out / f"{name}{added}_seed{given.seed}" for added in ("", f"_{digest}"))
    with suppress(InputError):
        if distinct.exists() or not experiment.has_settings_of(open_run(plain)):
            return distinct
    return plain


def _train(
    store: str | Path, settings: ExperimentSettings, out: Path, runtime: Runtime, _progress: object
) -> str | None:
    """Train one run in a worker process. Returns the reason if it fails."""
    try:
        run_page(Experiment(store, settings).run(out, runtime.device))
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:  # one bad model must not cost a night's other runs
        return f"{type(error).__name__}: {error}"
    return None


def _train_all(
    waiting: Mapping[Path, ExperimentSettings],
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


def _planned(
    shared: ExperimentSettings,
    models: Sequence[str | Path],
    features: Sequence[Sequence[str] | None],
    vary: Mapping[str, Sequence[Any]],
    seeds: Sequence[int],
) -> Iterator[ExperimentSettings]:
    for name, values in vary.items():
        if name in shared.options or not isinstance(values, list | tuple) or not values:
            raise InputError(f"--vary needs a list of values for `{name}`, and no --set of it.")
    options, search, varied = (
        _options_by_model(models, given) for given in (shared.options, shared.search, vary)
    )
    for model, names in product(models, features):
        own_seeds = seeds if choose(model).kind.uses_seed else seeds[:1]
        for values, seed in product(product(*varied[model].values()), own_seeds):
            own = options[model] | dict(zip(varied[model], values, strict=True))
            yield shared.changed(
                model=model, features=names or None, seed=seed, options=own, search=search[model]
            )


def sweep(
    store: str | Path,
    out: str | Path,
    *,
    models: Sequence[str | Path] = (),
    features: Sequence[Sequence[str] | None] = (None,),
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] = (),
    settings: ExperimentSettings = DEFAULTS,
    device: str = "auto",
    ui: bool = False,
    progress: TrainingProgress | None = None,
    **changes: Any,
) -> SweepReport:
    """Train every model on every set of features, with every value in `vary` and every seed.

    `changes` are fields of `ExperimentSettings`, such as `split`. Each model takes those of
    `options`, `search` and `vary` that it has, and only the first seed if it does not use one.
    Each run gets a folder under `out`, and is skipped if that holds the same experiment, finished.
    With `ui`, the sweep is a Prefect flow on a server that keeps its history.
    """
    began, out, shared = perf_counter(), expanded(out), settings.changed(**changes)
    gpus(device)  # refuses one that is not here
    planned: dict[Path, ExperimentSettings] = {}
    waiting: dict[Path, ExperimentSettings] = {}
    models, seeds = models or [shared.model], seeds or [shared.seed]
    for own in _planned(shared, models, features or [None], vary or {}, seeds):
        folder = _folder(out, experiment := Experiment(store, own))
        if planned.setdefault(folder, own) != own:
            raise InputError(f"Two runs of this sweep would share {folder}. Rename one model.")
        check_run_folder(folder)
        if not experiment.finished(folder):
            waiting[folder] = own
        elif not (folder / NAME).exists():
            run_page(folder)
    failures = _train_all(waiting, store, device, ui, progress) if waiting or ui else {}
    return SweepReport(
        [folder for folder in planned if folder not in failures],
        len(waiting) - len(failures),
        len(planned) - len(waiting),
        [{"run": str(folder), "reason": reason} for folder, reason in failures.items()],
        perf_counter() - began,
    )
