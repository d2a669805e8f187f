"""Decoded sound, and its signal features against torchaudio, librosa and openSMILE."""

import librosa
import numpy as np
import opensmile
import pytest
import soundfile
import torch
import torchaudio

from emofeat.data_manifests import Clip
from emofeat.features.audio import spectra
from emofeat.features.media import audio
from tests.support.extraction import assert_same, compute, failure
from tests.support.recordings import RATE, talking, voice, write


def decoded(path, **segment):
    return next(audio.Audio().scan(Clip("a", str(path), **segment))).value


def rms(path):
    return np.median(compute(path, ["prosody"])["prosody"].values[:, 2])


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """Two pitches, a silence and a hiss."""
    hiss = np.random.default_rng(0).normal(0, 0.05, 4003)
    samples = np.concatenate([voice(0.5, 120), np.zeros(4000), hiss, voice(0.5, 310)])
    path = write(tmp_path_factory.mktemp("audio") / "a.wav", sound=samples)
    return path, soundfile.read(path, dtype="float32")[0]


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le", "pcm_f64le"])
def test_sample_formats(tmp_path, codec):
    path = write(tmp_path / "a.wav", sound=voice(), audio_codec=codec)
    np.testing.assert_allclose(decoded(path).read(), voice(), atol=1 / 127)


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100, 96_000])
def test_sample_rates(tmp_path, rate):
    rows = compute(write(tmp_path / "a.wav", sound=voice(rate=rate), rate=rate), ["prosody"])
    assert len(rows["prosody"]) == 101
    np.testing.assert_allclose(rows["prosody"].values[5:-5, 0], 140, rtol=0.01)


@pytest.mark.parametrize(
    ("layout", "gains"),
    [("stereo", [1, 1]), ("stereo", [0, 2]), ("5.1", [0, 0, 1, 3, 0, 0]), ("quad", [1] * 4)],
)
def test_downmix_keeps_the_level_of_speech(tmp_path, layout, gains):
    mixed = write(tmp_path / "a.wav", sound=np.outer(gains, voice()), layout=layout)
    assert rms(mixed) == pytest.approx(rms(write(tmp_path / "b.wav", sound=voice())), rel=0.01)


@pytest.mark.parametrize("suffix", [".flac", ".wav"])
@pytest.mark.parametrize("gains", [[1] * 6, [0, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0], [1, 0.5, 0.2]])
def test_a_voice_keeps_its_level_whichever_microphones_hear_it(tmp_path, suffix, gains):
    soundfile.write(path := tmp_path / f"a{suffix}", np.outer(voice(), gains), RATE)
    np.testing.assert_allclose(decoded(path).read(), voice(), atol=1e-3)


def test_six_people_at_six_microphones_are_all_heard(tmp_path):
    turns = np.kron(np.eye(6), voice(0.512)[:, None])
    soundfile.write(path := tmp_path / "a.flac", turns, RATE)
    np.testing.assert_allclose(decoded(path).read(), turns.sum(axis=1), atol=1e-3)


def test_a_gap_keeps_the_clock_and_is_not_valid(tmp_path):
    pieces = [(0, voice(0.512)), (1.5, voice(0.512, 250))]
    path = write(tmp_path / "a.mkv", sound=pieces, audio_codec="pcm_s16le")
    rows = compute(path, ["prosody"])["prosody"]
    assert not rows.valid[(rows.start > 0.52) & (rows.end < 1.49)].any()
    assert rows.valid[(rows.end < 0.5) | (rows.start > 1.51)].all()
    assert rows.start[(np.abs(rows.values[:, 0] - 250) < 5).argmax()] == pytest.approx(
        1.5, abs=0.03
    )


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".mp4", ".mkv", ".ts", ".flv"])
def test_a_segment_holds_the_samples_of_the_whole(tmp_path, suffix):
    sweep = 0.3 * np.sin(np.linspace(0, 1, 6 * RATE) ** 2 * 20_000)
    path = write(tmp_path / f"a{suffix}", sound=sweep)
    whole, part = decoded(path), decoded(path, start=3.25, end=4.0)
    assert (part.start, len(part)) == (pytest.approx(3.25, abs=1e-4), 12_000)
    np.testing.assert_allclose(part.read(), whole.read(52_000, 64_000), atol=0.02)


def test_a_separate_audio_file(tmp_path, speech):
    video = write(tmp_path / "a.mp4", talking(3), voice())
    found = compute(Clip("a", str(video), audio_path=str(speech[0])), ["mfcc"])
    assert_same(found["mfcc"], compute(speech[0], ["mfcc"])["mfcc"])


@pytest.mark.filterwarnings("ignore:At least one mel")
def test_spectra_equal_torchaudio(speech):
    path, samples = speech
    short = {"kind": "logmel", "n_fft": 1024, "window": 882, "hop": 441, "floor": 80}
    found = compute(path, {"mfcc": None, "logmel": None, "spectrogram": None, "short": short})
    made, wave = torchaudio.transforms, torch.from_numpy(samples)
    mel = {"n_fft": 400, "hop_length": 160, "n_mels": 64}
    expected = {
        "mfcc": made.MFCC(RATE, 25, melkwargs=mel)(wave),
        "logmel": made.AmplitudeToDB()(made.MelSpectrogram(RATE, **mel)(wave)),
        "spectrogram": made.AmplitudeToDB()(made.Spectrogram(400, hop_length=160)(wave)),
        "short": made.AmplitudeToDB(top_db=80)(
            made.MelSpectrogram(RATE, 1024, 882, 441, n_mels=64)(wave)
        ),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].values, values.T, atol=0.05, err_msg=name)


