"""How a rerun with nothing to do, opening a store and random reads grow with the store.

    python benchmarks/scale.py [--clips 1000 10000 100000] [--care] [--folder DIR]

The media are tiny real WAV files, each with different bytes, listed in a manifest. No feature is
computed: under the default recipe's keys, the shards are filled directly with made-up rows, 256
clips to a shard as work units would leave them. A clip has one short row of each feature, which
costs a rerun what a long one would, since a rerun reads no values. The files are in the page cache.
`--care` also times the `store` commands. `--folder` keeps the stores, and uses them again.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from emofeat.data_manifests import Clip, write_manifest
from emofeat.flows import extract
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.update import Update
from emofeat.pipeline import Rows, care, open_store
from emofeat.pipeline.digests import SETTLED_SECONDS
from emofeat.pipeline.graph.keys import clip_key
from emofeat.pipeline.store.shards import Result

READS = 5000
REPEATS = 3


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
    time.sleep(SETTLED_SECONDS)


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


def measure(folder: Path, count: int, with_care: bool) -> dict[str, float]:
    store, emofeat = (
        folder / "store",
        [sys.executable, "-c", "from emofeat.cli import main; main()"],
    )

    def rerun() -> None:
        command = [*emofeat, "extract", folder / "clips.csv", "--store", store, "--json"]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert (report["cached"], report["computed"]) == (count, 0)

    clips = open_store(store)
    ids = random.Random(0).choices(list(clips), k=READS)
    times = {
        "`emofeat extract`, nothing to do": seconds(rerun),
        "`open_store`": seconds(lambda: open_store(store)),
        "`open_store` and a first read": seconds(lambda: open_store(store)[ids[0]]["mfcc"]),
        f"{READS:,} random reads": seconds(lambda: [clips[id]["mfcc"] for id in ids]),
    }
    if with_care:
        with tempfile.TemporaryDirectory() as out:
            calls = {
                "`store ls`": lambda: care.list_store(store),
                "`store verify`": lambda: care.verify(store),
                "`store gc`, preview": lambda: care.collect_garbage(store),
                "`store drop`, preview": lambda: care.drop(store, speakers=["s1"]),
                "`store export`, mfcc": lambda: care.export(
                    store, f"{out}/a.h5", features=["mfcc"]
                ),
            }
            times |= {name: seconds(call, 1) for name, call in calls.items()}
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--care", action="store_true")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    columns = {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in sorted(arguments.clips):
            folder = (arguments.folder or Path(scratch)).absolute() / str(count)
            if not (folder / "store" / "datasets").exists():
                write_media(folder, count)
                fill(folder)
            columns[count] = measure(folder, count, arguments.care)
    counts = list(columns)
    small, large = counts[-2:][0], counts[-1]
    heads = [*(f"{count:,} clips" for count in counts), f"growth for {large / small:g}x the clips"]
    print("| seconds | " + " | ".join(heads) + " |\n" + "|---" * (len(heads) + 1) + "|")
    for name in columns[large]:
        cells = " | ".join(f"{columns[count][name]:.3f}" for count in counts)
        print(f"| {name} | {cells} | {columns[large][name] / columns[small][name]:.1f}x |")


if __name__ == "__main__":
    main()
