from dataclasses import replace
from pathlib import Path

from emofeat.pipeline import open_store
from emofeat.pipeline.care import log
from tests.support.cared_for import assert_whole, contents, people, run


def test_a_rerun_writes_nothing_and_a_new_label_computes_nothing(tmp_path):
    root, clips = tmp_path / "store", people(tmp_path)
    run(root, clips)
    before = {path: path.stat().st_mtime_ns for path in contents(root)}
    assert not run(root, clips)
    assert {path: path.stat().st_mtime_ns for path in contents(root)} == before
    assert not run(root, [replace(clip, label="sad") for clip in clips])
    assert open_store(root)["annabel_0"].record.label == "sad"
    assert [entry.changes for entry in log(root)] == [{"added": 6}, {"relabelled": 6}]


def test_a_file_that_is_out_of_reach_keeps_its_values(tmp_path):
    root, clips = tmp_path / "store", people(tmp_path)
    run(root, clips)
    Path(clips[0].path).unlink()
    run(root, clips)
    assert_whole(open_store(root), [clip.id for clip in clips])
    assert list(open_store(root).failed) == [clips[0].id]


def test_files_that_another_run_added_meanwhile_stay(tmp_path):
    root, clips = tmp_path / "store", people(tmp_path)
    run(root, clips[:1], whole=False)
    run(root, clips[1:2], whole=False, before_publishing=lambda: run(root, clips[2:], whole=False))
    assert set(open_store(root)) == {clip.id for clip in clips}
