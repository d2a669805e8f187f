"""`emofeat extract` against the plain script, as whole processes, one after the other.

Both sides first run one clip untimed, so that weights, exports and numba's cache are in place.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
from copies import copies
from joblib import cpu_count
from sides import CORPORA, extracted, parser, recordings, show, timed

from emofeat.features import load_recipe
from emofeat.pipeline import Runtime

FEATURES = ["--features", "resnet50,mfcc,prosody,wav2vec2"]
STAGES = {
    "decode": ("video", "audio"),
    "faces": ("faces", "crops"),
    "resnet50": ("image_network",),
    "mfcc": ("mfcc",),
    "prosody": ("prosody",),
    "wav2vec2": ("speech_encoder", "wav2vec2"),
}


def bare(paths: list[Path]) -> float:
    """Seconds to decode these files and run the two networks on as much, and nothing else."""
    specs = load_recipe(features=["resnet50", "wav2vec2"])
    resnet = specs["resnet50"].load(Runtime())
    wav2vec2 = specs["wav2vec2"].inputs()[0].network(Runtime()).run
    random = np.random.default_rng(0)
    faces = random.integers(0, 256, (16, 224, 224, 3), np.uint8)
    began = time.perf_counter()
    for path in paths:
        with av.open(path) as media:
            streams = media.streams.video[0], media.streams.audio[0]
            streams[0].thread_count = 1
            sizes = [getattr(frame, "samples", 0) for frame in media.decode(*streams)]
            samples = sum(sizes) * 16_000 // streams[1].rate
        resnet(faces[: sizes.count(0)])
        wav2vec2(random.standard_normal((1, samples), np.float32))
    return time.perf_counter() - began


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpus", nargs="?", default="meld", choices=CORPORA)
    arguments.add_argument("--baseline", type=Path, help="default: beside the data")
    arguments.add_argument("--clips", type=int, help="make this many copies, no two alike")
    arguments.add_argument("--folder", type=Path, help="keep the copies here, and use them again")
    arguments.add_argument("--floor", action="store_true", help="also networks and decoding alone")
    arguments.add_argument("--one-worker", action="store_true", help="also with --workers 1")
    options = arguments.parse_args()
    script = options.baseline or options.data.parent / "baseline/plain_script.py"
    paths = recordings(options.data, options.corpus)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if options.clips:
            paths = copies(paths, (options.folder or scratch) / options.corpus, options.clips)
        timed(sys.executable, script, scratch / "plain.h5", paths[0])
        extracted(paths[0], *FEATURES)
        extracted(paths[0])
        plain = timed(sys.executable, script, scratch / "plain.h5", *paths)
        ours, default = extracted(*paths, *FEATURES), extracted(*paths)
        report, theirs = ours.printed, plain.printed["stages"]
        working = report["seconds"] - report["startup_seconds"]
        pairs = [
            ("plain script, whole process", plain.seconds, ours.seconds),
            ("plain script, with emofeat's default recipe", plain.seconds, default.seconds),
            (
                "plain script, start-up excluded",
                plain.printed["seconds"] - theirs["start"],
                working,
            ),
        ]
        if options.floor:
            cores = cpu_count()
            with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
                floor = sum(pool.map(bare, [paths[core::cores] for core in range(cores)])) / cores
            pairs += [("networks and decoding alone", floor, ours.seconds)]
        if options.one_worker:
            pairs += [
                ("one worker", extracted(*paths, *FEATURES, "--workers", 1).seconds, ours.seconds)
            ]
    print(f"{len(paths)} {options.corpus} clips; largest process {ours.peak_mb:.0f} MB\n")
    show(("against", "its seconds", "emofeat's", "ratio"), [(*p, p[1] / p[2]) for p in pairs])
    stages = [
        (s, theirs[s], sum(report["stages"][k] for k in kinds)) for s, kinds in STAGES.items()
    ]
    start = ("start", theirs["start"], report["startup_seconds"])
    show(("stage", "plain, all cores", "emofeat, summed over workers"), [start, *stages])
    show(("stage of the default recipe", "summed over workers"), default.printed["stages"].items())


if __name__ == "__main__":
    main()
