"""What holds for every feature in the catalogue."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features import load_recipe
from emofeat.features.catalogue import BUILT_IN
from emofeat.features.faces.tracks import Faces
from emofeat.features.images.crops import Crops
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.pipeline import Feature, Row, Runtime, open_store
from emofeat.pipeline.graph.identity import digest_of, identity_of
from emofeat.pipeline.running import units
from tests.support.extraction import assert_same, in_this_process, run
from tests.support.recordings import picture, talking, voice, words, write

NEEDS = {
    "image_network": {"model": "hf:seeded/vit"},
    "speech_classifier": {"model": "seeded/classifier"},
    "mean": {"of": "mfcc"},
}
# These cannot be seeded, so they are covered where the real data is.
PUBLISHED = ("expression", "landmarks", "blendshapes", "head_pose", "face_shape", "speaking")
WITH_DATA = bool(os.environ.get("EMOFEAT_TEST_DATA"))
EVERYTHING = {name: NEEDS.get(name) for name in BUILT_IN if WITH_DATA or name not in PUBLISHED}
OUTPUTS = Path(__file__).with_name("outputs.json")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    (labels := folder / "labels.csv").write_text("valence,arousal\n" + "0.5,-0.25\n" * 3)
    # Lossless, so that stored outputs do not depend on the version of an encoder.
    exact = {
        "setup": lambda stream: setattr(stream.cctx, "options", {"crf": "0"}),
        "audio_codec": "flac",
    }
    made = {
        "usual": write(folder / "usual.mkv", talking(3), voice(0.7), **exact),
        "other": write(folder / "other.mp4", talking(2, 40), voice(0.4, 220)),
        "tiny": write(folder / "tiny.mkv", talking(1), voice(0.01), audio_codec="pcm_s16le"),
        "blank": write(folder / "blank.mp4", [picture()] * 2, np.zeros(8000)),
        "mute": write(folder / "mute.mp4", talking(1, -30)),
        "sound": write(folder / "sound.wav", sound=(9 * words(0.3)).clip(-1, 1)),
    }
    texts = {"usual": "I am glad", "other": "How awful", "sound": "Loud"}
    found = [Clip(id, str(path), text=texts.get(id)) for id, path in made.items()]
    return [replace(found[0], frame_labels=str(labels)), *found[1:]]


@pytest.fixture(scope="module")
def stores(clips, seeded_folder, tmp_path_factory):
    """All features at once; and each by itself, in another order and other batches."""
    together, apart = (tmp_path_factory.mktemp("store") for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMOFEAT_WEIGHTS_DIR", str(seeded_folder))
        assert run(clips, together, EVERYTHING).failed == []
        load = units.load_operators  # the networks are loaded already, but for another batch size
        patch.setattr(units, "load_operators", lambda unit, _: load(unit, Runtime()))
        for name, options in EVERYTHING.items():
            run(clips[::-1], apart, {name: options}, Runtime(batch_size=1))
    return open_store(together), open_store(apart)


@pytest.mark.parametrize("name", EVERYTHING)
def test_contract(stores, name):
    together, apart = stores
    feature = together.features[name]
    for id, clip in together.items():
        rows = clip[name]
        assert_same(rows, apart[id][name])
        assert len(rows.values) == len(rows.start) == len(rows.end) == len(rows.valid)
        assert bool(rows.reason) != bool(rows.valid.any())
        assert rows.values.dtype.kind == "U" or np.isfinite(rows.values).all()
        assert (rows.start >= 0).all() and (rows.end > rows.start).all() and (rows.end < 0.8).all()
        assert (np.diff(rows.start) > 0).all()

    usual = together["usual"][name]
    assert usual.reason is None
    assert usual.columns is None or len(usual.columns) == usual.values.shape[-1]
    if BUILT_IN[name].shape.replace("x", "").isdigit():
        assert "x".join(map(str, usual.values.shape[1:])) == BUILT_IN[name].shape
    reasons = {id: together[id][name].reason for id in ("tiny", "blank", "mute", "sound")}
    if name == "speaking":
        assert reasons == {
            "tiny": None,
            "blank": "no face",
            "mute": "no audio",
            "sound": "no video",
        }
    elif feature.modality == "video":
        assert reasons == {"tiny": None, "blank": "no face", "mute": None, "sound": "no video"}
    elif feature.modality:
        assert reasons.pop("blank") in (None, "no speech")
        assert reasons == {"tiny": "too short", "mute": "no audio", "sound": None}


def test_nothing_is_computed_twice_wherever_the_files_are(stores, clips, seeded, tmp_path):
    store = shutil.copytree(stores[0].store.root, tmp_path / "store")
    moved = [replace(c, path=str(shutil.copy(c.path, tmp_path)), label="new") for c in clips]
    report = run(moved, store, EVERYTHING)
    assert (report.computed, report.cached) == (0, len(clips))
    assert open_store(store)["usual"].record.label == "new"


def test_a_record_of_an_earlier_release_gets_the_attributes_of_its_spec(stores):
    for name, feature in stores[0].features.items():
        saved = feature.to_json(name)
        is_new = name in ("face_ids", "spectrogram_patches")  # no earlier release has these
        assert ("default_input" in saved) == is_new
        assert Feature.from_json(saved, name) == feature
        other = replace(feature, default_input=not feature.default_input)
        assert Feature.from_json(other.to_json(name), name) == other


def test_a_stored_recipe_builds_the_same_feature(stores, seeded):
    recipes = {name: feature.recipe for name, feature in stores[0].features.items()}
    for name, spec in load_recipe({"features": json.loads(json.dumps(recipes))}).items():
        assert identity_of(spec) == stores[0].features[name].identity


def main_face(n):
    """The place, scale and tilt of the scene's main face in frame `n`."""
    if n >= 40:
        return 200 - n / 2, 130, 0.55, 0
    return 110 + 25 * np.sin(n / 4), 120 + n / 2, 0.45 + n / 400, 12 * np.sin(n / 3)


