import numpy as np
import pytest

from emofeat.pipeline import Rows, open_store


def test_named_columns_convert_to_pandas(filmed):
    rows = open_store(filmed)["gap"]["prosody"]
    table = rows.to_pandas()
    assert list(table) == ["start", "end", "valid", *rows.columns]
    np.testing.assert_array_equal(table["rms"], rows.values[:, 2])
    np.testing.assert_array_equal(table["start"], rows.start)
    empty = open_store(filmed)["mute"]["prosody"].to_pandas()
    assert (len(empty), list(empty), empty.attrs["reason"]) == (0, list(table), "no audio")


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (np.arange(8, dtype=np.float16).reshape(2, 2, 2), ["0_0", "0_1", "1_0", "1_1"]),
        (np.array([3, 4], np.uint8), ["value"]),
        (np.array(["yes", "no"]), ["value"]),
    ],
)
def test_rows_that_are_not_valid_are_missing_in_pandas(values, names):
    table = Rows.of(values, [0, 1], [1, 2], [True, False]).to_pandas()
    assert list(table)[3:] == names
    assert table.loc[0, names].tolist() == values[0].ravel().tolist()
    assert table.loc[1, names].isna().all()


def test_a_column_named_like_a_time_keeps_both():
    rows = Rows(np.array([[7.0]]), np.zeros(1), np.ones(1), np.ones(1, bool), columns=("end",))
    assert rows.to_pandas().loc[0, ["end", "value_end"]].tolist() == [1, 7]


def test_a_store_and_a_clip_print_what_they_hold(hostile, filmed):
    lines = [line.strip() for line in repr(hostile).splitlines()]
    assert lines[0].endswith("48 clips (<b>s0_000, <b>s0_001 and 46 more)")
    assert lines[1].startswith("labels: =1+1 (13), ")
    assert lines[-2:] == ["<s>voice: 8 float32, from audio", "face: 12 float16, from video"]
    assert "failed: broken" in repr(open_store(filmed))
    assert repr(hostile["<b>s0_001"]).startswith("Clip <b>s0_001, label =1+1, valence -0.5")
    assert repr(open_store(filmed)["mute"]).splitlines()[2:4] == [
        "  crops: Rows(6 x 64 x 64 x 3 uint8, 0.00 to 0.24 s, 6 valid)",
        "  logmel: Rows(empty: no audio)",
    ]
