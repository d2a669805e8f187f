"""A warm `Predictor` on one clip, against that clip's share of a bulk run on one worker."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from copies import copies
from sides import emofeat, parser, recordings, show

from emofeat.data_manifests import read_sources, write_manifest
from emofeat.flows.predicting import Predictor
from emofeat.models import train


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--clips", type=int, default=24)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = copies(recordings(options.data, "ravdess"), folder / "clips", options.clips)
        clips = enumerate(read_sources(paths).clips)
        made_up = [replace(clip, label="ab"[n % 2], speaker=str(n // 2 % 2)) for n, clip in clips]
        write_manifest(made_up, folder / "clips.csv")
        how = ["--store", folder / "store", "--workers", 1, "--device", "cpu"]
        bulk = emofeat("extract", folder / "clips.csv", *how).printed
        share = (bulk["seconds"] - bulk["startup_seconds"]) / len(paths)
        run, times = train(folder / "store", folder / "run", device="cpu"), []
        with Predictor(run, device="cpu") as predictor:
            for path in paths:
                began = time.perf_counter()
                predictor.predict(path)
                times.append(time.perf_counter() - began)
        whole = emofeat("predict", run.path, paths[0], "--device", "cpu").seconds
    seconds = {"the first call": times[0], "later calls": median(times[1:]), "the command": whole}
    show(
        ("one clip", "seconds", f"over its share of {share:.2f} s"),
        [(n, s, s / share) for n, s in seconds.items()],
    )


if __name__ == "__main__":
    main()
