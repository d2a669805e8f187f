"""From a raw recording to a table."""

import json

import numpy as np
import pandas
import pytest

from emofeat.data_manifests import read_manifest
from emofeat.features.speech.detection import at_most
from emofeat.flows import segment
from emofeat.pipeline import open_store
from tests.support.extraction import run
from tests.support.interviews import interview
from tests.support.recordings import write


def found_of(truth, clips):
    """For each true utterance, the clip whose edges are both within 0.3 s, or None."""
    return [
        next((c for c in clips if max(abs(c.start - start), abs(c.end - end)) <= 0.3), None)
        for start, end, _ in truth
    ]


@pytest.mark.parametrize(
    ("bleed", "count", "least"), [(None, 1440, 0.95), (0.0, 50, 0.8), (0.25, 50, 0.8)]
)
def test_utterances_and_their_channels(bleed, count, least, data, tmp_path):
    takes = np.random.default_rng(0).permutation(sorted((data / "ravdess/audio").rglob("*.flac")))
    truth = interview(tmp_path / "talk.wav", takes[:count], bleed)
    clips = segment([tmp_path / "talk.wav"], speakers=None if bleed is None else "channels").clips
    pairs = [(c, side) for c, (*_, side) in zip(found_of(truth, clips), truth, strict=True) if c]
    print(f"{len(pairs)} of {len(truth)} found, among {len(clips)}")
    assert len(pairs) >= least * count
    for clip, side in pairs:
        expected = (None, None) if bleed is None else (f"talk_channel{side}", side)
        assert (clip.speaker, clip.channel) == expected
    assert [int(clip.extra["turn"]) for clip in clips] == list(range(len(clips)))


def test_equal_channels_name_nobody(data, tmp_path):
    interview(tmp_path / "talk.wav", sorted((data / "ravdess/audio").rglob("*.flac"))[:3], 1.0)
    found = segment([tmp_path / "talk.wav"], speakers="channels")
    assert [clip.speaker for clip in found.clips] == [None] * 3
    assert found.notes == ["The speaker of 3 utterances could not be told."]


def test_three_commands_from_an_interview_to_a_table(published, data, command, tmp_path):
    truth = interview(tmp_path / "talk.mp4", sorted((data / "ravdess/video").rglob("*.mp4"))[:4])
    for line in (
        "segment talk.mp4 -o clips.csv --speakers faces",
        "extract clips.csv --store store --recipe behaviour",
        "store export --store store -o table.csv",
        "inspect --store store talk_0001 -o clip.html",
    ):
        code, out, err = command(*line.split())
        assert code == 0, out + err
    clips = found_of(truth, read_manifest(tmp_path / "clips.csv"))
    assert [(c.speaker, c.face) for c in clips] == [
        ("talk_left", "left"),
        ("talk_right", "right"),
    ] * 2
    table = pandas.read_csv(tmp_path / "table.csv")
    assert (table["faces_left_mean"] > 320).tolist() == [False, True] * 2
    assert (table["speech_probability_mean"] > 0.6).all()
    assert table[["expression_happy_mean", "head_pose_yaw_std"]].notna().all(axis=None)
    page = (tmp_path / "clip.html").read_text()
    assert all(title in page for title in ("Expression", "Head pose", "blendshapes that", "Speech"))


@pytest.mark.parametrize("name", ["speaker_view", "speaker_view_inset", "stacked_call"])
def test_each_person_in_a_call_has_one_name_and_their_own_face(name, published, data, tmp_path):
    path = data / f"faults/recordings/{name}.mp4"
    truth = json.loads(path.with_suffix(".truth.json").read_text())
    clips = found_of(truth, segment([path], speakers="faces", workers=1).clips)
    assert [clip.speaker for clip in clips] == [f"{name}_face1", f"{name}_face2"] * 2
    run(clips, tmp_path, ["faces"])
    for clip, (*_, person) in zip(clips, truth, strict=True):
        rows = open_store(tmp_path)[clip.id]["faces"]
        assert rows.valid.mean() > 0.9
        left, top = rows.values[rows.valid, :2].T
        assert (left < 400).all()  # never the inset
        assert ((top > 320) == (name == "stacked_call" and person == "B")).all()


def test_bad_recordings_fail_alone(command, tmp_path):
    write(tmp_path / "quiet.wav", sound=np.zeros((2, 16000)), layout="stereo")
    write(tmp_path / "mono.wav", sound=np.zeros(16000))
    (tmp_path / "broken.wav").write_text("no sound")
    code, out, _ = command("segment", ".", "--speakers", "channels", "--json")
    found = json.loads(out)
    assert (code, [failure["id"] for failure in found["failed"]]) == (1, ["broken", "mono"])
    assert "No speech was found in quiet." in found["notes"]
    assert not (tmp_path / "clips.csv").exists()


def test_a_long_utterance_is_cut_where_speech_is_least_likely():
    probability = np.ones(250)
    probability[[5, 70, 160]] = 0.6
    assert list(at_most(range(250), 100, probability)) == [
        range(70),
        range(70, 160),
        range(160, 250),
    ]
