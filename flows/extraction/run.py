"""`extract`: plan, compute what is missing, and publish the dataset."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ...pipeline import Store
from ...pipeline.files import unique_name, write_json
from ...pipeline.running.devices import check_device
from ...pipeline.running.planner import Plan
from ...pipeline.running.units import UnitReport
from ...pipeline.store.folder import writing
from ...pipeline.store.leases import lease
from ...pipeline.store.publishing import publish
from .report import ExtractReport, summarise
from .request import Recipe, Request, Sources

Progress = Callable[[int, int], None]
"""Told how many clips are done, and how many there are to compute."""


def extract(
    sources: Sources,
    store: str | Path,
    *,
    features: Sequence[str] | None = None,
    recipe: Recipe = None,
    dataset: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    settle: float = 0,
    progress: Progress | None = None,
) -> ExtractReport:
    """Compute what the store lacks, as a Prefect flow on Dask. A clip that fails is reported.

    `sources` are manifests, folders and media files, or `Clip`s. Without `features` or a
    `recipe`, an existing dataset keeps its own features and a new one gets the default recipe.
    `scheduler` is the address of a Dask cluster to use in place of a local one. Files that
    changed in the last `settle` seconds are left for the next run.
    """

    def compute(plan: Plan) -> UnitReport:
        from .launching import run_flow

        return run_flow(plan, workers, scheduler, device, progress or (lambda done, total: None))

    return _run(
        time.time(), Request.of(sources, store, features, recipe, dataset), device, compute, settle
    )


def extract_here(
    sources: Sources,
    store: str | Path,
    *,
    features: Sequence[str] | None = None,
    recipe: Recipe = None,
    dataset: str | None = None,
    workers: int | None = None,
    device: str = "auto",
) -> ExtractReport:
    """`extract` with the same worker processes but no Prefect or Dask: quicker for a few clips."""

    def compute(plan: Plan) -> UnitReport:
        from .launching import run_plainly

        return run_plainly(plan, workers, device)

    return _run(time.time(), Request.of(sources, store, features, recipe, dataset), device, compute)


def _run(
    began: float,
    request: Request,
    device: str,
    compute: Callable[[Plan], UnitReport],
    settle: float = 0,
) -> ExtractReport:
    check_device(device)
    store, earlier = request.store, request.earlier()
    with writing(store.root):
        store.create()
    with lease(store, request.graph):
        plan = request.plan(earlier, settle)
        request.memo.save()
        done = UnitReport()
        if plan.jobs:
            with writing(store.root):
                store.check_writable()
            done = compute(plan)
            plan, earlier = replace(plan, store=Store(store.root)), request.earlier()
        failed = plan.failed | done.failed
        failed |= {twin: failed[first] for twin, first in plan.twins.items() if first in failed}
        report = summarise(plan, request.name, failed)
        report.notes = request.source.notes
        report.stages = {stage: round(spent, 3) for stage, spent in sorted(done.stages.items())}
        with writing(store.root):
            publish(plan, request.source, request.name, earlier, failed)
            report.seconds = round(time.time() - began, 3)
            report.startup_seconds = round(min(done.began - began, report.seconds), 3)
            if plan.jobs:
                record = {**asdict(report), "keys": plan.keys}
                write_json(store.root / "runs" / f"{unique_name()}.json", record, indent=2)
    return report
