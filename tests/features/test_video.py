"""Every kind of video gives the pictures and times that a player shows."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.faces.boxes import overlaps
from emofeat.features.media import video
from tests.support.extraction import compute, cosines, failure
from tests.support.recordings import FPS, RATE, picture, talking, voice, write

WHOLE = {"faces": {"detector": "cropped"}, "crops": {"select": "all", "size": 32}}
FACE = {"faces": None, "resnet50": {"images": {"select": {"method": "uniform", "count": 3}}}}


def greys(count):
    return [np.full((48, 64, 3), 20 + 4 * n, np.uint8) for n in range(count)]


def soft():
    """With no detail finer than a squeezed copy can hold, like real footage."""
    return [cv2.GaussianBlur(frame, (0, 0), 0.8) for frame in talking(9)]


def numbers(rows):
    return np.round((rows.values.mean(axis=(1, 2, 3)) - 20) / 4).astype(int).tolist()


@pytest.fixture(scope="module")
def upright(tmp_path_factory):
    return compute(write(tmp_path_factory.mktemp("video") / "a.mp4", soft()), FACE)


def assert_like(found, upright):
    assert overlaps(found["faces"].values, upright["faces"].values).min() > 0.9
    assert cosines(found["resnet50"].values, upright["resnet50"].values).min() > 0.97


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_rotated(tmp_path, upright, quarters):
    frames = [np.rot90(frame, -quarters) for frame in soft()]
    path = write(tmp_path / "a.mp4", frames, setup=lambda s: s.set_display_rotation(90 * quarters))
    assert_like(compute(path, FACE), upright)


def test_mirrored(tmp_path, upright):
    frames = [frame[:, ::-1] for frame in soft()]
    path = write(tmp_path / "a.mp4", frames, setup=lambda s: s.set_display_rotation(0, hflip=True))
    assert_like(compute(path, FACE), upright)


@pytest.mark.parametrize("width", [240, 400])
def test_anamorphic(tmp_path, upright, width):
    def setup(stream):
        stream.cctx.sample_aspect_ratio = Fraction(320, width)

    frames = [cv2.resize(f, (width, 240), interpolation=cv2.INTER_CUBIC) for f in soft()]
    assert_like(compute(write(tmp_path / "a.mp4", frames, setup=setup), FACE), upright)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv422p", "yuv420p10le"])
@pytest.mark.parametrize(("space", "name"), [(1, "ITU709"), (6, "ITU601")])
@pytest.mark.parametrize("full", [False, True])
def test_colours_survive_any_depth_range_and_matrix(tmp_path, pix_fmt, space, name, full):
    def setup(stream):
        stream.cctx.colorspace, stream.cctx.color_range = space, 1 + full

    def convert(frame):
        return frame.reformat(format=pix_fmt, dst_colorspace=name, dst_color_range=1 + full)

    frames = [np.full((48, 64, 3), (210, 60, 30), np.uint8)] * 2
    path = write(tmp_path / "a.mp4", frames, pix_fmt=pix_fmt, setup=setup, convert=convert)
    found = compute(path, WHOLE)["crops"].values.mean(axis=(0, 1, 2))
    np.testing.assert_allclose(found, (210, 60, 30), atol=4)


def test_interlaced_fields_are_not_mixed(tmp_path):
    def setup(stream):
        stream.cctx.options = {"crf": "4", "flags": "+ildct+ilme", "x264-params": "tff=1"}

    woven = np.zeros((64, 64, 3), np.uint8)
    woven[::2] = 200
    found = compute(write(tmp_path / "a.mp4", [woven] * 3, setup=setup), WHOLE)["crops"]
    np.testing.assert_allclose(found.values, 200, atol=8)


def test_variable_rate_keeps_true_times(tmp_path):
    times = [0, 0.04, 0.08, 0.5, 0.52, 1.3]
    rows = compute(write(tmp_path / "a.mp4", greys(6), times=times), WHOLE)["crops"]
    np.testing.assert_allclose(rows.start, times, atol=1e-3)
    np.testing.assert_allclose(rows.end[:-1], times[1:], atol=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov", ".flv", ".ts"])
@pytest.mark.parametrize(("video_at", "sound_at"), [(0, 0), (0, 0.4), (0.4, 0), (8, 8)])
def test_a_flash_and_a_beep_are_stored_together(tmp_path, suffix, video_at, sound_at):
    instant = max(video_at, sound_at) + 0.6
    times = video_at + np.arange(40) / FPS
    frames = [np.full((48, 64, 3), 240 if abs(t - instant) < 0.01 else 20, np.uint8) for t in times]
    sound = np.zeros(2 * RATE)
    first = round((instant - sound_at) * RATE)
    sound[first : first + 1600] = voice(0.1)
    path = write(
        tmp_path / f"a{suffix}", frames, sound, times=times, sound_at=sound_at, audio_first=True
    )
    found = compute(path, {**WHOLE, "logmel": None})
    flash = found["crops"].start[found["crops"].values.mean(axis=(1, 2, 3)).argmax()]
    level = found["logmel"].values.max(axis=1)
    beep = found["logmel"].end[(level > level.max() - 10).argmax()]
    assert abs(flash - beep) < 1 / FPS
    assert min(found["crops"].start[0], found["logmel"].start[0]) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv", ".ts", ".avi"])
def test_a_segment_holds_the_frames_of_the_whole(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", greys(50))
    whole = compute(path, WHOLE)["crops"]
    assert numbers(whole) == list(range(50))
    part = compute(Clip("a", str(path), start=1.01, end=1.5), WHOLE)["crops"]
    assert numbers(part) == list(range(26, 38))
    np.testing.assert_array_equal(part.start, whole.start[26:38])


def test_a_segment_does_not_decode_its_recording_from_the_start(tmp_path, monkeypatch):
    path, decoded, decode = write(tmp_path / "a.mp4", greys(55)), [], video._decode
    monkeypatch.setattr(video, "_decode", lambda *a: (decoded.append(f) or f for f in decode(*a)))
    assert numbers(compute(Clip("a", str(path), start=2.0), WHOLE)["crops"]) == [50, 51, 52, 53, 54]
    assert len(decoded) <= 15


def test_a_segment_outside_its_file_fails(clip):
    assert "starts at 5 s" in failure(Clip("a", str(clip), start=5.0, end=6.0), ["faces"])
    assert "starts at 5 s" in failure(Clip("a", str(clip), start=5.0, end=6.0), ["mfcc"])


def test_a_resolution_that_changes_midway(tmp_path):
    large = [picture((320, 240, 1.0), size=(640, 480))] * 5
    one = write(tmp_path / "1.ts", talking(5), times=1 + np.arange(5) / FPS)
    two = write(tmp_path / "2.ts", large, times=1 + np.arange(5, 10) / FPS)
    (tmp_path / "a.ts").write_bytes(one.read_bytes() + two.read_bytes())
    faces = compute(tmp_path / "a.ts", ["faces"])["faces"]
    assert faces.valid.all()
    widths = faces.values[:, 2] - faces.values[:, 0]
    np.testing.assert_allclose(widths[5:] / widths[:5], 2, rtol=0.15)


def test_a_header_that_lies_about_length(tmp_path):
    path = write(tmp_path / "a.mkv", greys(50))
    content = bytearray(path.read_bytes())
    at = content.index(b"\x44\x89\x88") + 3  # the duration, in milliseconds
    content[at : at + 8] = np.array(3_600_000, ">f8").tobytes()
    path.write_bytes(content)
    recipe = {**WHOLE, "crops": {"select": {"method": "uniform", "count": 2}, "size": 32}}
    assert numbers(compute(path, recipe)["crops"]) == [12, 37]


def test_stills_and_folders_of_frames(tmp_path):
    for number, frame in enumerate(talking(11)):
        cv2.imwrite(str(tmp_path / f"{number}.png"), frame[..., ::-1])
    still = compute(tmp_path / "3.png", ["faces", "mfcc"])
    assert still["faces"].valid.tolist() == [True]
    assert still["mfcc"].reason == "no audio"
    faces = compute(Clip("a", str(tmp_path), fps=10), ["faces"])["faces"]
    np.testing.assert_allclose(faces.start, np.arange(11) / 10)
    np.testing.assert_allclose(faces.values[3, :4], still["faces"].values[0, :4], atol=6)
    assert "`fps`" in failure(Clip("a", str(tmp_path)))


def test_cover_art_is_not_video(tmp_path):
    with av.open(tmp_path / "a.flac", "w") as file:
        audio = file.add_stream("flac", RATE, layout="mono")
        cover = file.add_stream("png", width=320, height=240, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        file.mux(
            [*cover.encode(av.VideoFrame.from_ndarray(talking(1)[0], "rgb24")), *cover.encode()]
        )
        frame = av.AudioFrame.from_ndarray(voice()[None], "flt", "mono")
        frame.sample_rate = RATE
        file.mux([*audio.encode(frame), *audio.encode()])
    with av.open(tmp_path / "a.flac") as file:
        assert file.streams.video
    found = compute(tmp_path / "a.flac", ["faces", "mfcc"])
    assert (found["faces"].reason, len(found["mfcc"])) == ("no video", 101)
