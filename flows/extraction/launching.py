"""Starting all that a run needs, side by side, and stopping it again."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from ...data_manifests.drafts import uncollected
from ...pipeline.files import unique_name
from ...pipeline.running.devices import runtimes
from ...pipeline.running.planner import Plan, Unit
from ...pipeline.running.pool import Pool
from ...pipeline.running.units import UnitReport
from ..orchestration.prefect_server import prefect_api, starting_server


def _local_pool(plan: Plan, workers: int | None, device: str) -> tuple[Pool, list[Unit]]:
    found = runtimes(device, workers, plan.specs_to_load())
    units = list(plan.units(len(found)))
    return Pool(found[: len(units)]), units


def run_plainly(plan: Plan, workers: int | None, device: str) -> UnitReport:
    pool, units = _local_pool(plan, workers, device)
    total = UnitReport()
    with closing(pool):
        for future in [pool.submit(number, unit) for number, unit in enumerate(units)]:
            total.add(future.result())
    return total


def run_flow(
    plan: Plan,
    workers: int | None,
    scheduler: str | None,
    device: str,
    progress: Callable[[int, int], None],
) -> UnitReport:
    done: dict[int, int] = {}

    def advance(number: int, clips: int) -> None:
        done[number] = max(clips, done.get(number, 0))
        progress(sum(list(done.values())), len(plan.jobs))

    progress(0, len(plan.jobs))
    with ExitStack() as stack:
        stack.enter_context(starting_server())
        local = None
        if scheduler is None:
            local = pool, units = _local_pool(plan, workers, device)
            stack.callback(pool.close)
            pool.progress = advance
            # The first units do not wait for Prefect and Dask; their tasks take them over.
            for number in range(len(pool.workers)):
                pool.submit(number, units[number])

        with uncollected():
            from ..orchestration import dask_cluster as clusters
            from . import flow as extraction_flow

        api, run = stack.enter_context(prefect_api()), unique_name()
        if local:
            cluster = clusters.local(run, *local)
        else:
            cluster = clusters.existing(run, str(scheduler), plan, device, api.url)
        return extraction_flow.run(stack.enter_context(cluster), plan, advance, api.watched)
