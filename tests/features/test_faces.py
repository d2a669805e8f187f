import numpy as np
import pytest
from facenet_pytorch import MTCNN

from emofeat.data_manifests import Clip
from emofeat.features.faces import mtcnn
from emofeat.features.faces.boxes import centres, overlaps
from tests.support.extraction import compute
from tests.support.recordings import picture, talking, write


@pytest.fixture(autouse=True)
def trusted_reference(monkeypatch):
    """facenet-pytorch loads its own old checkpoints, which torch refuses by default."""
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")


def track(path, frames, options=None, **record):
    clip = Clip("a", str(write(path / "a.mp4", frames)), **record)
    return compute(clip, {"faces": options})["faces"]


def test_boxes_and_landmarks_agree_with_facenet_pytorch(tmp_path):
    frames = talking(14)
    faces = track(tmp_path, frames)
    assert faces.valid.all()
    for frame, face in zip(frames, faces.values, strict=True):
        boxes, _, points = MTCNN(min_face_size=24).detect(frame, landmarks=True)
        assert overlaps(boxes[0].astype(float), face) > 0.8
        np.testing.assert_allclose(face[5:15], points[0].astype(float).ravel(), atol=4)


def test_full_detection_runs_only_at_intervals(tmp_path, monkeypatch):
    calls, detect = [], mtcnn.Mtcnn.detect
    monkeypatch.setattr(mtcnn.Mtcnn, "detect", lambda *given: calls.append(1) or detect(*given))
    assert track(tmp_path, talking(150)).valid.all()
    assert 5 <= len(calls) <= 7


def test_the_main_face_is_large_and_persistent(tmp_path):
    # Both turn, since a face that never changes is taken for a portrait on the wall.
    frames = [picture((60, 120, 0.25, n / 2), (200, 120, 0.45, n / 2)) for n in range(40)]
    assert (centres(track(tmp_path, frames).values)[:, 0] > 170).all()
    glimpse = [picture((60, 120, 0.22), (180, 120, 0.28))] * 4 + [picture((60, 120, 0.22))] * 50
    assert (centres(track(tmp_path, glimpse).values)[:, 0] < 90).all()


def test_the_track_does_not_jump_to_somebody_else(tmp_path):
    both, other = picture((60, 120, 0.22), (220, 120, 0.28)), picture((60, 120, 0.22))
    faces = track(tmp_path, [both] * 110 + [other] * 40 + [both] * 20, {"every_frame": True})
    assert faces.values[-1, -1] == 0  # one shot
    assert faces.valid.tolist() == [True] * 110 + [False] * 40 + [True] * 20
    assert (centres(faces.values[faces.valid])[:, 0] > 190).all()


def test_a_cut_starts_afresh(tmp_path):
    faces = track(
        tmp_path, [picture((80, 120, 0.4))] * 7 + [picture((240, 100, 0.5), shade=170)] * 7
    )
    assert faces.values[:, -1].tolist() == [0] * 7 + [1] * 7
    np.testing.assert_allclose(centres(faces.values)[:, 0], [80] * 7 + [240] * 7, atol=10)


@pytest.mark.parametrize(("side", "x"), [("left", 70), ("right", 230)])
@pytest.mark.parametrize("detector", ["mtcnn", "haar", "frame"])
def test_the_face_column_picks_the_person(tmp_path, detector, side, x):
    frames = [picture((70, 120, 0.35), (230, 120, 0.5))] * 5
    faces = track(tmp_path, frames, {"detector": detector}, face=side)
    np.testing.assert_allclose(centres(faces.values)[:, 0], x, atol=12)


def test_nobody_on_that_side_is_no_face(tmp_path):
    assert track(tmp_path, [picture((250, 120, 0.4))] * 5, face="left").reason == "no face"
    assert track(tmp_path, [picture()] * 5).reason == "no face"
    assert track(tmp_path, [picture(size=(16, 16))] * 2).reason == "no face"


def test_crops_are_level_and_steady(tmp_path):
    frames = [picture((150 + n, 120, 0.5, 15)) for n in range(20)]
    crops = compute(write(tmp_path / "a.mp4", frames), {"crops": {"select": "all"}})["crops"].values
    assert crops.shape == (20, 224, 224, 3)
    one, other = MTCNN().detect(crops[10], landmarks=True)[2][0, :2].astype(float)
    assert abs(np.degrees(np.arctan2(*(other - one)[::-1]))) < 6
    assert np.abs(np.diff(crops.astype(float), axis=0)).mean() < 4


def test_the_whole_frame_keeps_its_shape_and_cropped_input_fills_the_square(tmp_path):
    path = write(tmp_path / "a.mp4", [picture(size=(64, 32), shade=200)])
    for detector, lit in (("frame", range(8, 24)), ("cropped", range(32))):
        recipe = {"faces": {"detector": detector}, "crops": {"size": 32, "grey": True}}
        (crop,) = compute(path, recipe)["crops"].values
        assert crop.shape == (32, 32, 1)
        assert np.flatnonzero(np.abs(crop.mean(axis=(1, 2)) - 200) < 3).tolist() == list(lit)


def test_a_newcomer_of_another_size_does_not_inherit_the_track(tmp_path):
    size = (480, 240)
    first, newcomer = picture((200, 120, 0.3), size=size), picture((330, 120, 0.17), size=size)
    faces = track(tmp_path, [first] * 105 + [newcomer] * 20 + [first] * 5)
    assert faces.valid[:103].all() and faces.valid[127:].all()
    assert not faces.valid[105:125].any()