def test_prosody_equals_librosa(speech):
    path, samples = speech
    found = compute(path, ["prosody", "audio_stats"])
    columns = dict(zip(found["prosody"].columns, found["prosody"].values.T, strict=True))
    frames, spectral = {"frame_length": 1024}, {"sr": RATE, "n_fft": 1024}
    expected = {
        "rms": librosa.feature.rms(y=samples, hop_length=160, **frames)[0],
        "zero_crossing_rate": librosa.feature.zero_crossing_rate(samples, hop_length=160, **frames)[
            0
        ],
        "spectral_centroid": librosa.feature.spectral_centroid(
            y=samples, hop_length=160, **spectral
        )[0],
        "onset_strength": librosa.onset.onset_strength(y=samples, hop_length=160, **spectral),
    }
    stats = dict(zip(found["audio_stats"].columns, found["audio_stats"].values[0], strict=True))
    for name, values in expected.items():
        np.testing.assert_allclose(columns[name], values, rtol=1e-3, atol=1e-4, err_msg=name)
        assert stats[f"{name}_mean"] == pytest.approx(values.mean(), rel=1e-3)
    np.testing.assert_allclose(columns["pitch"][4:46], 120, rtol=0.01)
    np.testing.assert_allclose(columns["pitch"][105:145], 310, rtol=0.01)
    assert not columns["pitch"][55:97].any()
    assert not columns["voicing"][55:97].any()
    assert stats["pitch_min"] > 110


@pytest.mark.parametrize("frames", [1, 37, 150])
def test_block_size_changes_no_value(speech, monkeypatch, frames):
    names = ["mfcc", "logmel", "prosody", "spectrogram_image"]
    whole = compute(speech[0], names)
    monkeypatch.setattr(spectra, "BLOCK_FRAMES", frames)
    for name, rows in compute(speech[0], names).items():
        assert_same(rows, whole[name])


def test_patches_cut_a_spectrogram_by_time_and_keep_its_loudness(tmp_path):
    tone = np.sin(2 * np.pi * 300 * np.arange(RATE) / RATE)
    sound = write(tmp_path / "a.wav", sound=np.concatenate([tone / 2, tone / 200, tone[:8000] / 2]))
    rows = compute(sound, {"spectrogram_patches": {"rows": 100}})["spectrogram_patches"]
    assert rows.start == pytest.approx([0, 1, 2], abs=0.02)
    loud, quiet, last = rows.values[..., 0].astype(float)
    assert loud[:, 112].argmax() > 180  # low pitch is at the bottom
    assert loud[:, 112].max() - quiet[:, 112].max() == pytest.approx(255 * 40 / 110, abs=2)
    assert last[:, :100].any() and not last[:, 120:].any()


def test_the_spectrogram_image_has_low_pitch_at_the_bottom_and_time_across(tmp_path):
    time = np.arange(8000) / RATE
    tones = np.concatenate([np.sin(2 * np.pi * hertz * time) / 2 for hertz in (300, 5000)])
    rows = compute(write(tmp_path / "a.wav", sound=tones), ["spectrogram_image"])
    (image,) = rows["spectrogram_image"].values
    assert (image[:, 50].argmax(axis=0) > 180).all()
    assert (image[:, 170].argmax(axis=0) < 50).all()
    bright = (image[:, 50] > 160).sum(axis=0)
    assert bright[0] > bright[1] > bright[2]  # a longer window resolves the tone more finely


@pytest.mark.parametrize(
    ("options", "chosen", "level"),
    [
        ({}, "eGeMAPSv02", "Functionals"),
        ({"level": "frames"}, "eGeMAPSv02", "LowLevelDescriptors"),
        ({"set": "ComParE_2016"}, "ComParE_2016", "Functionals"),
    ],
)
def test_opensmile_equals_the_tool(speech, options, chosen, level):
    rows = compute(speech[0], {"egemaps": options})["egemaps"]
    tool = opensmile.Smile(opensmile.FeatureSet[chosen], opensmile.FeatureLevel[level])
    expected = tool.process_signal(speech[1], RATE)
    assert rows.columns == tuple(expected.columns)
    np.testing.assert_array_equal(rows.values, expected.to_numpy())


def test_full_scale_does_not_wrap_in_opensmile(tmp_path):
    square = np.sign(voice())
    found = [
        compute(
            write(tmp_path / "a.wav", sound=square * peak, audio_codec="pcm_f32le"), ["egemaps"]
        )
        for peak in (1.0, 32767 / 32768)
    ]
    np.testing.assert_allclose(*(rows["egemaps"].values for rows in found), rtol=0.02, atol=0.02)


def test_segments_of_an_mp3_share_one_decoding(tmp_path, monkeypatch):
    path, passes, decode = write(tmp_path / "a.mp3", sound=voice(4)), [], audio.Mixer.decode
    monkeypatch.setattr(audio.Mixer, "decode", lambda *given: passes.append(1) or decode(*given))
    assert [len(decoded(path, start=n, end=n + 1)) for n in range(3)] == [RATE] * 3
    assert passes == [1]
    assert "starts at 9 s" in failure(Clip("a", str(path), start=9), ["mfcc"])
