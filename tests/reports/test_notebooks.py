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
