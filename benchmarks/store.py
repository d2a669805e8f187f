"""Large stores, long histories and large clusters. The files are in the page cache."""

import random
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from timing import commands, emofeat, show

from emofeat.data_manifests import Clip, write_manifest
from emofeat.features import load_recipe
from emofeat.flows import extract
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.flows.extraction.update import Update
from emofeat.pipeline import Digests, Graph, Rows, Runtime, Store, care, digests, open_store
from emofeat.pipeline.graph.keys import clip_key
from emofeat.pipeline.running.planner import make_plan
from emofeat.pipeline.running.units import run_unit
from emofeat.pipeline.store.shards import Result

app = commands(__doc__)
READS = 5000
REPEATS = 3
NIGHTLY_FEATURES = "mfcc,logmel"
TIMED_NIGHTS = 5
DO_NOTHING = """
import logging
from emofeat.flows.orchestration import dask_cluster
from emofeat.pipeline.running.units import UnitReport
logging.disable(logging.INFO)
dask_cluster.work = lambda *_: UnitReport()
"""


def write_media(folder: Path, count: int) -> None:
    clips = []
    for number in range(count):
        path = folder / "media" / f"{number // 1000:03}" / f"clip{number:06}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(number.to_bytes(4) * 80)
        clips.append(Clip(path.stem, str(path), label=f"l{number % 6}", speaker=f"s{number % 90}"))
    write_manifest(clips, folder / "clips.csv")
    time.sleep(digests.SETTLED_SECONDS)


def fill(folder: Path) -> None:
    """Store what the plan asks for. Every 50th result is empty."""
    request = Update(Request(folder / "clips.csv", folder / "store"))
    request.store.create()
    plan = request.plan()
    request.memo.save()
    rows = Rows.of(np.ones((1, 16), np.float32), 0, 0.01)
    for unit in plan.units(1):
        for key in unit.jobs[0].keep:
            feature = plan.graph.feature(key)
            results = {
                clip_key(feature.reads, job.clip, job.digests): Result(
                    rows if number % 50 else Rows.empty("too short")
                )
                for number, job in enumerate(unit.jobs)
            }
            plan.store.shards(key).write(feature, results)
            for result in results.values():
                result.discard()
    assert extract(folder / "clips.csv", folder / "store").computed == 0  # makes the dataset


def seconds(call: Callable[[], Any], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return median(times)


def measure(folder: Path, count: int) -> dict[str, float]:
    store = folder / "store"

    def rerun() -> None:
        report = emofeat("extract", folder / "clips.csv", "--store", store).printed
        assert (report["cached"], report["computed"]) == (count, 0)

    clips = open_store(store)
    ids = random.Random(0).choices(list(clips), k=READS)
    times = {
        "`emofeat extract`, nothing to do": seconds(rerun),
        "`open_store`": seconds(lambda: open_store(store)),
        "`open_store` and a first read": seconds(lambda: open_store(store)[ids[0]]["mfcc"]),
        f"{READS:,} random reads": seconds(lambda: [clips[id]["mfcc"] for id in ids]),
    }
    with tempfile.TemporaryDirectory() as out:
        calls = {
            "`store ls`": lambda: care.list_store(store),
            "`store verify`": lambda: care.verify(store),
            "`store gc`, preview": lambda: care.collect_garbage(store),
            "`store drop`, preview": lambda: care.drop(store, speakers=["s1"]),
            "`store export`, mfcc": lambda: care.export(store, f"{out}/a.h5", features=["mfcc"]),
        }
        return times | {name: seconds(call, 1) for name, call in calls.items()}


@app.command()
def scale(clips: str = "1000,10000,100000") -> None:
    """How a rerun with nothing to do, reading and the `store` commands grow with the store.

    The media are tiny WAV files, and no feature is computed. Under the default recipe's keys, each
    clip gets one made-up row, which costs a rerun what a long one would.
    """
    columns = {}
    for count in map(int, clips.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            write_media(Path(folder), count)
            fill(Path(folder))
            columns[f"{count:,} clips"] = measure(Path(folder), count)
    names = next(iter(columns.values()))
    rows = [(name, *(f"{column[name]:.3f}" for column in columns.values())) for name in names]
    show(("seconds", *columns), rows)


def record(folder: Path, night: int) -> None:
    for number in (2 * night, 2 * night + 1):
        with wave.open(str(folder / f"{number:05}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(number.to_bytes(4) * 400)


@app.command()
def nights(nights: int = 1000) -> None:
    """Whether nightly runs slow down with history. Each adds two clips, and no `gc` is run.

    The first and the last few are timed as whole processes. The others run in this one.
    """
    digests.SETTLED_SECONDS = 0  # a night's files are old by the next night
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "recordings")).mkdir()
        store, whole = Path(name, "store"), []
        request = Request(folder, store, features=NIGHTLY_FEATURES.split(","), device="cpu")
        for night in range(nights):
            record(folder, night)
            if night < TIMED_NIGHTS or night >= nights - TIMED_NIGHTS:
                whole.append(
                    emofeat(
                        "extract", folder, "--store", store, "--features", NIGHTLY_FEATURES
                    ).seconds
                )
            else:
                run_extraction(request, lambda plan, _: run_unit(plan.unit(plan.jobs), Runtime()))
    first, last = median(whole[:TIMED_NIGHTS]), median(whole[TIMED_NIGHTS:])
    show(("first nights, seconds", "last nights", "ratio"), [(first, last, last / first)])


@app.command()
def cluster(count: int = 1_000_000, cores: int = 1000, handed_out: int = 500) -> None:
    """How many units the driver hands to Dask in a second. The workers only unpack them."""
    from distributed import Client, LocalCluster

    from emofeat.flows.extraction import flow
    from emofeat.flows.orchestration import dask_cluster
    from emofeat.flows.orchestration.prefect_server import recording

    rows = []
    clips = [(Clip(f"c{n}", f"/media/{n}.wav"), Digests(*[f"{n:064}"] * 2)) for n in range(count)]
    signatures = {clip.path: "100000:0" for clip, _ in clips}
    specs = load_recipe(features=["logmel", "mfcc", "prosody"])
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        plan = make_plan(clips, specs, Graph(specs.values()), Store(folder).create(), signatures)
        units = list(plan.units(cores))
        rows += [("units", len(units)), ("seconds to plan them", time.perf_counter() - began)]
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        with (
            LocalCluster(n_workers=1, threads_per_worker=4, **local) as dask,
            recording(),
            Client(dask, set_as_default=False) as client,
        ):
            client.run(exec, DO_NOTHING, {})
            some = units[:handed_out]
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
    show((f"{count:,} clips, {cores:,} cores", ""), rows)


if __name__ == "__main__":
    app()
