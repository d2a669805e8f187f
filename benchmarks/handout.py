"""How many units the driver hands to a Dask cluster in a second, and what a million clips cost it.

The units hold 256 clips each and do nothing: the workers only unpack them.
"""

import argparse
import tempfile
import time

from distributed import Client, LocalCluster
from sides import show

from emofeat.data_manifests import Clip
from emofeat.features import load_recipe
from emofeat.flows.extraction import flow
from emofeat.flows.orchestration import dask_cluster
from emofeat.flows.orchestration.prefect_server import recording
from emofeat.pipeline import Digests, Graph, Store
from emofeat.pipeline.running.planner import make_plan

DO_NOTHING = """
import logging
from emofeat.flows.orchestration import dask_cluster
from emofeat.pipeline.running.units import UnitReport
logging.disable(logging.INFO)
dask_cluster.work = lambda *_: UnitReport()
"""


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("--clips", type=int, default=1_000_000)
    arguments.add_argument("--cores", type=int, default=1000)
    arguments.add_argument("--units", type=int, default=500, help="how many to hand out")
    options, rows = arguments.parse_args(), []
    clips = [
        (Clip(f"c{n}", f"/media/{n}.wav"), Digests(*[f"{n:064}"] * 2)) for n in range(options.clips)
    ]
    signatures = {clip.path: "100000:0" for clip, _ in clips}
    specs = load_recipe(features=["logmel", "mfcc", "prosody"])
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        plan = make_plan(clips, specs, Graph(specs.values()), Store(folder).create(), signatures)
        units = list(plan.units(options.cores))
        rows += [("units", len(units)), ("seconds to plan them", time.perf_counter() - began)]
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        with (
            LocalCluster(n_workers=1, threads_per_worker=4, **local) as dask,
            recording(),
            Client(dask, set_as_default=False) as client,
        ):
            client.run(exec, DO_NOTHING, {})
            some = units[: options.units]
            cluster = dask_cluster.Cluster("run", client, "cpu", None, some, lambda: 64)
            times: list[tuple[float, float]] = []
            flow.run(
                cluster,
                plan,
                lambda *_: times.append((time.perf_counter(), time.process_time())),
            )
    wall, processor = (last - first for first, last in zip(times[0], times[-1], strict=True))
    rows += [("units a second, with one worker process", len(some) / wall)]
    rows += [("units for each processor second of driver and scheduler", len(some) / processor)]
    show((f"{options.clips:,} clips, {options.cores:,} cores", ""), rows)


if __name__ == "__main__":
    main()
