import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper, save

from emofeat.data_manifests import InputError
from emofeat.features import load_recipe
from tests.support.extraction import compute, feature_key


def channel_means(path, shape):
    """A network whose answer is the mean of each channel that it is given."""
    axes = [2, 3] if shape[1] in (1, 3) else [1, 2]
    node = helper.make_node("ReduceMean", ["pixels"], ["means"], axes=axes, keepdims=0)
    ports = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in (("pixels", shape), ("means", None))
    )
    graph = helper.make_graph([node], "means", *([port] for port in ports))
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    return {"kind": "image_network", "model": f"onnx:{path}", "mean": 0, "std": 1}


@pytest.mark.parametrize("shape", [["n", 3, 224, 224], [1, "h", "w", 3]])
def test_scaling_order_and_names_come_from_the_recipe(shape, clip, tmp_path):
    options = {"mean": [0.1, 0.2, 0.3], "std": 0.5, "channels": "bgr", "input_size": 224}
    entry = channel_means(tmp_path / "a.onnx", shape) | options | {"columns": ["b", "g", "r"]}
    rows = compute(clip, {"own": entry, "crops": None})
    expected = (rows["crops"].values.mean((1, 2))[:, ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(rows["own"].values, expected, atol=2e-3)
    assert rows["own"].columns == ("b", "g", "r")


def test_the_file_counts_by_its_bytes_and_is_found_beside_the_recipe(tmp_path):
    entry = channel_means(tmp_path / "a.onnx", [1, 1, 64, 64])
    shutil.copy(tmp_path / "a.onnx", tmp_path / "b.onnx")
    text = "features:\n  own: {kind: image_network, model: 'onnx:b.onnx', mean: 0, std: 1}"
    (tmp_path / "r.yaml").write_text(text)
    one, other = (
        load_recipe(r)["own"] for r in ({"features": {"own": entry}}, tmp_path / "r.yaml")
    )
    again = load_recipe({"features": {"own": one.recipe()}})["own"]
    assert feature_key(one) == feature_key(other) == feature_key(again)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean": None}, "needs the `mean` and `std`"),
        ({"columns": ["a", "b"]}, "needs 3 different names"),
        ({"input_size": None}, "Give `input_size`"),
        ({"model": f"onnx:{__file__}"}, "not a whole ONNX network"),
    ],
)
def test_mistakes_are_named(change, message, clip, tmp_path):
    entry = channel_means(tmp_path / "a.onnx", [1, 3, "h", "w"]) | {"input_size": 64} | change
    with pytest.raises(InputError, match=message):
        compute(clip, {"own": entry})
