"""Single features: their speed, and what tracking and bfloat16 do to their values.

Networks that are not on the Hugging Face Hub need EMOFEAT_WEIGHTS_DIR or a connection to their
publisher.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from copies import looped
from timing import CORPORA, Data, commands, recordings, show, timed

from emofeat.features import load_recipe
from emofeat.features.catalogue import BUILT_IN
from emofeat.features.faces.boxes import overlaps, sides
from emofeat.features.networks.libraries import transformers_model
from emofeat.features.networks.runtime import has_bfloat16
from emofeat.features.speech.encoder import _prepared
from emofeat.flows import extract_here
from emofeat.pipeline import Runtime, open_store

app = commands(__doc__)
LEFT_OUT = ("image_network", "speech_classifier", "mean", "frame_labels")
VARIANTS = {
    "haar": {"kind": "faces", "detector": "haar"},
    "faster_rcnn": {"kind": "faces", "detector": "faster_rcnn"},
    "keyframes": {"kind": "crops", "select": "keyframes", "steps": ["clahe"]},
    "grey_wolf": {"kind": "crops", "steps": ["grey_wolf"]},
}
NETWORKS = (
    "resnet18,resnet50,resnet101,resnet152,vgg16,googlenet,alexnet,i3d,r3d,"
    "wav2vec2,wav2vec2_stats,whisper_stats,bert"
)
IMAGES, SECONDS = 16, 4
TEXT = "I had no idea that you felt that way about it, and I am sorry."
# This extracts in one process, as a machine without bfloat16 would.
WITHOUT_BFLOAT16 = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from emofeat.features.networks import runtime
from tests.support.extraction import run
runtime.has_bfloat16 = lambda: False
print(run(sys.argv[2:], sys.argv[1], "default").computed)
"""


@app.command()
def each(data: Data, names: str = "") -> None:
    """Each feature by itself on a 3-second and a 31-second 720p clip, without loading."""
    every = [*(name for name in BUILT_IN if name not in LEFT_OUT), *VARIANTS]
    source, rows = recordings(data, "ravdess")[0], []
    with tempfile.TemporaryDirectory() as folder:
        paths = [looped(source, Path(folder, f"{n}.mkv"), 3.1 * n) for n in (1, 10)]
        for name in names.split(",") if names else every:
            seconds = []
            for path in paths:
                with tempfile.TemporaryDirectory() as store:
                    recipe = {"features": {name: VARIANTS.get(name)}}
                    stages = extract_here(path, store, recipe=recipe, device="cpu").stages
                del stages["load"]
                seconds.append(sum(stages.values()))
            largest = max(stages, key=stages.__getitem__)
            rows.append(
                (name, *seconds, seconds[1] / seconds[0], f"{largest} {stages[largest]:.2f}")
            )
    show(("feature", "3 s", "31 s", "growth", "largest stage"), rows)


def best(work: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times[1:])


def both_ways(spec: Any, runtime: Runtime) -> tuple[Callable[[], object], Callable[[], object]]:
    import transformers

    random = np.random.default_rng(0)
    if hasattr(spec, "images"):
        blueprint, ours = spec.blueprint(), spec.load(runtime)
        rows = blueprint.example[:1].repeat(2 if spec.leading_axes() else IMAGES, axis=0)
        module = blueprint.module.to(runtime.device)
        return lambda: module(torch.from_numpy(rows).to(runtime.device))[0].cpu(), lambda: ours(
            rows
        )
    if spec.kind == "bert":
        blueprint, ours = spec.blueprint(), spec.load(runtime)
        tokens = torch.tensor(
            [transformers.AutoTokenizer.from_pretrained(spec.files().folder).encode(TEXT)]
        )
        return lambda: blueprint.module(tokens), lambda: list(ours([TEXT]))
    (encoder,) = spec.inputs()
    bands, run = encoder.config()["bands"], encoder.network(runtime).run
    given = _prepared(random.normal(0, 0.1, SECONDS * 16_000).astype(np.float32), encoder.config())
    if bands:  # on the true length, which is far less than the library's own 30 seconds
        from emofeat.features.speech.modules import WhisperEncoder

        model = WhisperEncoder(encoder.files(), encoder.config()["depth"])
    else:
        model = transformers_model(transformers.AutoModel, encoder.files(), ("masked_spec_embed",))
    return lambda: model(torch.from_numpy(given)), lambda: run(given)


