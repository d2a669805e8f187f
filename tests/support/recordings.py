"""Media files of every awkward kind, made from the demo's portrait and simple sounds."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from emofeat.flows.demo_sample import portrait, vowels

WIDTH, HEIGHT, FPS, RATE = 320, 240, 25, 16_000
CODECS = {".flv": ("flv", "aac"), ".avi": ("libx264", "pcm_s16le"), ".webm": ("libvpx", "libopus")}
SOUND_CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "libmp3lame", ".ogg": "libopus"}


@cache
def _portrait():
    return portrait()


def picture(*faces, size=(WIDTH, HEIGHT), shade=90):
    """Each face is (x, y, scale) or (x, y, scale, degrees)."""
    canvas = np.full((size[1], size[0], 3), shade, np.uint8)
    head = _portrait()[40:380, 130:400]
    for x, y, scale, *turn in faces:
        matrix = cv2.getRotationMatrix2D((135, 170), sum(turn), scale)
        matrix[:, 2] += (x - 135, y - 170)
        blurred = cv2.GaussianBlur(head, (0, 0), 0.4 / scale)
        cv2.warpAffine(blurred, matrix, size, canvas, borderMode=cv2.BORDER_TRANSPARENT)
    return canvas


def talking(count=FPS, shift=0):
    return [picture((150 + shift + 10 * np.sin(n / 5), 120, 0.5)) for n in range(count)]


def voice(seconds=1.0, pitch=140.0, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    wave = sum(np.sin(2 * np.pi * pitch * n * time) / n for n in range(1, 9))
    noise = np.random.default_rng(0).normal(0, 0.002, len(time))
    return (0.15 * wave * (0.6 + 0.4 * np.sin(2 * np.pi * 3 * time)) + noise).astype(np.float32)


def words(seconds=1.0, pitch=140.0):
    """Unlike `voice`, which is a steady tone, this counts as speech."""
    wave = 0.3 * vowels(np.full(round(seconds * RATE), pitch), syllables=4)
    return (wave + np.random.default_rng(0).normal(0, 0.002, len(wave))).astype(np.float32)


def write(
    path,
    frames=(),
    sound=None,
    *,
    times=None,
    rate=RATE,
    layout="mono",
    sound_at=0.0,
    audio_first=False,
    options=None,
    setup=lambda stream: None,
    convert=lambda frame: frame,
    pix_fmt="yuv420p",
    audio_codec=None,
):
    """`sound` is samples, (channels, samples), or a list of (time, samples) with gaps between."""
    video_codec, default_codec = CODECS.get(path.suffix, ("libx264", "aac"))
    audio_codec = audio_codec or SOUND_CODECS.get(path.suffix, default_codec)
    with av.open(path, "w", options=options or {}) as file:
        streams = {}
        for kind in ("audio", "video") if audio_first else ("video", "audio"):
            if kind == "audio" and sound is not None:
                # FFmpeg 9's default AAC coder never returns from some sounds that follow silence.
                coder = {"aac_coder": "twoloop"} if audio_codec == "aac" else {}
                streams[kind] = file.add_stream(audio_codec, rate, coder, layout=layout)
            if kind == "video" and len(frames):
                stream = streams[kind] = file.add_stream(video_codec, FPS)
                stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
                stream.cctx.pix_fmt, stream.cctx.bit_rate = pix_fmt, 2_000_000
                if video_codec == "libx264":
                    stream.cctx.options = {"crf": "14", "g": "10", "bf": "2", "preset": "veryfast"}
                if times is not None:
                    stream.cctx.time_base = Fraction(1, 1000)
                setup(stream)
        packets = []
        for number, image in enumerate(frames):
            frame = convert(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24"))
            frame.time_base = Fraction(1, FPS if times is None else 1000)
            frame.pts = number if times is None else round(1000 * times[number])
            packets += streams["video"].encode(frame)
        if sound is not None:
            step = 1 << 16 if path.suffix == ".wav" else 1024  # a WAV file keeps no packets
            for time, samples in sound if isinstance(sound, list) else [(sound_at, sound)]:
                samples = np.atleast_2d(samples).astype(np.float32)
                for first in range(0, samples.shape[1], step):
                    part = np.ascontiguousarray(samples[:, first : first + step])
                    frame = av.AudioFrame.from_ndarray(part, "fltp", layout)
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = round(time * rate) + first
                    packets += streams["audio"].encode(frame)
        for stream in streams.values():
            packets += stream.encode()
        file.start_encoding()
        file.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path
