import subprocess
import sys
from pathlib import Path

import pytest

from emofeat.data_manifests import InputError, read_corpus, read_sources
from emofeat.pipeline.store.datasets import check_name
from tests.support.layouts import lay_out


def test_a_folder(tmp_path):
    junk = ["._a.mp4", "__MACOSX/b.mp4", ".git/c.mp4", "notes.txt", "Sad/cover.jpg"]
    root = lay_out(tmp_path / "study", "Val/Happy/1.MP4", "Sad/1.wav", "top.flac", *junk)
    (root / "Sad" / "loop").symlink_to(root)
    source = read_sources([root])
    assert [(clip.id, clip.label, clip.split) for clip in source.clips] == [
        ("Sad/1", "sad", None),
        ("Happy/1", "happy", "dev"),
        ("top", None, None),
    ]
    assert (source.name, source.location) == ("study", str(root))
    assert source.notes == ["Images beside the recordings were left out: 1."]
    assert source.clips == read_corpus("folder", root).clips


def test_a_manifest_keeps_rows_whose_file_is_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, texts={"lists/dev.v2.CSV": "path\n../gone.mp4\n"}))
    source = read_sources(["lists/../lists/dev.v2.CSV"])
    assert [clip.path for clip in source.clips] == [str(tmp_path / "gone.mp4")]
    assert source.name == "dev.v2"
    assert source.location == str(tmp_path / "lists" / "dev.v2.CSV")


def test_loose_files_and_mixes(tmp_path):
    root = lay_out(tmp_path / ".a, b", "x/1.mp4", "y/1.mp4", texts={"m.csv": "path\nz/1.mp4\n"})
    loose = read_sources([root / "x/1.mp4", root / "y/1.mp4", root / "x/1.mp4"])
    assert [clip.id for clip in loose.clips] == ["x/1", "y/1"]
    assert loose.location == str(root)
    assert check_name(loose.name, "dataset") == "a_ b"
    mixed = read_sources([root / "m.csv", root / "x", root / "y"])
    assert [clip.id for clip in mixed.clips] == ["z/1", "x/1", "y/1"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone.csv", "no file or folder"),
        ("", "no file or folder"),
        ("https://example.invalid/a.mp4", "is a URL"),
        (Path("https://example.invalid/a.mp4"), "is a URL"),
        ("empty.csv", "no clips"),
        (".", "no clips"),
        ("old.xls", "Save it as .xlsx or .csv"),
    ],
)
def test_refusals(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(lay_out(tmp_path, "old.xls", texts={"empty.csv": "path\n"}))
    with pytest.raises(InputError, match=message):
        read_sources([source])


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, emofeat.data_manifests; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "openpyxl"} & set(loaded)
