import json
from pathlib import Path

import pytest

from emofeat.data_manifests import Clip, read_manifest
from emofeat.pipeline import open_store
from tests.support.layouts import lay_out
from tests.support.processes import sounds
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
