"""A label cannot enter as a feature."""

from dataclasses import replace

import numpy as np
import pytest

from emofeat.data_manifests import Clip, InputError
from emofeat.models import Experiment
from emofeat.pipeline.importing import import_features
from tests.support.extraction import run
from tests.support.made_up_tasks import CLASSES, clips_of
from tests.support.recordings import talking, voice, write
from tests.support.stores import make_store

RANDOM = np.random.default_rng(0)
CLASS, SCORE = np.arange(96) % 4, RANDOM.normal(size=96).round(3)
SPEAKER = np.arange(96) // 16
TARGETS = {"stress": CLASS % 2, "score": SCORE, "severity": SCORE[SPEAKER], "ill": SPEAKER % 2}


def experiment(folder, values, **settings):
    clips = [
        replace(clip, extra={name: str(column[n]) for name, column in TARGETS.items()})
        for n, clip in enumerate(clips_of())
    ]
    make_store(folder / "store", clips, {})
    rows = (
        f"{clip.id},{RANDOM.normal()},{value}" for clip, value in zip(clips, values, strict=True)
    )
    (folder / "table.csv").write_text("\n".join(["id,AU1,q", *rows]))
    import_features(folder / "table.csv", "units", folder / "store")
    return Experiment(folder / "store", **settings)


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (CLASS % 2, {"target": "stress"}),
        (np.array([7, 2, 9, 4])[CLASS], {}),
        (np.array([7, 2, 9, 4])[CLASS], {"map": {CLASSES[0]: CLASSES[1], CLASSES[2]: CLASSES[3]}}),
        (np.where(np.arange(96) == 5, 0, CLASS), {}),
        (CLASS == 2, {}),
        (np.exp(-SCORE), {"target": "score"}),
        (CLASS, {"target": "stress"}),
        (np.where(np.arange(96) < 10, 9, CLASS), {"target": "stress"}),
        (7 * TARGETS["ill"], {"target": "ill"}),
        (3 * TARGETS["severity"], {"target": "severity"}),
    ],
    ids=[
        "itself",
        "codes",
        "before --map",
        "one corrected",
        "one class",
        "rescaled",
        "finer codes",
        "one code is mixed",
        "a speaker's class",
        "a speaker's score",
    ],
)
def test_a_recoding_of_the_target_is_refused(values, settings, tmp_path):
    with pytest.raises(InputError, match="Column 'q' of units is a recoding"):
        experiment(tmp_path, values * 1, **settings)


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (CLASS + 0.05 * SCORE, {}),
        (np.arange(96) == 3, {}),
        (np.zeros(96), {}),
        (SCORE + 0.2 * RANDOM.normal(size=96), {"target": "score"}),
        (np.array([31, 58, 44, 23, 67, 39])[SPEAKER], {"target": "severity"}),
        (np.array([31, 58, 44, 23, 67, 39])[SPEAKER], {"target": "ill"}),
        (CLASS, {"honest": "Q"}),
    ],
    ids=[
        "separates the classes",
        "rare",
        "constant",
        "correlated",
        "age",
        "age and class",
        "named as honest",
    ],
)
def test_a_measurement_is_not(values, settings, tmp_path):
    assert experiment(tmp_path, values * 1, **settings).config["features"] == ["units"]


def test_what_is_computed_from_labels_is_no_input(tmp_path):
    clips = []
    for n in range(2):
        (labels := tmp_path / f"{n}.csv").write_text("valence,arousal\n" + f"0.{n},0.5\n" * 3)
        path = write(tmp_path / f"{n}.mp4", talking(3), voice(0.3, 100 + n))
        clips.append(Clip(f"c{n}", str(path), speaker=f"s{n}", frame_labels=str(labels)))
    run(clips, tmp_path / "store", {"mfcc": None, "usual": {"kind": "mean", "of": "frame_labels"}})
    assert Experiment(tmp_path / "store").config["features"] == ["mfcc"]
    with pytest.raises(InputError, match="'usual' holds the labels, or is computed from them"):
        Experiment(tmp_path / "store", features=["usual"])
