"""Training on made-up clips: delivering batches, a GPU against the cores, and a large dataset."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command does, to use every core

import h5py
import numpy as np
import torch
from timing import commands, emofeat, show
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from emofeat.data_manifests import Clip
from emofeat.models import train
from emofeat.models.data.batches import Reading
from emofeat.models.data.examples import read_examples
from emofeat.models.data.inputs import find_inputs
from emofeat.models.data.selection import Selection
from emofeat.pipeline import Feature, Rows, Store, StoredDataset, open_store
from emofeat.pipeline.graph.keys import Digests, clip_key
from emofeat.pipeline.store.changes import Outcome, publish
from emofeat.pipeline.store.clip_tables import Member
from emofeat.pipeline.store.shards import Result
from emofeat.pipeline.store.versions import Contents, History

app = commands(__doc__)
BATCH = 32
# Rows a second (negative: rows a clip), the shape of a row, its type.
LAYOUT = {
    "resnet50": (-16, (2048,), np.float16),
    "mfcc": (100, (25,), np.float32),
    "prosody": (100, (6,), np.float32),
    "wav2vec2": (50, (768,), np.float16),
    "wav2vec2_stats": (-1, (13, 1536), np.float16),
}
SETS = [
    ["mfcc", "prosody"],
    ["resnet50"],
    ["wav2vec2_stats"],
    ["resnet50", "mfcc", "prosody", "wav2vec2"],
]
FEATURES = ["resnet50", "mfcc", "prosody", "wav2vec2"]
ROLES = {"video": ["resnet50"], "audio": ["prosody", "wav2vec2"], "spectrogram": ["mfcc"]}
RUNS = [
    ("default", {}, 1440),
    ("linear", {}, 1440),
    ("concat", {"epochs": 10}, 1440),
    ("hmatn", {"epochs": 2, "roles": ROLES}, 96),
]


def made_up_store(root: Path, count: int, names: Iterable[str]) -> StoredDataset:
    """Clips of 2.5 to 5 seconds, in 8 classes that shift a few of their values."""
    random, store = np.random.default_rng(0), Store(root).create()
    clips = [
        Clip(f"c{n:06}", f"/{n}", label=str(n % 8), speaker=str(n * 12 // count))
        for n in range(count)
    ]
    digests = [Digests(clip.id, clip.id) for clip in clips]
    seconds, features = random.uniform(2.5, 5, count), {}
    for name in names:
        rate, shape, dtype = LAYOUT[name]
        key = f"made_up-{hashlib.sha256(name.encode()).hexdigest()}"
        features[name] = feature = Feature(key, ("id",), None, None, {"kind": "made_up"}, {})
        shifts, results = 0.1 * random.standard_normal((8, *shape), np.float32), {}
        for n, clip in enumerate(clips):
            edges = np.linspace(0, seconds[n], 1 + (-rate if rate < 0 else int(rate * seconds[n])))
            values = random.standard_normal((len(edges) - 1, *shape), np.float32) + shifts[n % 8]
            rows = Rows.of(values.astype(dtype), edges[:-1], edges[1:])
            results[clip_key(feature.reads, clip, digests[n])] = Result(rows)
        store.shards(key).write(feature, results)
    contents = Contents(list(map(Member, clips, digests, strict=True)), features)
    publish(History(store, "made-up"), "made up", lambda before: Outcome(contents))
    return open_store(root)


class PerClip(Dataset[Any]):
    """The usual way, done with care: the file is opened once in each process."""

    def __init__(self, path: Path, ids: list[str], names: list[str]) -> None:
        self.path, self.ids, self.names, self.file = path, ids, names, None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Any:
        self.file = self.file or h5py.File(self.path)
        rows = [torch.from_numpy(self.file[f"{self.ids[index]}/{n}"][()]) for n in self.names]
        return rows, index % 8


def padded(items: list[Any]) -> list[torch.Tensor]:
    rows, labels = zip(*items, strict=True)
    batch = [torch.tensor(labels)]
    for feature in zip(*rows, strict=True):
        lengths = torch.tensor([len(part) for part in feature])
        batch += [pad_sequence(list(feature), True), torch.arange(lengths.max()) < lengths[:, None]]
    return batch


def seconds_of(epoch: Callable[[], None], device: torch.device) -> float:
    began = perf_counter()
    epoch()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return perf_counter() - began


def race(dataset: StoredDataset, path: Path, names: list[str], device: torch.device) -> tuple:
    began, clips = perf_counter(), Selection(dataset).clips
    inputs = find_inputs(dataset, [clip.stored for clip in clips], names)
    examples = read_examples(clips, dict.fromkeys(inputs, Reading()), device)
    once = perf_counter() - began

    def ours() -> None:
        for _ in examples.batches(BATCH, torch.randperm(len(examples)).numpy()):
            pass

    def theirs(workers: int) -> Callable[[], None]:
        loader = DataLoader(
            PerClip(path, list(dataset), names),
            BATCH,
            shuffle=True,
            collate_fn=padded,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=device.type == "cuda",
        )

        def epoch() -> None:
            for batch in loader:
                [tensor.to(device, non_blocking=True) for tensor in batch]

        return epoch

    sides = [theirs(0), theirs(2), ours]
    rounds = [[seconds_of(side, device) for side in sides] for _ in range(6)][1:]
    alone, helped, own = (1000 * median(times) for times in zip(*rounds, strict=True))
    return ",".join(names), alone, helped, own, min(alone, helped) / own, 1000 * once


@app.command()
def epoch(clips: int = 1440, device: str = "cpu") -> None:
    """An epoch of shuffled, padded batches, against a DataLoader over one h5py dataset per clip.

    Both sides have their files in the page cache, and deliver the same values, masks and labels.
    """
    with tempfile.TemporaryDirectory() as folder:
        store, path = Path(folder, "store"), Path(folder, "per_clip.h5")
        dataset = made_up_store(store, clips, LAYOUT)
        with h5py.File(path, "w") as file:
            for id, clip in dataset.items():
                for name, rows in clip.items():
                    file[f"{id}/{name}"] = rows.values
        rows = [race(dataset, path, names, torch.device(device)) for names in SETS]
    print(f"{clips} clips in batches of {BATCH} on {device}; milliseconds, the median of 5 epochs")
    show(("features", "no workers", "2 workers", "emofeat", "ratio", "to read once"), rows)


def seconds(store: Path, model: str, options: dict[str, Any], device: str) -> float:
    began = perf_counter()
    how = {"model": model, "options": options, "split": "speakers:2", "device": device}
    train(store, store.with_name("run"), features=FEATURES, **how)
    return perf_counter() - began


@app.command()
def gpu() -> None:
    """Whole training runs on a GPU against the same on all cores."""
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


@app.command()
def large(clips: int = 100_000) -> None:
    """The time and memory of a whole `emofeat train` of the default model, with two folds."""
    with tempfile.TemporaryDirectory() as folder:
        store, out = Path(folder, "store"), Path(folder, "run")
        made_up_store(store, clips, ["wav2vec2_stats"])
        run = emofeat("train", "--store", store, "--out", out, "--split", "speakers:2")
        fold = sum(json.loads((out / "fits.json").read_text())[0]["stages"].values())
    row = run.printed["stages"]["reading"], fold, run.seconds, run.peak_mb
    show(("seconds to read", "for a fold", "in all", "peak MB"), [row])


if __name__ == "__main__":
    app()
