"""Files as cameras, phones and recorders write them."""

import av
import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.media.audio import Audio
from emofeat.features.media.frame import HLG, PQ, tone_mapped
from emofeat.features.media.video import Video
from emofeat.pipeline import ClipError
from tests.support.extraction import compute
from tests.support.recordings import FPS, RATE, picture, voice, write


def shades(path, codec, count=50, **options):
    """Frame n has the brightness 4n + 20."""
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, FPS, options=options)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 64, 48, "yuv420p"
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 4 * number + 20, np.uint8))
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return str(path)


def numbers_and_times(path, **segment):
    rows = list(Video().scan(Clip("a", path, **segment)))
    return [round((r.value.scaled(1).mean() - 19) / 4) for r in rows], [r.start for r in rows]


def heard(path, **choice):
    return next(Audio().scan(Clip("a", str(path), **choice))).value.read()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("b.avi", "libx264"), ("c.mpg", "libx264")]
)
def test_a_segment_has_the_whole_files_pictures(tmp_path, name, codec):
    path = shades(tmp_path / name, codec, bf="2", g="12", b="1000000")
    numbers, times = numbers_and_times(path)
    assert numbers == list(range(50))
    np.testing.assert_allclose(np.diff(times), 1 / FPS, atol=1e-6)
    for start, end in ((0.5, 1.1), (1.3, 1.9)):
        inside = [n for n, time in enumerate(times) if start <= time < end]
        assert numbers_and_times(path, start=start, end=end)[0] == inside


@pytest.mark.parametrize(("transfer", "grey"), [(HLG, 0.38), (PQ, 0.38)])
def test_hdr_grey_is_an_ordinary_displays_grey(transfer, grey):
    """BT.2408 puts an 18% grey card, at 26 nits, at a signal of 38% for both."""
    shown = tone_mapped(np.full((2, 2, 3), grey, np.float32), transfer)
    np.testing.assert_allclose(shown, 255 * (26 / 203) ** (1 / 2.4), atol=2)


def test_a_portrait_loses_to_a_person(tmp_path):
    frames = []
    for number in range(3 * FPS):
        frame = picture((110, 120, 0.6), (290, 130, 0.4), size=(400, 240))
        frame[110 + number // 10 * 6 :][:10, 265:315] //= 2  # the smaller face changes
        frames.append(frame)
    faces = compute(write(tmp_path / "a.mp4", frames), ["faces"])["faces"]
    assert faces.valid.any()
    assert (faces.values[faces.valid, 0] > 200).all()


def test_channels(tmp_path):
    low, high = voice(), voice(pitch=220)
    call = write(tmp_path / "call.wav", sound=np.stack([low, high]), layout="stereo")
    inverted = write(tmp_path / "inverted.wav", sound=np.stack([low, -low]), layout="stereo")
    np.testing.assert_allclose(heard(call, channel=1), high, atol=1e-4)
    np.testing.assert_allclose(heard(call), (low + high) / 2, atol=1e-4)
    np.testing.assert_allclose(heard(inverted), low, atol=1e-4)
    with pytest.raises(ClipError, match="can be 0 to 1"):
        heard(call, channel=2)


def test_a_silent_track_is_passed_over(tmp_path):
    with av.open(path := tmp_path / "two.mkv", "w") as file:
        tracks = [file.add_stream("pcm_s16le", RATE, layout="mono") for _ in range(2)]
        for track, samples in zip(tracks, (0 * voice(), voice()), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            file.mux([*track.encode(frame), *track.encode()])
    np.testing.assert_allclose(heard(path), voice(), atol=1e-4)
    assert not heard(path, audio_track=0).any()


def test_a_wrong_outer_size_and_joined_files(tmp_path):
    wav = write(tmp_path / "a.wav", sound=voice()).read_bytes()
    (tmp_path / "a.wav").write_bytes(wav[:4] + (2 * len(wav)).to_bytes(4, "little") + wav[8:])
    np.testing.assert_allclose(heard(tmp_path / "a.wav"), voice(), atol=1e-4)
    (tmp_path / "five.mp3").write_bytes(write(tmp_path / "a.mp3", sound=voice()).read_bytes() * 5)
    assert 5 <= len(heard(tmp_path / "five.mp3")) / RATE < 5.8
