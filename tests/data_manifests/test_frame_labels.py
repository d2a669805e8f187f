import json

import numpy as np
import pytest

from emofeat.data_manifests import InputError, read_frame_labels
from tests.support.layouts import lay_out

IGNORED = [0, 0]


@pytest.mark.parametrize(
    ("name", "text", "values", "valid"),
    [
        (
            "a.txt",
            "valence,arousal\r\n0.5,-1\r\n-5,-5\r\n0.5,-5\r\n",
            [[0.5, -1], *[IGNORED] * 2],
            "100",
        ),
        ("a.txt", "Neutral,Anger,Other\n2\n-1\n0\n", ["other", "", "neutral"], "101"),
        ("a.csv", "Arousal;Valence\n0,5;1\n;\n0;NA\n", [[1, 0.5], IGNORED, IGNORED], "100"),
        ("a.csv", "valence,arousal\n-5,8\n", [[-5, 8]], "1"),
        ("a.csv", 'label\nsad\n""\nSad \nNA\n-1\n\n', ["sad", "", "sad", "", "-1"], "10101"),
        ("a.csv", "frame,label\n3,sad\n0,calm\n", ["calm", "", "", "sad"], "1001"),
        ("a.csv", "frame,label\n1,sad\n2,calm\n", ["sad", "calm"], "11"),
        ("a.jsonl", '{"label": null}\n{"label": "sad"}', ["", "sad"], "01"),
    ],
)
def test_values_and_validity(tmp_path, name, text, values, valid):
    labels = read_frame_labels(lay_out(tmp_path, texts={name: text}) / name)
    assert labels.values.tolist() == values
    assert labels.values.dtype == np.float32 or labels.values.dtype.kind == "U"
    assert labels.valid.tolist() == [flag == "1" for flag in valid]


def test_afew_va_is_scaled_and_follows_the_images(tmp_path):
    frames = {f"{n:05}": {"valence": 5 * n - 5, "arousal": 10} for n in (2, 0, 1)}
    path = lay_out(tmp_path, texts={"001.json": json.dumps({"frames": frames})}) / "001.json"
    assert read_frame_labels(path).values.tolist() == [[-0.5, 1], [0, 1], [0.5, 1]]
    lay_out(tmp_path, "00000.png", "00002.png", "00003.png")
    labels = read_frame_labels(path)
    assert labels.values.tolist() == [[-0.5, 1], IGNORED, [0.5, 1], IGNORED]
    assert labels.valid.tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "Neutral,Anger\n0\n2\n", "row 3: '2' is not -1"),
        ("a.txt", "valence,arousal\n", "labels no frame"),
        ("a.csv", "valence\n0.5\n", "both valence and arousal"),
        ("a.csv", "label\nsad\n\ncalm\n", "row 4: the blank line"),
        ("a.csv", "frame,label\n0,sad\n0,calm\n", "row 3: frame must be"),
        ("a.csv", "frame,label\n999999999999,sad\n", "frame numbers must lie"),
        ("a.json", '{"frames": {"0": {"valence": 1}}}', "each frame needs"),
    ],
)
def test_refusals(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_frame_labels(lay_out(tmp_path, texts={name: text}) / name)
