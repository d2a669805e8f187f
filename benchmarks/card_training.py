"""Whole training runs on a GPU against the same on all cores, on made-up clips."""

import argparse
import os
import tempfile
from pathlib import Path
from time import perf_counter

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command does, to use every core

from epoch import made_up_store
from sides import show

from emofeat.models import train

FEATURES = ["resnet50", "mfcc", "prosody", "wav2vec2"]
ROLES = {"video": ["resnet50"], "audio": ["prosody", "wav2vec2"], "spectrogram": ["mfcc"]}
MODELS = {
    "default": {},
    "linear": {},
    "concat": {"epochs": 3},
    "hmatn": {"epochs": 3, "roles": ROLES},
}


def seconds(store: Path, model: str, device: str) -> float:
    began = perf_counter()
    how = {"model": model, "options": MODELS[model], "split": "speakers:2", "device": device}
    train(store, store.with_name("run"), features=FEATURES, **how)
    return perf_counter() - began


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--clips", type=int, default=1440)
    arguments.add_argument("--device", default="cuda")
    options, rows = arguments.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        made_up_store(small := Path(folder, "small"), 96, FEATURES)
        made_up_store(store := Path(folder, "store"), options.clips, FEATURES)
        seconds(small, "hmatn", options.device)  # loads torch's libraries
        for model in MODELS:
            on_cpu, on_card = (seconds(store, model, device) for device in ("cpu", options.device))
            rows.append((model, on_cpu, on_card, on_cpu / on_card))
    show(("model", "seconds on the cores", "on the card", "ratio"), rows)


if __name__ == "__main__":
    main()
