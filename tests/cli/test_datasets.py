import json
from pathlib import Path

import cv2
import numpy as np
import pandas
import pytest

from emofeat.data_manifests import Clip, read_manifest
from emofeat.pipeline import open_store
from tests.support.layouts import lay_out
from tests.support.processes import sounds
from tests.support.recordings import picture, voice, write
from tests.support.stores import make_store


@pytest.fixture
def emofeat(command):
    return lambda line: command(*line.split())


def test_manifest_then_check(emofeat, tmp_path):
    lay_out(tmp_path / "media", "sad/ann_1.wav", "[red]/bob_1.wav")
    code, out, err = emofeat("manifest folder media -o m.csv --speaker-pattern ^[a-z]+ --json")
    assert (code, json.loads(out)["speakers"]) == (0, {"ann": 1, "bob": 1})
    assert "2 labels: [red] (1), sad (1)" in err
    assert [clip.id for clip in read_manifest("m.csv")] == ["bob_1", "ann_1"]
    code, out, _ = emofeat("check m.csv --json")
    assert (code, [fault["clips"] for fault in json.loads(out)["faults"]]) == (
        1,
        [["bob_1"], ["ann_1"]],
    )
    assert "2 faults found" in emofeat("check m.csv")[1]


def test_import(emofeat, tmp_path):
    make_store(tmp_path / "store", [Clip("a", "/a.wav"), Clip("b", "/b.wav")], {})
    lay_out(tmp_path, texts={"t.csv": "id,AU1,other\na,1,2\nz,3,4\n"})
    code, out, err = emofeat("import t.csv --name aus --store store --columns AU* --json")
    assert (code, json.loads(out)["unmatched"]) == (0, ["z"])
    assert "Ids that match no clip (1): z." in err
    assert open_store("store")["a"]["aus"].values.tolist() == [[1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("manifest ravdes .", "Did you mean 'ravdess'?"),
        ("manifest meld . --classes 6", "no option 'classes'"),
        ("check gone.csv", "no file or folder"),
        ("import t.csv --name x --store nowhere", "no store at"),
    ],
)
def test_nothing_could_be_done(emofeat, line, message):
    code, out, _ = emofeat(f"{line} --json")
    assert code == 2
    assert message in json.loads(out)["error"]


def test_a_manifest_with_edits_is_replaced_only_on_request(command, tmp_path):
    line = ("manifest", "folder", sounds(tmp_path / "corpus", 2), "-o", "clips.csv")
    assert command(*line)[0] == command(*line)[0] == 0
    edited = (tmp_path / "clips.csv").read_text().replace("folder", "typed by hand")
    (tmp_path / "clips.csv").write_text(edited)
    assert "--overwrite" in command(*line)[2] and (tmp_path / "clips.csv").read_text() == edited
    assert command(*line, "--overwrite")[0] == 0 and "typed" not in Path("clips.csv").read_text()


def test_a_parquet_table_with_other_names(emofeat, tmp_path):
    rows = {"File": ["a.wav"], "Emo": ["sad"], "label": [7], "start": [pandas.Timedelta("1.5s")]}
    pandas.DataFrame(rows, index=[9]).to_parquet(tmp_path / "t.parquet")
    line = "manifest table t.parquet --column label=emo --media wav --column path="
    assert "Did you mean 'file'" in emofeat(line + "fiel")[2]
    assert emofeat(line + "File")[0] == 0
    (clip,) = read_manifest("clips.csv")
    assert (clip.path, clip.label, clip.start) == (str(tmp_path / "wav/a.wav"), "sad", 1.5)
    assert clip.extra == {"corpus": "t", "original_label": "7"}


def test_check_listens_and_counts_frames(emofeat, tmp_path):
    write(tmp_path / "silent.wav", sound=0 * voice())
    write(tmp_path / "inverted.wav", sound=np.stack([voice(2), -voice(2)]), layout="stereo")
    for name in ("a.wav", "a.flac"):
        write(tmp_path / name, sound=np.round(voice(pitch=200) * 2**10) / 2**10)
    (tmp_path / "frames").mkdir()
    for number in (1, 2, 3, 6, 7):
        cv2.imwrite(f"frames/{number}.png", picture())
    write(tmp_path / "day.mkv", [picture()] * 2, times=[0, 25 * 3600])
    names = ["silent.wav", "inverted.wav", "a.wav", "a.flac", "day.mkv"]
    rows = [f"{name},{name},{name}," for name in names]
    Path("m.csv").write_text("\n".join(["id,path,speaker,fps", *rows, "frames,frames,x,25"]))
    report = json.loads(emofeat("check m.csv --json")[1])
    found = {f["kind"]: f["clips"] for f in report["faults"] + report["observations"]}
    assert found["silent"] == ["silent.wav"]
    assert found["cancelling"] == ["inverted.wav"]
    assert found["same_samples"] == ["a.wav", "a.flac"]
    assert found["frame_gaps"] == ["frames"]
    assert found["unreadable"] == ["day.mkv"]


def test_a_url_is_no_store(emofeat, tmp_path):
    sounds(tmp_path / "media", 1)
    code, _, err = emofeat("extract media --store s3://bucket/store --features mfcc")
    assert (code, "URL" in err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["media"]


@pytest.mark.parametrize("written", ["1,850.25", "1 850,25", "1\u202f850,25", "1\u2019850.25"])
def test_a_column_of_thousands_is_imported(emofeat, tmp_path, written):
    make_store(tmp_path / "store", [Clip("a", "/a.wav")], {})
    lay_out(tmp_path, texts={"t.csv": f"id;pitch;centroid\na;1;{written}\n"})
    assert emofeat("import t.csv --name t --store store")[0] == 0
    assert open_store("store")["a"]["t"].values.tolist() == [[1, 1850.25]]
