import pytest

from emofeat.data_manifests import InputError
from emofeat.data_manifests.feature_files import read_feature_files


def read(tmp_path, *rows, id="file"):
    (tmp_path / "t.csv").write_text("\n".join([f"{id},start,end,F0", *rows]))
    return read_feature_files(tmp_path / "t.csv")["a.wav"]()


def test_opensmiles_functionals_start_at_0_days(tmp_path):
    rows = read(tmp_path, row := "a.wav,0 days,0 days 00:00:03.536875000,0.25")
    assert (rows.start[0], rows.end[0], rows.values.tolist()) == (0, 3.536875, [[0.25]])
    with pytest.raises(InputError, match="the same time"):
        read(tmp_path, row, row)


def test_only_opensmiles_last_times_may_repeat(tmp_path):
    def frames(*starts):
        return [f"a.wav,0 days 00:00:0{s},0 days 00:00:09,{n}" for n, s in enumerate(starts)]

    assert read(tmp_path, *frames(0, 1, 1, 1, 2, 2)).values.tolist() == [[0], [1], [4]]
    for starts, id in (((0, 1, 1, 2, 3), "file"), ((0, 1, 1), "id")):
        with pytest.raises(InputError, match="the same time"):
            read(tmp_path, *frames(*starts), id=id)
