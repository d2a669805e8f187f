"""An epoch of shuffled, padded batches, against a DataLoader over one h5py dataset per clip.

    python benchmarks/epoch.py [--clips 1440] [--device cpu|cuda] [--selection]

Both sides hold the same made-up rows, have their files in the page cache, and deliver the same
values, masks and labels to the device. `--selection` instead times the stages of the two models
that select features, at their papers' sizes.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import h5py
import numpy as np
import torch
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
from emofeat.pipeline.store.changes import Outcome
from emofeat.pipeline.store.clip_tables import Member
from emofeat.pipeline.store.publishing import publish
from emofeat.pipeline.store.shards import Result
from emofeat.pipeline.store.versions import Contents, History

BATCH = 32
# Rows a second (negative: rows a clip), the shape of a row, its type.
LAYOUT = {
    "resnet50": (-16, (2048,), np.float16),
    "mfcc": (100, (25,), np.float32),
    "prosody": (100, (6,), np.float32),
    "wav2vec2": (50, (768,), np.float16),
    "wav2vec2_stats": (-1, (13, 1536), np.float16),
    "face_alexnet": (-1, (13, 13, 384), np.float16),
    "speech_alexnet": (-1, (13, 13, 384), np.float16),
    "resnet101_logits": (-8, (1000,), np.float16),
    "googlenet_logits": (-8, (1000,), np.float16),
}
SETS = [
    ["mfcc", "prosody"],
    ["resnet50"],
    ["wav2vec2_stats"],
    ["resnet50", "mfcc", "prosody", "wav2vec2"],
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
    contents = Contents(list(map(Member, clips, digests)), features)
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


def race(dataset: StoredDataset, path: Path, names: list[str], device: torch.device) -> str:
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
    ratio = min(alone, helped) / own
    return (
        f"{','.join(names):32}{alone:10.0f}{helped:11.0f}{own:9.1f}{ratio:7.1f}x{1000 * once:11.0f}"
    )


def epochs(folder: Path, count: int, device: torch.device) -> None:
    dataset = made_up_store(folder / "store", count, dict.fromkeys(n for s in SETS for n in s))
    with h5py.File(folder / "per_clip.h5", "w") as file:
        for id, clip in dataset.items():
            for name, rows in clip.items():
                file[f"{id}/{name}"] = rows.values
    print(f"{count} clips in batches of {BATCH} on {device}; milliseconds, the median of 5 epochs")
    print(
        f"{'features':32}{'no workers':>10}{'2 workers':>11}{'emofeat':>9}{'ratio':>8}  read once"
    )
    for names in SETS:
        print(race(dataset, folder / "per_clip.h5", names, device), flush=True)


def selection(folder: Path, count: int, device: torch.device) -> None:
    for model, names, clips in (
        ("gwo-fusion", ["face_alexnet", "speech_alexnet"], count),
        ("alnn-emr", ["resnet101_logits", "googlenet_logits"], count // 15),
    ):
        made_up_store(folder / model, clips, names)
        run = train(
            folder / model, folder / "run", model=model, split="speakers:2", device=device.type
        )
        stages = ", ".join(f"{name} {took:.2f} s" for name, took in run.config["stages"].items())
        print(f"{model}, {clips} clips, 2 folds and the refit: {stages}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=1440)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--selection", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure = selection if given.selection else epochs
        measure(Path(scratch), given.clips, torch.device(given.device))
