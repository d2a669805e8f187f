"""Whole extractions, against a plain script and against decoding alone.

Each side first runs one clip untimed, so that weights, exports and numba's cache are in place.
`--folder` keeps the copies of the recordings, and uses them again.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import av
import numpy as np
from copies import copies, looped
from timing import Data, commands, emofeat, extracted, recordings, show, timed

from emofeat.data_manifests import Clip, read_sources, write_manifest
from emofeat.features import load_recipe
from emofeat.pipeline import Runtime
from emofeat.pipeline.running.devices import visible_gpus
from emofeat.pipeline.running.limits import usable_cores

app = commands(__doc__)
FEATURES = ["--features", "resnet50,mfcc,prosody,wav2vec2"]
SIMULATE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from tests.support.simulated_gpu import plug_in
plug_in(setattr)
"""
COMMAND = "from emofeat.cli import main; main()"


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
            streams[0].cctx.thread_count = 1
            sizes = [getattr(frame, "samples", 0) for frame in media.decode(*streams)]
            samples = sum(sizes) * 16_000 // streams[1].cctx.rate
        resnet(faces[: sizes.count(0)])
        wav2vec2(random.standard_normal((1, samples), np.float32))
    return time.perf_counter() - began


@app.command()
def script(
    data: Data,
    corpus: str = "meld",
    clips: int = 100,
    folder: Path | None = None,
    baseline: Path | None = None,
) -> None:
    """The default recipe, and the script's own features, against the script."""
    plain_script = [sys.executable, baseline or data.parent / "baseline/plain_script.py"]
    with tempfile.TemporaryDirectory() as name:
        scratch, cores = Path(name), usable_cores()
        paths = copies(recordings(data, corpus), (folder or scratch) / corpus, clips)
        timed(*plain_script, scratch / "plain.h5", paths[0])
        extracted(paths[0], *FEATURES)
        extracted(paths[0])
        plain = timed(*plain_script, scratch / "plain.h5", *paths)
        same, default = extracted(*paths, *FEATURES), extracted(*paths)
        with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
            floor = sum(pool.map(bare, [paths[core::cores] for core in range(cores)])) / cores
    print(f"{len(paths)} {corpus} clips; largest process {default.peak_mb:.0f} MB\n")
    pairs = [
        ("the script over the default recipe", plain.seconds, default.seconds),
        ("the script over its features", plain.seconds, same.seconds),
        ("its features over their networks and decoding", same.seconds, floor),
    ]
    show(("ratio of", "seconds", "seconds", "ratio"), [(*p, p[1] / p[2]) for p in pairs])
    for title, run in (("the script", plain), ("its features", same), ("the default", default)):
        show((f"stage of {title}", "seconds in all workers"), run.printed["stages"].items())


def decode(path: str) -> None:
    with av.open(path) as media:
        media.streams.video[0].cctx.thread_count = 1
        for _ in media.decode(video=0, audio=0):
            pass


def decoding_seconds(clips: list[Clip]) -> float:
    began = time.perf_counter()
    with ProcessPoolExecutor(usable_cores()) as pool:
        list(pool.map(decode, [clip.path for clip in clips]))
    return time.perf_counter() - began


def extraction_seconds(manifest: Path, device: str) -> float:
    code = COMMAND if visible_gpus() else SIMULATE + COMMAND
    with tempfile.TemporaryDirectory() as store:
        line = ["extract", manifest, "--store", store, "--device", device, "--json"]
        return timed(sys.executable, "-c", code, *line).seconds


@app.command()
def gpu(
    data: Data, corpus: str = "meld", clips: int = 100, folder: Path | None = None, times: int = 1
) -> None:
    """`--device auto` against `--device cpu` and decoding alone. Each clip is taken `--times`.

    Without a GPU one is simulated. Its networks then take time but no processor, which measures
    how well the cores are kept busy, and nothing about a real GPU.
    """
    with tempfile.TemporaryDirectory() as name:
        paths = copies(recordings(data, corpus), (folder or Path(name)) / corpus, clips)
        listed = [
            Clip(f"{path.stem}-{n}", str(path), start=n / 1000)
            for path in paths
            for n in range(times)
        ]
        write_manifest(listed, manifest := Path(name, "clips.csv"))
        extraction_seconds(paths[0], "cpu")
        seconds = {
            "--device auto": extraction_seconds(manifest, "auto"),
            "--device cpu": extraction_seconds(manifest, "cpu"),
            "decoding alone": decoding_seconds(listed),
        }
    print(f"{len(listed)} clips beside a {'real' if visible_gpus() else 'simulated'} GPU")
    rows = [(side, took, seconds["--device auto"] / took) for side, took in seconds.items()]
    show(("side", "seconds", "--device auto over this"), rows)


@app.command()
def long(data: Data, minutes: tuple[float, float] = (1, 10), speaker: bool = False) -> None:
    """Peak memory and time on one long 720p video. `--speaker` extracts only that face."""
    source, rows = recordings(data, "meld")[-1], []
    how = ["--face", "speaker", "--features", "faces,face_grid"] if speaker else []
    extracted(source, *how)
    with tempfile.TemporaryDirectory() as folder:
        for length in minutes:
            run = extracted(looped(source, Path(folder, f"{length}.mkv"), 60 * length), *how)
            working = run.printed["seconds"] - run.printed["startup_seconds"]
            rows.append((length, run.peak_mb, working))
    ratios = [long / short for short, long in zip(*rows, strict=True)]
    show(("minutes", "peak MB", "seconds after start-up"), [*rows, [f"x{r:.2f}" for r in ratios]])


@app.command()
def predictor(data: Data, clips: int = 24) -> None:
    """Predicting one clip, against that clip's share of a bulk run on one worker."""
    from emofeat.flows.predicting import Predictor
    from emofeat.models import train

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = copies(recordings(data, "ravdess"), folder / "clips", clips)
        listed = enumerate(read_sources(paths).clips)
        made_up = [replace(clip, label="ab"[n % 2], speaker=str(n // 2 % 2)) for n, clip in listed]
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
    app()
