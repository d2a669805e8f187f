"""`emofeat train` against another version of it, on the same values and official folds.

    python benchmarks/training.py --store store --other OTHER_VENV/bin/emofeat

The other is given this store's shards under an index of format 1, which every version reads.
"""

import argparse
import tempfile
from pathlib import Path

from sides import emofeat, show, timed

from emofeat.pipeline import open_store, write_json


def as_format_1(store: Path, folder: Path) -> Path:
    snapshot, dataset = open_store(store).snapshot(), folder / "datasets/same"
    write_json(folder / "format.json", {"emofeat_store": 1})
    (folder / "features").symlink_to(store.resolve() / "features")
    write_json(dataset / "clips.json", snapshot["table"])
    for name, feature in snapshot["features"].items():
        del feature["earlier"]
        write_json(dataset / f"features/{name}.json", feature)
    return folder


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("--store", type=Path, required=True)
    arguments.add_argument("--other", type=Path, required=True, help="its `emofeat` command")
    arguments.add_argument("--features", default="wav2vec2_stats,whisper_stats")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        how = ["train", "--split", "official", "--features", options.features, "--store"]
        old = as_format_1(options.store, Path(name, "store"))
        other = timed(options.other, *how, old, "--out", Path(name, "other"), "--json")
        ours = emofeat(*how, options.store, "--out", Path(name, "ours"))
    rows = [
        (n, r.seconds, other.seconds / r.seconds, 100 * r.printed["accuracy"])
        for n, r in (("other", other), ("this", ours))
    ]
    show(("version", "seconds", "ratio", "accuracy"), rows)


if __name__ == "__main__":
    main()
