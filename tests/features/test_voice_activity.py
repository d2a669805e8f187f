"""Where the speech is, and what must not move it."""

import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.media.sound import Sound
from emofeat.features.speech.detection import speech_span
from emofeat.features.text import transcript
from emofeat.pipeline import Empty
from tests.support.extraction import compute
from tests.support.interviews import sound_of
from tests.support.recordings import RATE, words, write

TIME = np.arange(3 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(0, 1, len(TIME))
QUIET_SPEECH = 0.03 * np.pad(words(), RATE) + 1e-4 * NOISE


def tones(*hertz):
    return 0.1 * sum(np.sin(2 * np.pi * each * TIME) for each in hertz)


def knock(at):
    return 0.5 * NOISE * np.exp(-abs(TIME - at) / 0.015) * (at <= TIME)


def span(samples):
    return np.array(speech_span(Sound([samples], RATE, 0))) / RATE


@pytest.mark.parametrize(
    "samples",
    [
        QUIET_SPEECH,
        QUIET_SPEECH + knock(0.3),
        QUIET_SPEECH + knock(1.5),
        QUIET_SPEECH + knock(2.4) + knock(2.7),
        QUIET_SPEECH * 50,
        QUIET_SPEECH / 5,
        QUIET_SPEECH + 0.1,
        np.pad(QUIET_SPEECH + 4e-4 * NOISE, (0, 9 * RATE)),
        np.concatenate([QUIET_SPEECH, tones(262, 330, 392)]),
    ],
    ids=["plain", "knock", "knock_within", "knocks", "loud", "faint", "offset", "muted", "music"],
)
def test_only_the_speech_decides_where_it_is(samples):
    assert span(samples) == pytest.approx([1, 2], abs=0.15)


@pytest.mark.parametrize(
    "samples",
    [
        0 * TIME,
        tones(350, 440),
        tones(425),
        tones(480, 620) * (TIME % 1 < 0.5),
        tones(50, 100, 150),
        0.05 * NOISE,
        0.001 * NOISE.cumsum(),
        knock(1) + 1e-4 * NOISE,
    ],
    ids=["silence", "dial_tone", "one_tone", "busy_tone", "hum", "hiss", "rumble", "knock"],
)
def test_tones_and_noise_are_not_speech(samples):
    with pytest.raises(Empty, match="no speech"):
        span(samples)


def test_a_real_knock_leaves_the_speech(data):
    one, other = (
        sound_of(data / f"faults/recordings/{n}.flac") for n in ("knock", "knock_control")
    )
    assert span(one) == pytest.approx(span(other), abs=0.05)


@pytest.mark.parametrize("take", ["06-02-01-01-06", "06-02-02-01-06", "02-02-01-01-09"])
def test_screams_and_whispers_are_speech(take, data):
    start, end = span(sound_of(data / f"ravdess/audio/Actor_{take[-2:]}/03-01-{take}.flac"))
    assert end - start > 1


def test_a_short_clip_takes_its_language_from_its_recording(tmp_path, monkeypatch):
    class Whisper:
        is_multilingual = True

        def __init__(self, *_):
            pass

        def language_of(self, samples):
            return f"that of {round(len(samples) / RATE)} s"

        def transcribe(self, samples, language):
            return language or "its own"

    def heard(clip, **options):
        rows = compute(clip, {"transcript": options})["transcript"]
        return rows.reason or rows.values[0]

    monkeypatch.setattr(transcript, "_Whisper", Whisper)
    monkeypatch.setattr(transcript.Transcript, "prepare", lambda *_: True)
    monkeypatch.setattr("emofeat.pipeline.running.units._operators", {})
    parts = [np.pad(words(seconds), RATE // 2) for seconds in (1.3, 0.4, 1.3)]
    path = str(write(tmp_path / "a.wav", sound=np.concatenate(parts)))
    assert heard(Clip("a", path)) == "its own"
    assert heard(Clip("a", path, start=2.6, end=3.4)) == "that of 3 s"
    word = write(tmp_path / "word.wav", sound=parts[1])
    assert heard(word) == "too little speech to tell its language; set transcript.language"
    assert heard(word, language="en") == "en"


def test_a_real_short_word_is_never_given_a_guessed_language(data, tmp_path):
    word = data / "faults/recordings/short_word.flac"
    assert "set transcript.language" in compute(word, ["transcript"])["transcript"].reason
    take = sound_of(data / "ravdess/audio/Actor_01/03-01-01-01-01-01-01.flac")
    path = write(tmp_path / "a.wav", sound=np.concatenate([take, sound_of(word)]))
    found = compute(Clip("a", str(path), start=len(take) / RATE), ["transcript"])["transcript"]
    assert found.values[0].isascii()
