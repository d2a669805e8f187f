"""One fold of the default model on 100,000 clips of made-up `wav2vec2_stats`: time and memory.

    python benchmarks/large_training.py [--clips 100000]

A whole `emofeat train` is timed. It tests one fold of a fifth of the speakers, then refits for the
bundle, so it fits twice.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from emofeat.data_manifests import Clip
from emofeat.pipeline import Feature, Rows, Store
from emofeat.pipeline.graph.keys import Digests, clip_key
from emofeat.pipeline.store.changes import Outcome
from emofeat.pipeline.store.clip_tables import Member
from emofeat.pipeline.store.publishing import publish
from emofeat.pipeline.store.shards import Result
from emofeat.pipeline.store.versions import Contents, History

SHAPE, CLASSES, SPEAKERS, SHARD = (13, 1536), 8, 1000, 1000


def make_store(root: Path, count: int) -> None:
    """Noise, with a weak pattern for each class that is strongest in the middle layers."""
    store, random, members = Store(root).create(), np.random.default_rng(0), []
    feature = Feature(f"made_up-{'0' * 32}", ("id",), "audio", None, {"kind": "made_up"}, {})
    strength = 0.05 * np.sin(np.linspace(0.2, 3, SHAPE[0]))[:, None]
    patterns = (random.normal(size=(CLASSES, *SHAPE)) * strength).astype(np.float32)
    for first in range(0, count, SHARD):
        results = {}
        for n in range(first, min(count, first + SHARD)):
            label, speaker = random.integers(CLASSES), n % SPEAKERS
            split = "train" if speaker % 5 else "test"
            clip = Clip(
                f"c{n}", f"/media/{n}.wav", label=f"e{label}", speaker=f"s{speaker}", split=split
            )
            members.append(Member(clip, digests := Digests(*[f"{n:064}"] * 2)))
            row = (random.standard_normal(SHAPE, np.float32) + patterns[label]).astype(np.float16)
            results[clip_key(feature.reads, clip, digests)] = Result(Rows.of(row[None], 0, 3))
        store.shards(feature.key).write(feature, results)
    contents = Contents(members, {"wav2vec2_stats": feature})
    publish(History(store, "large"), "made up", lambda _: Outcome(contents))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=100_000)
    with TemporaryDirectory() as name:
        store, out = Path(name, "store"), Path(name, "run")
        make_store(store, parser.parse_args().clips)
        line = ["train", "--store", store, "--out", out, "--split", "official"]
        began = perf_counter()
        process = subprocess.Popen([Path(sys.executable).with_name("emofeat"), *line])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("Training failed.")
        fold = json.loads((out / "fits.json").read_text())[0]["stages"]
        reading = json.loads((out / "run.json").read_text())["stages"]["reading"]
    print(f"reading {reading:.0f} s, the fold's fit {sum(fold.values()):.0f} s")
    print(f"whole process {perf_counter() - began:.0f} s, peak {usage.ru_maxrss / 1e6:.2f} GB")
