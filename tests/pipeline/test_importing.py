import numpy as np
import pytest

from emofeat.data_manifests import Clip, InputError, read_corpus
from emofeat.pipeline import Rows, open_store
from emofeat.pipeline.importing import import_features, storing
from tests.support.layouts import lay_out
from tests.support.stores import make_store

CLIPS = [
    Clip("007", "/m/007.mp4"),
    Clip("sad/b", "/m/sad/b.mp4"),
    Clip("turn1", "/m/talk.mp4", start=10.0, end=12.0),
    Clip("turn2", "/m/talk.mp4", start=12.0, end=13.0),
]
OPENFACE = "frame, face_id, timestamp, confidence, success, pose_Tx, AU01_r\n"


@pytest.fixture
def store(tmp_path):
    mfcc = {"007": Rows.of(np.ones((2, 3), np.float32), [0, 2], [2, 4])}
    return make_store(tmp_path / "store", CLIPS, {"mfcc": mfcc}).store.root


def imported(store, source, **options):
    """Import a path or a table's text. Gives the report, and rows by id."""
    if isinstance(source, str):
        source = lay_out(store.parent, texts={"t.csv": source}) / "t.csv"
    report = import_features(source, "x", store, **options)
    return report, {id: clip["x"] for id, clip in open_store(store).items()}


def times(rows):
    return list(zip(rows.start.tolist(), rows.end.tolist(), strict=True))


def files(store):
    return {path: path.stat().st_mtime_ns for path in store.rglob("*") if path.is_file()}


def test_a_row_for_each_clip(store):
    text = "ID;AU1;label;Note;AU2\n007;0,5;1;ok;-2\nturn1;1;0;ok;2\nSad\\B.mp4;3;1;;4\n7;0;0;;0\n"
    report, rows = imported(store, text, modality="video")
    assert (rows["007"].values.tolist(), rows["007"].values.dtype) == ([[0.5, -2]], np.float32)
    assert rows["sad/b"].values.tolist() == [[3, 4]]
    assert (rows["007"].columns, report.skipped_columns) == (("AU1", "AU2"), ("label", "Note"))
    assert [times(rows[id]) for id in ("007", "turn1", "sad/b")] == [[(0, 4)], [(10, 12)], [(0, 1)]]
    assert (len(rows["turn2"]), rows["turn2"].reason) == (0, "not in the imported source")
    assert (report.imported, report.unmatched, report.missing) == (3, ["7"], ["turn2"])
    feature = open_store(store).features["x"]
    assert (feature.kind, feature.modality) == ("imported", "video")


def test_timed_rows_are_put_on_the_recordings_clock(store):
    text = "id,time,a\n007,0.5,2\nturn1,0,3\n007,0,1\nturn1,1,4\nturn2,11.9,5\nturn2,12.5,6\n"
    _, rows = imported(store, text)
    assert (rows["007"].values.tolist(), times(rows["007"])) == ([[1], [2]], [(0, 0.5), (0.5, 1)])
    assert times(rows["turn1"]) == [(10, 11), (11, 12)]
    assert rows["turn2"].start.tolist() == [11.9, 12.5]


def test_missing_values_are_masked(store):
    report, rows = imported(store, "id,frame,a,b\n007,1,1,\n007,2,2,3\n007,3,inf,3\nturn1,1,NA,1\n")
    assert rows["007"].valid.tolist() == [False, True, False]
    assert np.isfinite(rows["007"].values).all()
    assert (len(rows["turn1"]), report.invalid_rows) == (0, 2)
    assert report.empty == [{"id": "turn1", "reason": rows["turn1"].reason}]
    assert "missing value" in rows["turn1"].reason


def test_never_twice_and_never_stale(store):
    first, _ = imported(store, "id,a\n007,1\nturn1,2\n")
    before = files(store)
    again, _ = imported(store, "id;a\nturn1;2,0\n007;1\n")
    assert (first.written, again.written, again.key) == (True, False, first.key)
    assert files(store) == before
    changed, rows = imported(store, "id,a\n007,2\nturn1,1\n")
    assert changed.key != first.key
    assert rows["007"].values.tolist() == [[2]]


