"""The tables of docs/results.md: extraction, training and scores.

The data folder holds `ravdess_faces/clips.csv`, `javanese/clips.csv` and `faces/fer2013.npz`.
"""

import tempfile
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import yaml
from timing import Data, commands, emofeat, show

from emofeat.data_manifests import Clip, read_sources
from emofeat.data_manifests.corpora.ravdess import STATEMENTS
from emofeat.flows import extract
from emofeat.models import Experiment, Run
from emofeat.models.results.metrics import Jackknife
from emofeat.models.zoo.catalogue import MODELS
from emofeat.pipeline import open_store

app = commands(__doc__)
SETS = {"ravdess": "ravdess_faces/clips.csv", "javanese": "javanese/clips.csv"}
UNSEEN_ACTORS = {"ravdess": "official", "javanese": "loso"}
SYSTEM_FOLDS = {"ravdess": "official", "javanese": "speakers:5"}
SEEDS = 3
HALF = {"precision": "bfloat16"}
# What is changed in each system's recipe, so that all of its weights are on the Hugging Face Hub.
# None takes an entry out. bfloat16 halves the time of the heavy networks.
STAND_IN = {"kind": "resnet18", "output": "layer3", **HALF}
CHANGES: dict[str, dict[str, Any]] = {
    "default": {},
    "accurate": {},
    "hmatn": {"hmatn_r3d": None, "i3d_grid": HALF, "hmatn_resnet18": HALF},
    "multi-feature": {"resnet50": HALF},
    "gwo-fusion": {"face_maps": STAND_IN, "speech_alexnet": STAND_IN},
    "trimodal": {"vgg16_grid": HALF},
    "alnn-emr": {
        "region": {"detector": "mtcnn"},
        "resnet101_logits": {"kind": "resnet50", **HALF},
        "googlenet_logits": {"kind": "resnet18", **HALF},
    },
}
# RAVDESS's faces have only every tenth frame, so windows skip no more. The heaviest networks read
# 5 of a take's 11 or so frames, which saves an hour on two cores.
FIVE = {"select": {"method": "entropy", "count": 5}}
RAVDESS_CHANGES = {
    "hmatn": {"windows": {"select": {"method": "windows", "length": 8}}},
    "multi-feature": {"resnet50": {"images": {"size": 256, **FIVE}, **HALF}},
    "trimodal": {"vgg16_grid": {"images": {"grey": True, **FIVE}, **HALF}},
    "alnn-emr": {"keyframes": {"select": {"method": "keyframes", "min_gap": 0.6}}},
}


def recipe_for(name: str, corpus: str) -> dict[str, Any]:
    recipe = yaml.safe_load((files("emofeat.features.recipes") / f"{name}.yaml").read_text())
    changes = CHANGES[name] | (RAVDESS_CHANGES.get(name, {}) if corpus == "ravdess" else {})
    if name not in ("default", "accurate"):  # the papers seek the face in every frame
        changes["faces"] = {"every_frame": True}
        changes["region"] = changes.get("region", {}) | changes["faces"]
    for section in recipe.values():
        for entry in section.keys() & changes.keys():
            if changes[entry] is None:
                del section[entry]
            else:
                section[entry] = (section[entry] or {}) | changes[entry]
    return recipe


def clips_of(data: Path, corpus: str) -> list[Clip]:
    """RAVDESS's names say which of two sentences is spoken, so nothing needs transcribing."""
    clips = read_sources([data / SETS[corpus]]).clips
    if corpus != "ravdess":
        return clips
    return [replace(clip, text=STATEMENTS[clip.id.split("-")[4][-1]]) for clip in clips]


