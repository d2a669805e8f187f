"""Utterances and their speakers in recordings with noise, several microphones or an RTTM file."""

import json

import numpy as np
import pytest

from emofeat.data_manifests import Clip, write_manifest
from emofeat.flows import segment, segmenting
from tests.support import extraction
from tests.support.recordings import RATE, words, write

TURNS = [(1.0, 2.0), (3.2, 4.2), (5.4, 6.4), (7.6, 8.6)]


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    def extract_here(clips, store, recipe, dataset, **_):
        request = extraction.Request(clips, store, recipe=recipe, dataset=dataset, device="cpu")
        return extraction.run_extraction(request, lambda plan, _: extraction.in_this_process(plan))

    monkeypatch.setattr(segmenting, "extract_here", extract_here)


def speaking(turns, pitch=120):
    sound = np.zeros(10 * RATE)
    for start, end in turns:
        sound[round(start * RATE) : round(end * RATE)] = words(end - start, pitch)
    return sound


def hiss(level, shape=10 * RATE):
    return np.random.default_rng(1).normal(0, level, shape)


def assert_turns(clips, expected):
    """Each expected turn is a start, an end and perhaps a channel."""
    times = [(clip.start, clip.end) for clip in clips]
    np.testing.assert_allclose(times, [turn[:2] for turn in expected], atol=0.3)
    names = [f"channel{clip.channel}" for clip in clips if clip.speaker]
    assert names == [turn[2] for turn in expected if len(turn) > 2]


def test_music_in_one_part_joins_no_utterances(tmp_path):
    time = np.arange(10 * RATE) / RATE
    chord = sum(np.sin(2 * np.pi * hertz * time) for hertz in (262, 330, 392))
    music = 0.008 * chord * np.exp(-2 * (time % 0.5)) * (time < 4.6)
    path = write(tmp_path / "a.flac", sound=speaking(TURNS) + music + hiss(3e-4))
    assert_turns(segment([path]).clips, TURNS)


def test_a_muted_stretch_does_not_make_room_noise_speech(tmp_path):
    path = write(tmp_path / "a.flac", sound=np.pad(speaking(TURNS) + hiss(0.004), (0, 12 * RATE)))
    assert_turns(segment([path]).clips, TURNS)


def microphones(path, first, second, gains=(1, 1), crosstalk=0.2):
    voices = np.array([speaking(first), speaking(second, 150)])
    sound = voices + crosstalk * voices[::-1] + hiss(5e-4, voices.shape)
    return write(path, sound=sound * np.array(gains)[:, None], layout="stereo")


@pytest.mark.parametrize("gains", [(1, 0.18), (0.05, 1)])
@pytest.mark.parametrize("crosstalk", [0, 0.3])
def test_each_microphone_is_judged_against_its_own_level(gains, crosstalk, tmp_path):
    path = microphones(tmp_path / "a.flac", TURNS[::2], TURNS[1::2], gains, crosstalk)
    expected = [(*turn, f"channel{n % 2}") for n, turn in enumerate(TURNS)]
    assert_turns(segment([path], speakers="channels").clips, expected)


def test_speech_that_overlaps_gets_a_row_on_each_channel(tmp_path):
    path = microphones(tmp_path / "a.flac", [(1, 2.5), (2.7, 4.2), (4.4, 5.9)], [(3.07, 4.07)])
    expected = [(1, 5.9, "channel0"), (3, 4, "channel1")]
    assert_turns(segment([path], speakers="channels").clips, expected)


def test_a_microphone_that_only_hears_the_other_person_gets_no_rows(tmp_path):
    path = microphones(tmp_path / "a.flac", [], TURNS, gains=(1, 0.1))
    assert_turns(segment([path], speakers="channels").clips, [(*t, "channel1") for t in TURNS])


def test_one_mix_at_two_gains_names_nobody(tmp_path):
    sound = np.outer([1, 0.2], speaking(TURNS) + hiss(0.001))
    path = write(tmp_path / "a.flac", sound=sound, layout="stereo")
    assert_turns(segment([path], speakers="channels").clips, TURNS)


@pytest.mark.parametrize("name", ["noise_part", "muted", "unequal_gain", "overlap"])
def test_real_recordings_that_have_shown_faults(name, data):
    truth = json.loads((data / f"faults/recordings/{name}.truth.json").read_text())
    speakers = "channels" if len(truth[0]) > 2 else None
    assert_turns(segment([data / f"faults/recordings/{name}.flac"], speakers=speakers).clips, truth)


def rttm(*turns, recording="call"):
    return "".join(
        f"SPEAKER {recording} 1 {start} {duration} <NA> <NA> {name} <NA> <NA>\r\n"
        for start, duration, name in turns
    )


def test_turns_come_from_an_rttm_file(tmp_path):
    path = write(tmp_path / "call.wav", sound=speaking(TURNS))
    turns = rttm((3.2, 1, "B"), (1, 0.4, "A"), (1.5, 0.5, "A"), (3.9, 0.7, "A"), (5, 5.3, "B"))
    other = rttm((0, 9, "C"), recording="other")
    (tmp_path / "call.rttm").write_text(";; a comment\n" + turns + other, encoding="utf-8-sig")
    found = [(c.start, c.end, c.speaker) for c in segment([path], speakers="rttm").clips]
    first = [(1, 2, "call_A"), (3.2, 4.2, "call_B"), (3.9, 4.6, "call_A")]
    assert found == [*first, (5, 10, "call_B")]
    *_, one, other = segment([path], speakers="rttm", max_length=4).clips
    assert (one.start, one.end, other.end) == (5, other.start, 10)
    write_manifest([Clip("part", str(path), start=1.5, end=3.5)], tmp_path / "part.csv")
    part = segment([tmp_path / "part.csv"], speakers="rttm").clips
    assert [(clip.start, clip.end) for clip in part] == [(1.5, 2), (3.2, 3.5)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "call.rttm, which does not exist"),
        ("start,end,speaker\n", "has no SPEAKER lines"),
        (rttm((0, 1, "A"), ("0,5", 1, "A")), "line 2 of call.rttm must read"),
        (rttm((0, "nan", "A")), "line 1 of call.rttm must read"),
        (rttm((0, 1, "Speaker 1")), "no spaces in names"),
        (rttm((200, 500, "A")), "turns after its end at 1.0 s"),
        (rttm((0, 1, "A"), recording="x") + rttm((0, 1, "A"), recording="y"), "turns of x"),
    ],
)
def test_a_faulty_rttm_file_fails_its_recording(text, cause, tmp_path):
    if text:
        (tmp_path / "call.rttm").write_text(text)
    found = segment([write(tmp_path / "call.wav", sound=words())], speakers="rttm")
    assert not found.clips and cause in found.failed[0].reason


def test_a_damaged_rttm_file_gives_turns_or_a_cause(tmp_path):
    random, text = np.random.default_rng(0), rttm((0, 1, "A"), (1.5, 2, "B")).encode()
    for _ in range(300):
        damaged = np.frombuffer(text, np.uint8).copy()
        damaged[random.integers(len(text), size=3)] = random.choice(list(b"\0\xff \n-e.9n"), 3)
        (tmp_path / "call.rttm").write_bytes(damaged.tobytes())
        try:
            turns = segmenting.read_rttm(tmp_path / "call.wav")
        except (segmenting.ClipError, segmenting.InputError) as error:
            assert "call.rttm" in str(error)
        else:
            assert all(0 <= turn.start <= turn.end < np.inf for turn in turns)