def test_an_extracted_features_name_is_refused(store, tmp_path):
    lay_out(tmp_path, texts={"t.csv": "id,a\n007,1\n"})
    with pytest.raises(InputError, match="extracted feature named 'mfcc'"):
        import_features(tmp_path / "t.csv", "mfcc", store)
    assert open_store(store)["007"]["mfcc"].values.shape == (2, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a\nnobody,1\n", "It has nobody; the dataset has 007"),
        ("id,a\n007,1\n007,2\n", "row 3 has the same id as row 2"),
        ("id,start,a\n007,0,1\n007,0,2\n", "row 3 has the same time as row 2"),
        ("id,start,a\n007,,1\n", "row 2: start is missing"),
        ("id,start,end,a\n007,2,1,1\n", "row 2: end is before start"),
        ("id,a\n007,1\nturn1,one\n", "row 3: a 'one' is not a number"),
        ("id,a\n007,1e39\n", "too large for float32"),
        ("id,label\n007,1\n", "no column of numbers"),
        ("id,a\n007.mp4,1\n007.wav,2\n", "Both '007.mp4' and '007.wav' match"),
    ],
)
def test_a_refused_table_changes_nothing(store, text, message):
    before = files(store)
    with pytest.raises(InputError, match=message):
        imported(store, text)
    assert files(store) == before


@pytest.mark.parametrize("held", [storing.HELD_BYTES, 0])
def test_a_folder_of_arrays(store, tmp_path, monkeypatch, held):
    monkeypatch.setattr(storing, "HELD_BYTES", held)
    folder = lay_out(tmp_path / "npy", "sad/notes.txt")
    np.save(folder / "007.npy", np.asfortranarray(np.arange(4.0).reshape(2, 2)))
    np.save(folder / "sad/b.npy", np.array([5, 6], ">i2"))
    np.save(folder / "turn1.npy", np.array([{}], object), allow_pickle=True)
    np.save(folder / "talk.npy", np.ones((9, 2)))
    report, rows = imported(store, folder)
    assert (rows["007"].values.tolist(), times(rows["007"])) == ([[0, 1], [2, 3]], [(0, 2), (2, 4)])
    assert rows["sad/b"].values.tolist() == [[5, 6]]
    assert [clip["id"] for clip in report.failed] == ["turn1"]
    assert "Pickles are never loaded" in report.failed[0]["reason"]
    assert "whole recording" in rows["turn2"].reason
    np.save(folder / "sad/b.npy", np.ones(3))
    with pytest.raises(InputError, match=r"'sad/b' have shape \(3,\), and those of '007' \(2,\)"):
        imported(store, folder)


def test_a_folder_of_openface_files(store, tmp_path):
    texts = {
        "007.csv": OPENFACE
        + "1, 0, 0.000, 0.98, 1, 9, 1.5\n2, 0, 0.500, 0.98, 0, 0, 0\n3, 0, 1.000, 0.3, 1, 9, 2\n",
        "talk.csv": OPENFACE + "".join(f"{n + 1}, 0, {n}, 0.98, 1, 9, {n}\n" for n in range(20)),
        "b.csv": OPENFACE + "1, 0, 0, 0.98, 1, 9, 1\n1, 1, 0, 0.98, 1, 9, 2\n",
    }
    folder = lay_out(tmp_path / "processed", "007_of_details.txt", texts=texts)
    assert imported(store, folder)[0].columns == ("pose_Tx", "AU01_r")
    report, rows = imported(store, folder, columns=["au*"])
    assert (rows["007"].values[0].tolist(), rows["007"].columns) == ([1.5], ("AU01_r",))
    assert rows["007"].valid.tolist() == [True, False, False]
    assert times(rows["007"]) == [(0, 0.5), (0.5, 1), (1, 1.5)]
    assert (rows["turn1"].values.tolist(), rows["turn2"].values.tolist()) == ([[10], [11]], [[12]])
    assert "a second face" in report.failed[0]["reason"]


def test_real_action_units(data, tmp_path):
    store = make_store(
        tmp_path, read_corpus("ravdess", data / "ravdess/audio").clips, {}
    ).store.root
    report, rows = imported(store, data / "ravdess" / "action_units.csv")
    assert (report.imported, report.shape, report.unmatched) == (1440, (35,), [])
    assert rows["03-01-01-01-01-01-01"].values[0, 0] == np.float32(0.071939)