@app.command()
def networks(names: str = NETWORKS, precision: str = "float32") -> None:
    """Each network on one core, against the library's whole model in eager torch."""
    rows = []
    torch.set_num_threads(1)
    for name in names.split(","):
        recipe = {name: None if name == "bert" else {"precision": precision}}
        eager, ours = both_ways(load_recipe({"features": recipe})[name], Runtime())
        with torch.inference_mode():
            times = best(eager), best(ours)
        rows.append((name, *(round(1000 * seconds) for seconds in times), times[0] / times[1]))
    show(("network", "eager torch, ms", "emofeat, ms", "ratio"), rows)


def reference(path: Path) -> list[np.ndarray]:
    from facenet_pytorch import MTCNN

    detector, found = MTCNN(), []
    with av.open(path) as media:
        for frame in media.decode(video=0):
            detector.min_face_size = max(20, frame.height // 10)
            boxes, scores = detector.detect(frame.to_ndarray(format="rgb24"))
            sure = np.zeros((0, 4)) if boxes is None else boxes[scores >= 0.9].astype(float)
            found.append(sure[np.argsort(-sides(sure).prod(axis=1))])
    return found


@app.command()
def faces(data: Data) -> None:
    """The tracker's faces against facenet-pytorch's own MTCNN on every frame.

    The reference's main face is its largest of confidence 0.9 or more. "That face" counts the
    frames where the tracker means the same one, and "any" takes the reference's nearest face.
    """
    rows = []
    for corpus in CORPORA:
        paths = recordings(data, corpus)
        with tempfile.TemporaryDirectory() as store:
            extract_here(paths, store, features=["faces"], workers=1, device="cpu")
            tracks = [open_store(store)[path.stem]["faces"] for path in paths]
        expected = [reference(path) for path in paths]
        frames, main, nearest = 0, [], []
        for track, faces in zip(tracks, expected, strict=True):
            for index, boxes in enumerate(faces):
                frames += bool(len(boxes))
                if len(boxes) and len(track) and track.valid[index]:
                    shared = overlaps(boxes, track.values[index])
                    main.append(shared[0])
                    nearest.append(shared.max())
        rows.append(
            (
                corpus,
                frames,
                f"{len(main) / frames:.1%}",
                f"{np.mean(np.array(main) > 0.5):.1%}",
                float(np.mean(main)),
                float(np.mean(nearest)),
            )
        )
    show(("corpus", "frames", "a face", "that face", "IoU, main", "IoU, any"), rows)


@app.command()
def precision(data: Data) -> None:
    """Whether a linear probe can tell if the default recipe ran with bfloat16 or without.

    Each Javanese clip is taken from one of the two stores, at random. Chance is 50%.
    """
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if not has_bfloat16():
        raise SystemExit("This needs a processor with bfloat16.")
    paths, rows = sorted(data.glob("javanese/video/*.mp4")), []
    probe, random = make_pipeline(StandardScaler(), RidgeClassifier(100)), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        extract_here(paths, one, device="cpu")
        timed(sys.executable, "-c", WITHOUT_BFLOAT16, other, *paths)
        stores = [sorted(open_store(s).values(), key=lambda c: c.record.path) for s in (one, other)]
        for name in ("wav2vec2", "wav2vec2_stats", "whisper_stats"):
            halved, full = (
                np.array([clip[name].values.astype(float).mean(0).ravel() for clip in clips])
                for clips in stores
            )
            error = np.linalg.norm(halved - full) / np.linalg.norm(full - full.mean(0))
            machines = [random.permutation(len(paths)) % 2 for _ in range(8)]
            told = [cross_val_score(probe, np.where(y[:, None], halved, full), y) for y in machines]
            rows.append((name, f"{error:.1%}", f"{np.mean(told):.1%}"))
    show(("feature", "error over the spread between clips", "probe's accuracy"), rows)


if __name__ == "__main__":
    app()