class Runs:
    """The runs on one recipe's features of one set."""

    def __init__(self, data: Path, out: Path, corpus: str, recipe: str) -> None:
        self.out, self.dataset, self.clips = out, f"{corpus}-{recipe}", clips_of(data, corpus)
        chosen = recipe_for(recipe, corpus)
        if failed := extract(self.clips, out / "store", dataset=self.dataset, recipe=chosen).failed:
            raise SystemExit(f"{failed[0].id} failed: {failed[0].reason}")

    def features(self, modality: str) -> list[str]:
        stored = open_store(self.out / "store", self.dataset).features
        return [n for n, f in stored.items() if f.default_input and f.modality == modality]

    def shuffled(self) -> Path:
        """A manifest that gives every clip another clip's label."""
        labels = np.random.default_rng(0).permutation([clip.label for clip in self.clips])
        table = pd.DataFrame({"id": [clip.id for clip in self.clips], "label": labels})
        table.to_csv(path := self.out / f"{self.dataset}-shuffled.csv", index=False)
        return path

    def score(self, title: str, seeds: int = 1, **settings: Any) -> Run:
        """Print the means over seeds. The interval is of that mean, over actors."""
        runs = []
        for seed in range(seeds):
            folder = self.out / self.dataset / f"{title}-{seed}"
            plan = Experiment(self.out / "store", dataset=self.dataset, seed=seed, **settings)
            runs.append(plan.finished(folder) or plan.run(folder))
        jackknife = Jackknife(runs[0].task, runs[0].predictions)
        each = [jackknife.scores(run.predictions.scores)["accuracy"] for run in runs]
        low, high = jackknife.intervals({"accuracy": np.mean(each, 0)})["accuracy"]
        accuracy, uar, error = (
            100 * np.mean([run.metrics[name] for run in runs])
            for name in ("accuracy", "uar", "calibration_error")
        )
        print(
            f"{self.dataset}, {title}: {accuracy:.1f} ({100 * low:.1f} to {100 * high:.1f}), "
            f"UAR {uar:.1f}, calibration error {error:.1f}, {runs[0].config['seconds']:.0f} s",
            flush=True,
        )
        return runs[0]


def score_default_model(runs: Runs, corpus: str, recipe: str) -> None:
    split = UNSEEN_ACTORS[corpus]
    runs.score("faces", SEEDS, features=runs.features("video"), split=split)
    runs.score("both", SEEDS, split=split)
    if recipe == "default":
        runs.score("speech", SEEDS, features=runs.features("audio"), split=split)
        runs.score("linear", model="linear", split=split)
        runs.score("normalised", normalise="speaker", split=split)
        runs.score("random", split="random:5")
        runs.score("shuffled", manifest=runs.shuffled(), split=split)


def score_system(runs: Runs, corpus: str, system: str) -> None:
    """RAVDESS takes six times as long, so it gets one seed and no shuffled labels."""
    split, is_small = SYSTEM_FOLDS[corpus], corpus == "javanese"
    run = runs.score(system, SEEDS if is_small else 1, model=system, split=split)
    runs.score("linear", model="linear", features=run.config["features"], split=split)
    if is_small:
        runs.score("shuffled", model=system, manifest=runs.shuffled(), split=split)


@app.command()
def videos(
    data: Data, out: Path, sets: str = ",".join(SETS), recipes: str = ",".join(CHANGES)
) -> None:
    """Faces and speech. The store and finished runs in OUT are reused, so this can be resumed."""
    for corpus in sets.split(","):
        for recipe in recipes.split(","):
            runs = Runs(data, out, corpus, recipe)
            score = score_system if recipe in MODELS.keys() - {"default"} else score_default_model
            score(runs, corpus, recipe)


@app.command()
def stills(data: Data, features: str = "face_grid,resnet50") -> None:
    """FER2013's private test set. Its images are cropped to the face, and name no person."""
    names = features.split(",")
    with (
        tempfile.TemporaryDirectory() as name,
        np.load(data / "faces/fer2013.npz") as stills,
    ):
        scratch = Path(name)
        columns = (stills[column] for column in ("image", "label", "split", "id"))
        for image, label, split, id in zip(*columns, strict=True):
            path = scratch / "fer2013" / str(split) / str(label) / f"{id}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), image)
        recipe = {"faces": {"detector": "cropped"}, **dict.fromkeys(names)}
        (scratch / "recipe.yaml").write_text(yaml.safe_dump({"features": recipe}))
        store = ("--store", scratch / "store")
        emofeat("extract", scratch / "fer2013", *store, "--recipe", scratch / "recipe.yaml")
        rows = []
        for feature in names:
            how = ("--out", scratch / feature, "--features", feature, "--split", "official")
            run = emofeat("train", *store, *how)
            scores = run.printed["accuracy"], *run.printed["intervals"]["accuracy"]
            rows.append((feature, *(100 * score for score in scores), run.seconds))
    show(("feature", "accuracy", "from", "to", "seconds to train"), rows)


if __name__ == "__main__":
    app()
