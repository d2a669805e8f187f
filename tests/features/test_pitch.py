"""Pitch against Praat, and on sound that has misled it: hum, knocks, pauses and high voices."""

import numpy as np
import parselmouth
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.audio import spectra
from emofeat.features.audio.prosody import Prosody
from emofeat.features.media.audio import Audio
from emofeat.features.media.sound import Sound
from tests.support.recordings import RATE, voice


def track(samples, **options):
    blocks = Prosody(**options).measure(Sound([samples], RATE, 0))
    return np.concatenate([rows.values[:, 0] for rows in blocks])


def decoded(path):
    return next(Audio().scan(Clip("a", str(path)))).value.at(RATE).read()


def syllable(hertz, seconds=0.5):
    """A voice whose pitch wavers by 3%, with a level of -20 dB."""
    time = np.arange(round(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(hertz * (1 + 0.03 * np.sin(30 * time))) / RATE
    wave = sum(np.sin(n * phase) / n for n in range(1, min(12, 7000 // hertz)))
    return 0.1 * wave / wave.std()


def talk(pause):
    """Two syllables around a pause of this many seconds, over a faint hiss."""
    parts = [np.zeros(4000), syllable(260), np.zeros(pause * RATE), syllable(190), np.zeros(4000)]
    samples = np.concatenate(parts)
    return samples + np.random.default_rng(0).normal(0, 1e-4, len(samples))


def assert_same_pitch(found, expected):
    """Voicing may differ only by a frame at the edge of each syllable."""
    assert expected.any() and ((found > 0) != (expected > 0)).sum() <= 4
    both = (found > 0) & (expected > 0)
    np.testing.assert_allclose(found[both], expected[both], rtol=0.02)


@pytest.mark.parametrize("hertz", [70, 120, 450, 700, 1100, 1500])
def test_low_voices_children_and_screams(hertz):
    np.testing.assert_allclose(track(syllable(hertz))[3:-3], hertz, rtol=0.04)


@pytest.mark.parametrize(
    ("lowest", "highest", "hertz"), [(50, 201, 55), (200, 2000, 1900), (200, 300, 250)]
)
def test_the_limits_of_the_options(lowest, highest, hertz):
    found = track(syllable(hertz), min_pitch=lowest, max_pitch=highest)
    np.testing.assert_allclose(found[4:-4], hertz, rtol=0.04)


@pytest.mark.parametrize("harmonics", [1, 10])
@pytest.mark.parametrize("mains", [50, 59.9, 100.2, 120])
@pytest.mark.parametrize(("pause", "decibels"), [(0, 20), (6, 25), (6, 39)])
def test_hum_changes_nothing(mains, harmonics, pause, decibels):
    clean = talk(pause)
    hum = sum(
        np.sin(2 * np.pi * mains * n * np.arange(len(clean)) / RATE + n * n) / n
        for n in range(1, harmonics + 1)
    )
    hum *= 0.1 * 10 ** (-decibels / 20) / hum.std()
    assert_same_pitch(track(clean + hum), track(clean))
    assert not track(hum).any()


@pytest.mark.parametrize(("hertz", "gain"), [(120, 1), (140, 0.01)])
def test_a_steady_tone_that_is_loud_or_off_the_mains_frequencies_is_voiced(hertz, gain):
    np.testing.assert_allclose(track(gain * voice(5, hertz))[3:-3], hertz, rtol=0.01)


def test_a_rumbling_room_is_not_voiced_in_a_long_pause():
    samples = talk(8)
    spectrum = np.fft.rfft(np.random.default_rng(1).normal(size=len(samples)))
    hertz = np.fft.rfftfreq(len(samples), 1 / RATE)
    rumble = np.fft.irfft(spectrum / (1 + ((hertz - 110) / 60) ** 2))
    in_the_pause = track(samples + 0.003 * rumble / rumble.std())[250:700]
    assert (in_the_pause > 0).mean() < 0.05


def test_a_knock_beside_quiet_speech_changes_nothing():
    quiet = talk(1) / 30
    knocked = quiet.copy()
    knocked[RATE : RATE + 800] += np.random.default_rng(0).normal(0, 0.5, 800)
    assert_same_pitch(track(knocked), track(quiet))


def test_far_away_sound_and_the_edges_of_blocks_change_nothing(monkeypatch):
    quiet = talk(1) / 50
    joined = np.concatenate([5 * talk(6), np.zeros(3 * RATE), quiet])
    whole = track(joined)
    np.testing.assert_allclose(whole[-len(track(quiet)) :], track(quiet), rtol=1e-4)
    monkeypatch.setattr(spectra, "BLOCK_FRAMES", 367)
    np.testing.assert_allclose(track(joined), whole, rtol=1e-4)


@pytest.mark.parametrize(
    ("pattern", "step", "least_found", "least_precise", "most_gross"),
    [
        ("ravdess/audio/*/*.flac", 59, 0.9, 0.9, 0.03),
        ("javanese/video/**/*.mp4", 13, 0.9, 0.9, 0.03),
        ("meld/*/*.mp4", 1, 0.9, 0.9, 0.03),
        ("crema_d/*/*.flv", 1, 0.8, 0.75, 0.06),
    ],
)
def test_agreement_with_praat(data, pattern, step, least_found, least_precise, most_gross):
    pairs = []
    for path in sorted(data.glob(pattern))[::step]:
        samples = decoded(path)
        praat = parselmouth.Sound(samples, RATE).to_pitch_ac(0.01, 65, pitch_ceiling=800)
        nearest = np.round(praat.xs() * 100).astype(int)
        pairs.append([track(samples)[nearest], praat.selected_array["frequency"]])
    ours, theirs = np.concatenate(pairs, axis=1)
    both = (ours > 0) & (theirs > 0)
    found, precise = both.sum() / (theirs > 0).sum(), both.sum() / (ours > 0).sum()
    gross = (np.abs(ours[both] / theirs[both] - 1) > 0.2).mean()
    print(f"{len(pairs)} clips: found {found:.3f}, precise {precise:.3f}, gross {gross:.3f}")
    assert found >= least_found and precise >= least_precise and gross <= most_gross


def test_recordings_that_had_a_wrong_pitch_or_none(data):
    def voiced(name):
        found = track(decoded(data / name))
        return found[found > 0]

    hum, control, high = (
        voiced(f"faults/recordings/{name}.flac") for name in ("hum", "hum_control", "high_voice")
    )
    assert hum.mean() == pytest.approx(control.mean(), rel=0.05)
    assert np.median(high) == pytest.approx(667, rel=0.02)
    for emotion in ("SAD", "DIS"):
        assert len(voiced(f"crema_d/VideoFlash/1001_DFA_{emotion}_XX.flv")) >= 35
