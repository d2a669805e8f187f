"""Expression, the mesh and speech, against their publishers' own results."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from emofeat.data_manifests import Clip, InputError
from emofeat.features.expression.mesh import FaceShape, angles
from emofeat.pipeline import Runtime, open_store
from tests.support.extraction import compute, run
from tests.support.recordings import picture, talking, voice, write

KERAS = [0.138265, 0.000002, 0.040565, 0.003923, 0.090394, 0.000152, 0.726699]
MESH = ["landmarks", "blendshapes", "head_pose"]


def test_the_mesh_is_mediapipes(published, data, tmp_path):
    expected = np.load(data / "faces/landmarker_expected.npz")
    run([Clip(v, str(data / v)) for v in np.unique(expected["video"]).tolist()], tmp_path, MESH)
    stored, frames = (
        open_store(tmp_path),
        list(zip(expected["video"], expected["frame"], strict=True)),
    )
    points, shapes, pose = (np.array([stored[v][n].values[f] for v, f in frames]) for n in MESH)
    eye_span = np.linalg.norm(np.diff(expected["landmarks"][:, [33, 263], :2], axis=1), axis=2)
    error = (np.linalg.norm((points - expected["landmarks"])[..., :2], axis=2) / eye_span).mean(1)
    correlation = np.corrcoef(shapes.ravel(), expected["blendshapes"].ravel())[0, 1]
    off = np.abs(pose - Rotation.from_matrix(expected["pose"][:, :3, :3]).as_euler("YXZ", True))
    assert error.mean() < 0.015 and correlation > 0.95 and off.max() < 5
    assert stored.features["blendshapes"].columns == tuple(expected["names"])


def test_angles_are_those_of_scipy():
    turn = Rotation.from_euler("YXZ", [30, -10, 5], True)
    assert angles(turn.as_matrix()) == pytest.approx([30, -10, 5])


def test_the_shape_of_a_face_does_not_depend_on_its_place_size_or_pose(published, data):
    meshes = np.load(data / "faces/landmarker_expected.npz")["landmarks"][[0, -1]]
    moved = 1.7 * Rotation.from_euler("YXZ", [25, -10, 15], True).apply(meshes[0]) + [90, -40, 5]
    one, other, same = FaceShape().load(Runtime())([*meshes, moved])
    np.testing.assert_allclose(same, one, atol=1e-4)
    assert abs(other - one).max() > 0.05


def test_rows_without_a_mesh_are_not_valid(published, tmp_path):
    frames = [*talking(4), *[picture()] * 3, *talking(3)]
    rows = compute(write(tmp_path / "a.mp4", frames), [*MESH, "expression"])
    for name in MESH:
        assert rows[name].valid.tolist() == [True] * 4 + [False] * 3 + [True] * 3
    assert len(rows["expression"]) == 7


def test_a_chosen_rate_takes_the_same_frames_for_each(published, clip):
    rows = compute(clip, {name: {"per_second": 5} for name in [*MESH, "expression"]})
    for found in rows.values():
        np.testing.assert_allclose(found.start, np.arange(5) / 5, atol=0.01)


def test_a_smile_is_happy(published, data):
    videos = data / "ravdess/video/Actor_05"
    happy, sad = (
        compute(videos / f"01-01-{take}-05.mp4", ["expression", "blendshapes"])
        for take in ("03-01-01-02", "04-02-02-02")
    )
    for name, column in (("expression", "happy"), ("blendshapes", "mouthSmileLeft")):
        one, other = (rows[name].to_pandas()[column].mean() for rows in (happy, sad))
        assert one > other + 0.2


def test_expression_is_what_keras_gives(published):
    """Keras 3 gave these for this pattern, from the file's own `model_config`."""
    from emofeat.features.expression.probabilities import Expression
    from emofeat.pipeline import Runtime

    y, x = np.mgrid[:64, :64]
    image = ((3 * y + 5 * x + y * x // 16) % 256).astype(np.uint8)[..., None]
    np.testing.assert_allclose(Expression().load(Runtime())([image])[0], KERAS, atol=1e-5)


def test_other_weights_under_the_publishers_name_are_refused(clip, tmp_path, monkeypatch):
    (tmp_path / "face_landmarker.task").write_text("half a download")
    monkeypatch.setenv("EMOFEAT_WEIGHTS_DIR", str(tmp_path))
    with pytest.raises(InputError, match="is not the file at https://storage"):
        compute(clip, ["head_pose"])


def test_speech_is_sileros(tmp_path):
    import silero_vad
    import torch

    sound = np.concatenate([voice(9, rate=16000), np.zeros(8000), voice(9, 200, 16000)])
    rows = compute(
        write(tmp_path / "a.wav", sound=sound, rate=16000, audio_codec="pcm_f32le"), ["speech"]
    )
    expected = silero_vad.load_silero_vad(onnx=True).audio_forward(
        torch.tensor(sound).float(), 16000
    )
    np.testing.assert_allclose(rows["speech"].values.T, expected, atol=1e-3)
