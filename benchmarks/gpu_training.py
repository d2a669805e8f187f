"""Whole training runs on a GPU against the same on all cores, on made-up clips."""

import argparse
import os
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command does, to use every core

from epoch import made_up_store
from sides import show

from emofeat.models import train

FEATURES = ["resnet50", "mfcc", "prosody", "wav2vec2"]
ROLES = {"video": ["resnet50"], "audio": ["prosody", "wav2vec2"], "spectrogram": ["mfcc"]}
RUNS = [
    ("default", {}, 1440),
    ("linear", {}, 1440),
    ("concat", {"epochs": 10}, 1440),
    ("hmatn", {"epochs": 2, "roles": ROLES}, 96),
]


def seconds(store: Path, model: str, options: dict[str, Any], device: str) -> float:
    began = perf_counter()
    how = {"model": model, "options": options, "split": "speakers:2", "device": device}
    train(store, store.with_name("run"), features=FEATURES, **how)
    return perf_counter() - began


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        stores = {clips: Path(folder, str(clips)) for *_, clips in RUNS}
        for clips, store in stores.items():
            made_up_store(store, clips, FEATURES)
        for model in ("default", "concat"):  # loads the libraries
            seconds(stores[96], model, {}, "cuda")
        for model, options, clips in RUNS:
            cpu, gpu = (seconds(stores[clips], model, options, on) for on in ("cpu", "cuda"))
            rows.append((model, clips, cpu, gpu, cpu / gpu))
    show(("model", "clips", "seconds on the cores", "on the GPU", "ratio"), rows)


if __name__ == "__main__":
    main()
