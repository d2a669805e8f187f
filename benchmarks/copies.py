"""Any number of clips from a few real ones: other sizes, codecs and lengths, no two alike."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

CODECS = [
    (".mp4", "libx264", {"preset": "veryfast", "crf": "21"}),
    (".mkv", "libx264", {"preset": "superfast", "crf": "24"}),
    (".mov", "mpeg4", {"b": "3M"}),
]
AAC = {"aac_coder": "twoloop"}  # the default coder of FFmpeg 9 can hang
SCALES = (0.75, 1.0, 1.0, 1.25)


def copy(source: Path, folder: Path, number: int) -> Path:
    random = np.random.default_rng(number)
    suffix, codec, options = CODECS[random.integers(len(CODECS))]
    path = folder / f"{number:04}-{source.stem}{suffix}"
    if path.exists():
        return path
    scale, share, gain = random.choice(SCALES), random.uniform(0.8, 1), random.uniform(0.7, 1)
    unfinished = path.with_name(f".{path.name}")
    with av.open(source) as given, av.open(unfinished, "w") as made:
        picture, sound = given.streams.video[0], given.streams.audio[0]
        rate = Fraction(picture.guessed_rate or 25).limit_denominator(1001)
        width, height = (
            round(side * scale / 2) * 2 for side in (picture.cctx.width, picture.cctx.height)
        )
        video = made.add_stream(codec, rate, options, width=width, height=height)
        audio = made.add_stream("aac", sound.cctx.rate, AAC, layout=sound.cctx.layout)
        end, pictures, samples = share * given.duration / av.time_base, 0, 0
        for frame in given.decode(picture, sound):
            if frame.time > end:
                continue
            if isinstance(frame, av.VideoFrame):
                frame = frame.reformat(width, height, "yuv420p")
                frame.pts, frame.time_base, frame.pict_type = pictures, 1 / rate, 0
                pictures += 1
                made.mux(video.encode(frame))
            else:
                quieter = frame.to_ndarray() * np.float32(gain)
                frame = av.AudioFrame.from_ndarray(quieter, "fltp", sound.cctx.layout)
                frame.sample_rate, frame.pts = sound.cctx.rate, samples
                samples += frame.samples
                made.mux(audio.encode(frame))
        made.mux([*video.encode(), *audio.encode()])
    return unfinished.rename(path)


def copies(sources: list[Path], folder: Path, count: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    return [copy(sources[number % len(sources)], folder, number) for number in range(count)]


def looped(source: Path, path: Path, seconds: float) -> Path:
    """One recording of this length, by repeating the packets of a short one."""
    with av.open(source) as given, av.open(path, "w") as made:
        taken = given.streams.video[0], given.streams.audio[0]
        streams = {s.index: made.add_stream_from_template(s) for s in taken}
        period = given.duration / av.time_base + 0.02
        packets = [
            (p, p.pts, p.dts, p.stream.index, p.time_base) for p in given.demux(*taken) if p.size
        ]
        for repeat in range(round(seconds / period)):
            for packet, pts, dts, index, tick in packets:
                moved, shift = av.Packet(bytes(packet)), round(repeat * period / tick)
                moved.pts, moved.dts, moved.time_base = pts + shift, dts + shift, tick
                moved.stream, moved.is_keyframe = streams[index], packet.is_keyframe
                made.mux(moved)
    return path
