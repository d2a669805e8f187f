"""The default recipe with `--device auto`, against `--device cpu` and against decoding alone.

Without a GPU one is simulated. Its networks then take time but no processor, which measures how
well the cores are kept busy, and nothing about a real GPU.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import av
from copies import copies
from sides import CORPORA, parser, recordings, show, timed

from emofeat.data_manifests import Clip, write_manifest
from emofeat.pipeline.running.devices import visible_gpus
from emofeat.pipeline.running.limits import usable_cores

SIMULATE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from tests.support.simulated_gpu import plug_in
plug_in(setattr)
"""
COMMAND = "from emofeat.cli import main; main()"
# This decodes both streams, and tracks and crops as the default recipe does.
FACES_ALONE = "features: {crops: {size: 112}, logmel: {}}"


def decode(path: str) -> None:
    with av.open(path) as media:
        media.streams.video[0].thread_count = 1
        for _ in media.decode(video=0, audio=0):
            pass


def decoding_seconds(clips: list[Clip]) -> float:
    began = time.perf_counter()
    with ProcessPoolExecutor(usable_cores()) as pool:
        list(pool.map(decode, [clip.path for clip in clips]))
    return time.perf_counter() - began


def extraction_seconds(manifest: Path, device: str, *options: object) -> float:
    code = COMMAND if visible_gpus() else SIMULATE + COMMAND
    with tempfile.TemporaryDirectory() as store:
        line = ["extract", manifest, "--store", store, "--device", device, "--json", *options]
        return timed(sys.executable, "-c", code, *line).seconds


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpus", nargs="?", default="meld", choices=CORPORA)
    arguments.add_argument("--clips", type=int, default=100, help="copies, no two alike")
    arguments.add_argument("--folder", type=Path, help="keep the copies here, and use them again")
    arguments.add_argument("--times", type=int, default=1, help="take each so often, cut anew")
    arguments.add_argument("--rounds", type=int, default=1, help="report the median of so many")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, sources = Path(name), recordings(options.data, options.corpus)
        paths = copies(sources, (options.folder or scratch) / options.corpus, options.clips)
        clips = [
            Clip(f"{path.stem}-{n}", str(path), start=n / 1000)
            for path in paths
            for n in range(options.times)
        ]
        write_manifest(clips, manifest := scratch / "clips.csv")
        (faces := scratch / "faces.yaml").write_text(FACES_ALONE)
        extraction_seconds(paths[0], "cpu")  # fetches and exports the weights
        sides = {
            "--device auto": lambda: extraction_seconds(manifest, "auto"),
            "--device cpu": lambda: extraction_seconds(manifest, "cpu"),
            "decoding and faces": lambda: extraction_seconds(manifest, "cpu", "--recipe", faces),
            "decoding alone": lambda: decoding_seconds(clips),
        }
        rounds = [[side() for side in sides.values()] for _ in range(options.rounds)]
    seconds = [median(column) for column in zip(*rounds, strict=True)]
    print(f"{len(clips)} clips beside a {'real' if visible_gpus() else 'simulated'} GPU")
    show(
        ("side", "seconds", "--device auto over this"),
        [(name, took, seconds[0] / took) for name, took in zip(sides, seconds, strict=True)],
    )


if __name__ == "__main__":
    main()
