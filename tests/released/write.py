"""Write a release's fixtures: a store, and a run of each model with what it predicts.

Run it with that release installed, in a folder whose path says nothing about the machine:

    python write.py /corpus

Then pack the folder as `tests/released/<commit>.tar.xz`.
"""

import json
import os
import sys
from pathlib import Path

from emofeat.data_manifests import write_manifest
from emofeat.flows import extract_here
from emofeat.flows.demo_sample import make_sample
from emofeat.flows.predicting import predict
from emofeat.models import train
from emofeat.pipeline import open_store
from emofeat.pipeline.importing import import_features

RECIPE = {
    "faces": None,
    "resnet50": {"images": {"select": {"count": 2}}},
    "mfcc": {"coefficients": 5, "hop": 800},
    "prosody": None,
    "audio_stats": None,
    "wav2vec2_stats": {"layers": [1]},
    "grey": {"kind": "crops", "size": 8, "grey": True, "select": {"count": 2}},
}
SOUND, QUICK = ["mfcc", "audio_stats"], {"epochs": 2}
MODELS = {
    "default": (["resnet50", "wav2vec2_stats", "mfcc"], QUICK),
    "hmatn": (["resnet50", "mfcc"], {**QUICK, "hidden": 4}),
    "multi-feature": (["resnet50", "mfcc"], {**QUICK, "hidden": 8}),
    "gwo-fusion": (["resnet50", "mfcc"], {**QUICK, "hidden": 4, "most": 32}),
    "trimodal": (SOUND, {**QUICK, "hidden": 4}),
    "alnn-emr": (SOUND, {"epochs": 1, "tuning": False}),
    **dict.fromkeys(("majority", "linear", "svm", "knn", "tree"), (SOUND, {})),
    "forest": (SOUND, {"trees": 3}),
    **dict.fromkeys(("concat", "late"), (SOUND, {**QUICK, "hidden": 4})),
}


def write_texts():
    """A second store, of text rows without ids and with an import. Commit 13e1f1a has none."""
    Path("texts.csv").write_text("text,label\nGood.,joy\nBad.,anger\nYeah.,joy\nYeah.,neutral\n")
    extract_here("texts.csv", "texts", features=["sentiment"])
    rows = (f"{id},{number}" for number, id in enumerate(open_store("texts"), 1))
    Path("numbers.csv").write_text("\n".join(["id,x", *rows]))
    import_features("numbers.csv", "x", "texts")


def main():
    clips = [clip for clip in make_sample(Path("clips")) if clip.id.endswith("_1")]
    for other in Path("clips").glob("*_2.mp4"):
        other.unlink()
    write_manifest(clips, Path("clips.csv"))
    extract_here("clips.csv", "store", recipe={"features": RECIPE})
    # The last clip leaves, so that the store also records a former clip.
    write_manifest(clips[:-1], Path("clips.csv"))
    extract_here("clips.csv", "store", recipe={"features": RECIPE})
    rows = (f"{clip.id},{number},{number % 3}" for number, clip in enumerate(clips[:-1]))
    Path("units.csv").write_text("\n".join(["id,AU01,AU02", *rows]))
    import_features("units.csv", "units", "store", modality="video")

    write_texts()

    expected = {"values": {}, "predictions": {}}
    for id, clip in open_store("store").items():
        expected["values"][id] = {
            name: [list(rows.values.shape), float(rows.values.astype(float).sum())]
            for name, rows in clip.items()
        }
    for model, (features, options) in MODELS.items():
        run = train(
            "store",
            f"runs/{model}",
            model=model,
            features=features,
            split="speakers:2",
            options=options,
        )
        found = predict(run, store="store").clips
        expected["predictions"][model] = {clip.id: clip.scores for clip in found}
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    main()
