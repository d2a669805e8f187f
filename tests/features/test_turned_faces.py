"""A face that is sideways or upside down is never measured as if it were upright."""

import av
import cv2
import numpy as np
import pytest

from emofeat.features.faces.mtcnn import Mtcnn
from emofeat.features.media.frame import Frame, Geometry
from emofeat.pipeline import Runtime
from tests.support.extraction import compute
from tests.support.recordings import picture, write

MEASURES = ["faces", "head_pose", "expression", "blendshapes"]


def test_a_tilted_face_is_upright_and_a_turned_one_is_not():
    detector = Mtcnn(0.1, Runtime())

    def frame(degrees):
        image = picture((120, 120, 0.5, degrees), size=(240, 240))
        return Frame([image], Geometry.of(240, 240), (0, 1))

    (face,) = detector.detect(frame(0))
    for degrees in (-30, 0, 30, 90, 180, 270):
        box = face.copy()
        middle = cv2.getRotationMatrix2D((120, 120), degrees, 1) @ [*(box[:2] + box[2:4]) / 2, 1]
        box[:4] += np.tile(middle - (box[:2] + box[2:4]) / 2, 2)
        assert detector.is_upright(frame(degrees), box) == (abs(degrees) < 90), degrees


@pytest.mark.parametrize(("name", "valid"), [("turned", 0), ("turned_control", 30)])
def test_a_video_that_is_upside_down_has_no_valid_rows(published, data, name, valid):
    found = compute(data / f"faults/recordings/{name}.mp4", MEASURES)
    assert [found[measure].valid.sum() for measure in MEASURES] == [valid] * len(MEASURES)


def test_a_face_that_turns_over_slowly_has_its_true_roll_or_none(published, data, tmp_path):
    with av.open(data / "faults/recordings/turned_control.mp4") as file:
        image = next(file.decode(video=0)).to_ndarray(format="rgb24")
    degrees = np.arange(0, 181, 4)
    turns = (cv2.getRotationMatrix2D((200, 200), float(angle), 1) for angle in degrees)
    frames = [cv2.warpAffine(image, turn, (400, 400), borderValue=(255,) * 3) for turn in turns]
    recipe = {"faces": {"every_frame": True}, "head_pose": None}
    rows = compute(write(tmp_path / "a.mp4", frames), recipe)["head_pose"]
    assert rows.valid[degrees <= 45].all()
    np.testing.assert_allclose(rows.values[rows.valid, 2], degrees[rows.valid], atol=10)
