import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from emofeat.data_manifests import InputError
from emofeat.features import load_recipe
from emofeat.features.faces.mtcnn import Mtcnn
from emofeat.features.media import video
from emofeat.pipeline import open_store
from tests.support.extraction import run
from tests.support.recordings import write

DOCS = Path(__file__).parents[2] / "docs"


def from_text(tmp_path, text):
    (tmp_path / "recipe.yaml").write_text(text)
    return load_recipe(tmp_path / "recipe.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("features: [resnet5O]", "no feature 'resnet5O'. Did you mean 'resnet50'"),
        ("feature: [mfcc]", "no section 'feature'. Did you mean 'features'"),
        ("features: {mfcc: {coeficients: 3}}", "mfcc.coeficients: .* Did you mean 'coefficients'"),
        ("features: {faces: {detector: harr}}", "faces.detector: .* Did you mean 'haar'"),
        ("features: {crops: {select: unifrom}}", "crops.select: .* Did you mean 'uniform'"),
        ("features: {crops: {select: {cont: 3}}}", "crops.select.cont: .* Did you mean 'count'"),
        ("features: {crops: {steps: [equalize]}}", "crops.steps.0: .* Did you mean 'equalise'"),
        ("features: {vgg16: {images: {sise: 9}}}", "vgg16.images.sise: .* Did you mean 'size'"),
        ("features: {mfcc: {hop: 0}}", "mfcc.hop: .*greater than or equal to 1"),
        ("features: {wav2vec2: {layer: last}}", "wav2vec2.layer: "),
        ("features: {vgg16: {images: mfcc}}", "vgg16.images: mfcc cannot be used here"),
        ("features: {i3d: {images: crops}}", "i3d.images: .*select: windows"),
        ("features: {a: {kind: mean, of: a}}", "depends on itself"),
        ("features: {image_network: }", "image_network.model is needed"),
        ("features: {mfcc: {hop: 1, hop: 2}}", "'hop' is given twice"),
        ("features: {../a: mfcc}", "cannot name a feature"),
        ("features: [", "not valid YAML"),
        ("", "mapping with a `features` section"),
    ],
)
def test_a_mistake_names_the_field_and_the_nearest_choice(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)


def test_options_of_faces_reach_all_that_use_faces(tmp_path):
    specs = from_text(tmp_path, "features: {faces: {interval: 2}, resnet50: , i3d: }")
    assert specs["resnet50"].images.faces.interval == specs["i3d"].images.faces.interval == 2
    assert specs["i3d"].images.select.method == "windows"


def test_an_upstream_option_keeps_the_other_defaults(tmp_path):
    crops = from_text(tmp_path, "features: {r3d: {images: {select: {stride: 2}}}}")["r3d"].images
    assert (crops.size, crops.select.length, crops.select.stride) == (112, 16, 2)


def test_weights_are_relative_to_the_recipe(tmp_path):
    spec = from_text(tmp_path, "features: {i3d: {weights: w/a.pt}}")["i3d"]
    assert spec.weights == str(tmp_path / "w/a.pt")


def test_the_recipes_in_the_docs_load(tmp_path):
    recipes = re.findall(r"```yaml\n(.*?)```", (DOCS / "features.md").read_text(), re.DOTALL)
    assert recipes
    assert all(from_text(tmp_path, text) for text in recipes)


def test_an_option_recomputes_its_feature_and_its_descendants_only(clip, tmp_path):
    def computed(**changes):
        features = {"faces": None, "face_grid": None, "mfcc": None, "prosody": None} | changes
        report = run([clip], tmp_path, features)
        return {name for name, counts in report.features.items() if counts.computed}, report.stages

    assert computed()[0] == {"faces", "face_grid", "mfcc", "prosody"}
    assert computed(mfcc={"coefficients": 25})[0] == set()
    names, stages = computed(mfcc={"coefficients": 13})
    assert names == {"mfcc"} and "video" not in stages
    names, stages = computed(face_grid={"images": {"select": "uniform"}})
    assert names == {"face_grid"} and "faces" not in stages
    assert computed(faces={"interval": 0.2})[0] == {"faces", "face_grid"}


def test_a_new_backbone_decodes_once_and_detects_nothing(clip, tmp_path, seeded, monkeypatch):
    run([clip], tmp_path, ["face_grid"])
    passes, decode = [], video._decode
    monkeypatch.setattr(video, "_decode", lambda *given: passes.append(1) or decode(*given))
    monkeypatch.delattr(Mtcnn, "_faces")
    assert run([clip], tmp_path, ["i3d", "r3d"]).failed == []
    assert passes == [1]
    assert {name: len(rows) for name, rows in open_store(tmp_path)["clip.mp4"].items()} == {
        "face_grid": 16,
        "i3d": 2,
        "r3d": 2,
    }


def test_the_extractor_in_the_docs_runs_from_its_own_package(tmp_path, monkeypatch):
    text = (DOCS / "extending.md").read_text()
    (tmp_path / "loudness.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    group, line = re.search(r'```toml\n.*"(.*)"\]\n(.*)\n', text).groups()
    (record := tmp_path / "loudness-1.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: loudness\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n" + line.replace('"', ""))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sound = write(tmp_path / "a.wav", sound=np.full(4000, 0.1))
    command = [
        Path(sys.executable).with_name("emofeat"),
        "extract",
        sound,
        "--features",
        "loudness",
    ]
    subprocess.run([*command, "--store", tmp_path / "store"], check=True)
    rows = open_store(tmp_path / "store")["a"]["loudness"]
    np.testing.assert_allclose(rows.values, [[-20], [-20]], atol=0.01)
    np.testing.assert_allclose(rows.end, [0.1, 0.2])
