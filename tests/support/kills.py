"""SIGKILL an extraction at random moments under a live reader, then compare the final store.

Each round adds recordings, so that there is always work to interrupt. The whole family of
processes, the command alone or one worker is killed, in turn.
"""

import random
import subprocess
import sys
import threading
import time
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from emofeat.flows import extract_here
from emofeat.pipeline import Store, open_store
from emofeat.pipeline.care import verify

FEATURES = ["mfcc", "prosody", "spectrogram"]


def record(folder: Path, number: int, seconds: float) -> None:
    samples = np.random.default_rng(number).integers(-9000, 9000, round(16_000 * seconds), "<i2")
    with wave.open(str(folder / f"{number}.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def read_all(root: Path, truth: Path) -> int:
    """Every value in every shard, named by a dataset or not, against the undisturbed store."""
    store, expected, reads = Store(root), Store(truth), 0
    for key in store.feature_keys():
        shards = store.shards(key)
        for clip in shards.index:
            found, wanted = shards.read(clip), expected.shards(key).read(clip)
            assert np.array_equal(found.values, wanted.values)
            assert np.array_equal(found.start, wanted.start)
            reads += 1
        assert not shards.unreadable
    if store.dataset_names():
        assert all(len(clip) == len(FEATURES) for clip in open_store(root).values())
    return reads


def survive(folder: Path, kills: int, seed: int, clips: int = 6, seconds: float = 10) -> int:
    """Raises AssertionError on a bad read or a different final store. Returns the reads made."""
    every, media, store, truth = (folder / name for name in ("all", "media", "store", "truth"))
    every.mkdir()
    media.mkdir()
    for number in range(kills * clips):
        record(every, number, seconds)
    extract_here(every, truth, features=FEATURES, dataset="media")
    Store(store).create()
    chance, over, reads, faults = random.Random(seed), threading.Event(), [], []

    def reader() -> None:
        try:
            while not over.wait(0.2):
                reads.append(read_all(store, truth))
        except BaseException as error:
            faults.append(error)

    thread = threading.Thread(target=reader, daemon=True)
    thread.start()
    command = [Path(sys.executable).with_name("emofeat"), "extract", media, "--store", store]
    command += ["--features", ",".join(FEATURES)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for kill in range(kills):
        for number in range(kill * clips, (kill + 1) * clips):
            (every / f"{number}.wav").rename(media / f"{number}.wav")
        shards = len(list(store.rglob("*.h5")))
        with subprocess.Popen(command, **quiet) as process:
            # Most of a short run is start-up, so two kills in three wait for writing to begin.
            if chance.random() < 2 / 3:
                while process.poll() is None and len(list(store.rglob("*.h5"))) == shards:
                    time.sleep(0.005)
                time.sleep(chance.expovariate(10))
            else:
                time.sleep(chance.uniform(0.2, 5))
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                children = parent.children()
                workers = [c for c in children if "emofeat.pipeline.running.worker" in c.cmdline()]
                for victim in ([*workers, parent], [parent], workers[:1] or [parent])[kill % 3]:
                    victim.kill()
    subprocess.run(command, check=True, **quiet)
    over.set()
    thread.join()
    assert not faults, faults
    assert read_all(store, truth) == kills * clips * len(FEATURES)
    assert set(open_store(store)) == set(open_store(truth))
    assert not verify(store, repair=False).faults
    return sum(reads)
