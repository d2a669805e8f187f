"""The speaker's face."""

import csv

import numpy as np
import pytest
import python_speech_features

from emofeat.data_manifests import Clip
from emofeat.features.faces.people import People
from emofeat.features.media.sound import Sound
from emofeat.features.speaker.choice import best_path
from emofeat.features.speaker.speaking import SpeakerNetwork, coefficients
from emofeat.pipeline import Runtime, open_store
from tests.support.extraction import compute, feature_key, run
from tests.support.interviews import beside_a_silent_face
from tests.support.recordings import picture, voice, write


def test_the_network_is_its_authors(published, data):
    expected, network = np.load(data / "faces/speaker_expected.npz"), SpeakerNetwork(Runtime())
    t, y, x = np.mgrid[:25, :112, :112]
    pixels = ((7 * t + 3 * y + 5 * x + y * x // 64) % 256).astype(np.uint8)
    heard = network.voice(10 * np.sin(0.3 * np.arange(100)[:, None] + np.arange(13), dtype="f4"))[0]
    found = {
        "video": network.lips(pixels)[0],
        "audio": heard,
        "score": network.scores(pixels, heard),
    }
    for part, values in found.items():
        np.testing.assert_allclose(values, expected[f"lr_asd_ava_{part}"], atol=1e-3)


def test_its_coefficients_are_those_that_it_was_trained_on():
    samples = np.float32(voice(1, rate=16000) + np.random.default_rng(0).normal(0, 0.01, 16000))
    expected = python_speech_features.mfcc(32768 * samples, 16000)
    found = coefficients(Sound([samples], 16000, 2.0), 2.2, 60)
    np.testing.assert_allclose(found, expected[20:80], atol=1e-3)


def test_a_turn_outlasts_a_moment_of_doubt():
    first = [1, 1, 1, -0.4, 1, -1, -1, -1, -1, -1, -1]
    second = [-1, -1, -1, 0.4, -1, 1, 1, 1, -1, -1, -1]
    assert best_path(np.transpose([first, second]), 1).tolist() == [0] * 5 + [1] * 3 + [-1] * 3


def test_meld_keeps_speakers_and_drops_listeners(published, data, tmp_path):
    paths = sorted((data / "meld").rglob("*.mp4"))
    run([Clip(path.stem, str(path), face="speaker") for path in paths], tmp_path, ["faces"])
    stored, kept, total = open_store(tmp_path), np.zeros(2), np.zeros(2)
    with (data / "faces/meld_speakers.csv").open() as file:
        for stretch in csv.DictReader(file):
            rows, role = stored[stretch["clip"]]["faces"], int(stretch["is_speaker"])
            start, end, x, y = (float(stretch[n]) for n in ("start", "end", "centre_x", "centre_y"))
            total[role] += end - start
            during = rows.valid & (start <= rows.start + 0.02) & (rows.start + 0.02 < end)
            if during.any():
                left, top, right, bottom = np.median(rows.values[during, :4], 0)
                is_there = np.hypot((left + right) / 2 - x, (top + bottom) / 2 - y) < right - left
                kept[role] += is_there * (rows.end - rows.start)[during].sum()
    print(f"seconds of listeners and speakers: {kept} of {total}")
    # Of the listeners' time 2% is kept, or 17% with an OpenCV that lacks Intel's IPP library.
    assert kept[1] >= 0.9 * total[1] and kept[0] <= 0.25 * total[0]


def test_the_talking_face_is_chosen_beside_a_silent_one(published, data, tmp_path):
    takes = sorted((data / "ravdess/video").rglob("*.mp4"))[:3]
    cases = [(take, side, size) for take in takes for side in (0, 1) for size in (0.6, 1)]
    clips = [
        Clip(str(n), str(beside_a_silent_face(tmp_path / f"{n}.mp4", *case)), face="speaker")
        for n, case in enumerate(cases)
    ]
    run(clips, tmp_path / "store", ["faces"])
    right = 0
    for n, (_, side, _) in enumerate(cases):
        rows = open_store(tmp_path / "store")[str(n)]["faces"]
        right += len(rows) and (rows.valid & ((rows.values[:, 0] > 320) == side)).mean() > 0.9
    print(f"right in {right} of {len(cases)}")
    assert right >= 0.9 * len(cases)


def test_a_voice_over_a_silent_face_is_nobodys(published, data, tmp_path):
    take = sorted((data / "ravdess/video").rglob("*.mp4"))[0]
    path = beside_a_silent_face(tmp_path / "a.mp4", take, None, 1)
    assert compute(Clip("a", str(path), face="speaker"), ["faces"])["faces"].reason == "no face"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    frames = [picture((90 + n, 120, 0.45), (240 - n, 120, 0.4)) for n in range(10)]
    return str(write(tmp_path_factory.mktemp("pair") / "pair.mp4", frames))


def test_left_and_right_share_one_detection(pair, tmp_path, monkeypatch):
    from emofeat.features.faces.trackers import EveryoneTracker

    calls, track = [], EveryoneTracker.track
    monkeypatch.setattr(EveryoneTracker, "track", lambda *given: calls.append(1) or track(*given))
    both = [Clip(side, pair, face=side) for side in ("left", "right")]
    run(both, tmp_path / "at once", ["faces"])
    assert len(calls) == 1
    for clip in both:
        run([clip], tmp_path / "in turn", ["faces"])
    assert len(calls) == 2
    stored = open_store(tmp_path / "in turn")
    assert stored["left"]["faces"].values[:, 2].max() < stored["right"]["faces"].values[:, 0].min()
    assert feature_key(People()) in stored.features["faces"].kept


def test_the_summary_counts_clips_with_several_people(pair, clip, tmp_path):
    (note,) = run([pair, clip], tmp_path, ["faces"]).notes
    assert note.startswith("In 1 clip of those computed, several people")