class DrawnFaces(Faces):
    """Where the scene draws its main face. A detector's boxes differ a little between processors,
    and the slightest shift changes how most pixels of a crop are rounded.
    """

    kind = "drawn_faces"

    def prerequisites(self):
        return ()

    def load(self, runtime):
        marks = np.array([-35 - 25j, 35 - 25j, 15j, -28 + 55j, 28 + 55j])  # eyes, nose and mouth

        def scan(clip, frames):
            for n, frame in enumerate(frames):
                x, y, scale, degrees = main_face(n)
                box = np.array([x, y, x, y]) + scale * np.array([-80, -100, 80, 110])
                points = complex(x, y) + scale * marks * np.exp(-1j * np.radians(degrees))
                values = np.array([*box, 1, *points.view(float), n >= 40]).round(2)
                yield Row(values, frame.start, frame.end, not 22 <= n < 28)

        return scan


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A face that moves, turns and changes light beside another, then leaves, then a cut."""

    def frame(n):
        main = main_face(n)
        faces = [(255, 90, 0.3)] if 22 <= n < 28 else [main, (255, 90, 0.3)]
        image = picture(*faces) if n < 40 else picture(main, shade=200)
        return (image * (0.8 + 0.2 * np.sin(n * 1.3))).astype(np.uint8)

    folder = tmp_path_factory.mktemp("scene")
    lossless = {"setup": lambda stream: setattr(stream.cctx, "options", {"crf": "0"})}
    path = write(folder / "scene.mkv", [frame(n) for n in range(52)], **lossless)
    methods = ("entropy", "uniform", "rate", "keyframes", "windows")
    specs = {
        f"{m} in a scene": Crops(faces=DrawnFaces(), size=32, select={"method": m}) for m in methods
    }
    specs |= {f"{d} in a scene": Faces(detector=d) for d in ("mtcnn", "haar")}
    request = Request([Clip("usual", str(path))], folder / "store", device="cpu")
    assert run_extraction(request, lambda plan, _: in_this_process(plan), specs).failed == []
    return open_store(folder / "store")


def test_values_move_only_with_a_new_version(stores, scene):
    def settings(identity):  # seeded weights differ in their bytes between versions of torch
        own = {name: value for name, value in identity.items() if name != "prerequisites"}
        return {**own, "weights": None, "inputs": [settings(i) for i in identity["inputs"]]}

    def projections(rows):
        values = rows.values.astype(float).ravel()
        turns = np.cos(np.outer(np.arange(1, 5), np.arange(len(values)) ** 1.5))
        size = np.linalg.norm(values)
        return [round(x, 4) for x in (np.log(size), *(turns @ values / size))]

    found = {
        name: {
            "settings": digest_of(settings(feature.identity)),
            "times": digest_of([rows.start.round(4).tolist(), rows.valid.tolist()]),
            "values": projections(rows),
        }
        for dataset in (stores[0], scene)
        for name, feature in dataset.features.items()
        if (rows := dataset["usual"][name]).values.dtype.kind != "U"
    }
    stored = json.loads(OUTPUTS.read_text())
    if os.environ.get("EMOFEAT_REWRITE_OUTPUTS"):
        same = {n for n in stored.keys() & found if stored[n]["settings"] == found[n]["settings"]}
        stored = {name: (stored if name in same else found)[name] for name in sorted(found)}
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in stored.items())
        OUTPUTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, entry in found.items():
        assert (entry["settings"], entry["times"]) == (
            stored[name]["settings"],
            stored[name]["times"],
        ), name
        # Between processors, crops from fixed boxes differ by 0.0002 and detected boxes by 0.005.
        in_scene = name in scene.features and scene.features[name].kind
        tolerance = {"crops": 0.003, "faces": 0.01}.get(in_scene, 0.03)
        np.testing.assert_allclose(
            entry["values"], stored[name]["values"], atol=tolerance, err_msg=name
        )


PAPERS = {
    "hmatn": {"i3d_grid": (7, 7, 1024), "hmatn_audio_resnet18": (512,), "hmatn_mfcc": (25,)},
    "multi-feature": {"wav2vec2_conv": (512,), "audio_stats": (25,), "resnet50": (2048,)},
    "gwo-fusion": {"face_alexnet": (13, 13, 384), "speech_alexnet": (13, 13, 384)},
    "trimodal": {"vgg16_grid": (7, 7, 512), "grey_faces": (48, 48, 1), "logmel128": (128,)},
    "alnn-emr": {"resnet101_logits": (1000,), "googlenet_logits": (1000,)},
}


@pytest.mark.parametrize("recipe", PAPERS)
def test_the_papers_recipes(clips, seeded, tmp_path, recipe):
    assert run(clips[:1], tmp_path, recipe).failed == []
    stored = open_store(tmp_path)["usual"]
    assert {name: stored[name].values.shape[1:] for name in PAPERS[recipe]} == PAPERS[recipe]
    assert all(rows.valid.all() and len(rows) for rows in stored.values())
