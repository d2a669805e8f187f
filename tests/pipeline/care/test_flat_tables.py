import numpy as np
import pandas
import pytest

from emofeat.data_manifests import Clip
from emofeat.flows.predicting import predict
from emofeat.flows.prediction_table import write_table
from emofeat.models import train
from emofeat.pipeline import Rows, care
from tests.support.extraction import run
from tests.support.made_up_tasks import two_bit_store
from tests.support.recordings import voice, write
from tests.support.stores import make_store

READERS = {"csv": pandas.read_csv, "parquet": pandas.read_parquet}
NAN = np.nan


@pytest.fixture
def root(tmp_path):
    clips = [Clip("=a", "/media/a.mp4", start=10, end=12, label="sad"), Clip("b", "/media/b.mp4")]
    edges = 10 + np.arange(6) * 0.4
    pose = Rows.of(np.float32([[1], [3], [9], [9], [5]]), edges[:-1], edges[1:], [1, 1, 0, 0, 1])
    features = {
        "pose": {"=a": pose, "b": Rows.empty("no face")},
        "words": {"=a": Rows.of(["=so"], 10.6, 11.2), "b": Rows.of(["no"], 0, 0.5)},
        "wide": {"=a": Rows.of(np.ones((1, 200), "f2"), 10, 12)},
    }
    return make_store(tmp_path / "store", clips, features, columns={"pose": ("yaw",)}).store.root


@pytest.mark.parametrize("suffix", READERS)
def test_a_row_for_each_clip(suffix, root, tmp_path):
    report = care.export(root, tmp_path / f"t.{suffix}", flat=True)
    table = READERS[suffix](report.path)
    expected = [[3, np.std([1, 3, 5])], [NAN, NAN]]
    np.testing.assert_allclose(table[["pose_yaw_mean", "pose_yaw_std"]], expected, rtol=1e-6)
    assert table["words"][0] == {"csv": "'=so", "parquet": "=so"}[suffix]
    assert report.left_out == ["wide"]
    care.export(root, report.path, flat=True, features=["wide"], overwrite=True)
    assert READERS[suffix](report.path)["wide_199_mean"][0] == 1


@pytest.mark.parametrize("suffix", READERS)
def test_a_row_for_each_step(suffix, root, tmp_path):
    table = READERS[suffix](care.export(root, tmp_path / f"t.{suffix}", every=0.5).path)
    assert table["time"].tolist() == [10, 10.5, 11, 11.5, 0]
    np.testing.assert_allclose(table["pose_yaw"], [1.4, 3, NAN, 5, NAN], rtol=1e-6)
    assert table["words"].notna().tolist() == [False, True, True, False, True]


def test_pitch_is_of_voiced_frames_alone(tmp_path):
    sound = np.concatenate([voice(1, 200), 0 * voice(1)])
    run([write(tmp_path / "a.wav", sound=sound)], tmp_path / "store", ["prosody"])
    table = pandas.read_csv(care.export(tmp_path / "store", tmp_path / "t.csv").path)
    assert table["prosody_pitch_mean"][0] == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize("suffix", READERS)
def test_predictions(suffix, tmp_path):
    store = two_bit_store(tmp_path / "store").store.root
    said = predict(train(store, tmp_path / "run", model="linear", split="official"), store=store)
    write_table(said, path := tmp_path / f"said.{suffix}")
    table = READERS[suffix](write_table(said, path, overwrite=True))
    assert table["predicted"].tolist() == [clip.label for clip in said.clips]
    assert table["p_sad"].tolist() == pytest.approx([clip.scores["sad"] for clip in said.clips])
