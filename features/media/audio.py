"""The audio source: one row that holds the clip's `Sound`."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, groupby
from typing import Any

import av.error
import numpy as np

from ...data_manifests import Clip
from ...pipeline import ClipError, Empty, Row, Rows, Runtime, Scanner
from ...pipeline.digests import signature
from .container import Media, check_duration, is_pictures, open_media, outside
from .sound import PIECE, Sound, resample

# Containers round timestamps, so only a larger difference from the sample count is a real gap.
JITTER_SECONDS = 0.035
# Decoders need some packets before their output is right.
LEAD_SECONDS = 0.5
# MP3 files often carry a stray tag or a partial first frame.
BAD_PACKETS = 2
# These formats have no timestamps, and seek by a guess from the bit rate.
UNSEEKABLE = {"mp3", "aac", "ac3", "eac3", "amr"}


@cache
def _downmix(channels: tuple[str, ...]) -> np.ndarray:
    """Each channel's weight: ITU-R BS.775 where there is a centre, else the mean."""
    if "FC" not in channels:
        heard = np.array([not name.startswith("LFE") for name in channels], np.float32)
        return heard / heard.sum() if heard.any() else heard + 1 / len(heard)
    weights = {"FC": 1, "FL": 0.5**0.5, "FR": 0.5**0.5, "LFE": 0, "LFE2": 0}
    return np.array([weights.get(name, 0.5) for name in channels], np.float32)


def _mono(frame: av.AudioFrame) -> np.ndarray:
    layout, form = frame.layout, frame.format
    dtype = np.dtype(av.audio.frame.format_dtypes[form.name])  # pyright: ignore
    weights = _downmix(tuple(channel.name for channel in layout.channels))
    planes: Any = frame.planes[: len(weights)]
    if form.is_planar:
        samples = np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes])
    else:
        packed = np.frombuffer(planes[0], dtype, frame.samples * len(weights))
        samples = packed.reshape(-1, len(weights)).T
    mono = weights @ samples.astype(np.float32, copy=False)
    if dtype.kind != "f":
        half = 2.0 ** (8 * dtype.itemsize - 1)
        mono = mono / half - (weights.sum() if dtype.kind == "u" else 0)
    return mono


def _decode(media: Media, seek: float) -> Iterator[tuple[float | None, int, np.ndarray]]:
    """The time, rate and samples of each decoded frame."""
    stream = media.audio
    assert stream is not None
    stream.codec_context.thread_count = 1
    if seek > 0:
        media.container.seek(int((seek + media.origin) * av.time_base))
    bad, samples = 0, 0
    for packet in media.container.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.error.InvalidDataError:
            if samples and (bad := bad + 1) > BAD_PACKETS:
                raise ClipError("its audio is damaged") from None
            continue
        for frame in frames:
            samples += frame.samples
            time = None if frame.time is None else frame.time - media.origin
            yield time, frame.sample_rate, _mono(frame)
    # FLAC has no size in bytes to check, but counts its samples exactly.
    if media.container.format.name == "flac" and seek <= 0 and samples < (stream.duration or 0):
        raise ClipError("its audio is damaged: it breaks off midway; copy it again")


class _Track:
    """Places decoded audio frames on the clock up to `end`, filling gaps with zeros."""

    def __init__(self, frames: Iterator[tuple[float | None, int, np.ndarray]], end: float) -> None:
        if (first := next(frames, None)) is None:
            raise Empty("no audio")
        self.frames, self.end = chain([first], frames), end
        self.start = self.now = first[0] or 0.0
        self.rate = first[1]
        self.gaps: list[tuple[float, float]] = []

    def _placed(self) -> Iterator[tuple[int, np.ndarray]]:
        for time, rate, samples in self.frames:
            late = 0 if time is None else time - self.now
            check_duration(self.now + late)
            if late > JITTER_SECONDS:
                self.gaps.append((self.now, self.now + late))
                missing = round(min(late, self.end - self.now) * rate)
                for first in range(0, missing, PIECE):
                    yield rate, np.zeros(min(PIECE, missing - first), np.float32)
                self.now += missing / rate
            elif late < -5:
                raise ClipError(f"its audio's clock jumps back after {self.now:.2f} s; remux it")
            elif late < -JITTER_SECONDS:
                samples = samples[round(-late * rate) :]
            if not np.isfinite(samples).all():
                raise ClipError(f"its audio has samples that are not numbers at {self.now:.2f} s")
            if len(samples):
                yield rate, samples
            self.now += len(samples) / rate
            if self.now >= self.end:
                return

    def sound(self, start: float) -> Sound:
        skip = max(0, round((start - self.start) * self.rate))
        stop = math.inf if math.isinf(self.end) else round((self.end - self.start) * self.rate)

        def pieces() -> Iterator[np.ndarray]:
            count = 0
            for rate, group in groupby(self._placed(), key=lambda pair: pair[0]):
                parts = (samples for _, samples in group)
                for part in parts if rate == self.rate else resample(parts, rate, self.rate):
                    yield part[max(0, skip - count) : int(max(0, min(stop - count, len(part))))]
                    count += len(part)

        sound = Sound(pieces(), self.rate, self.start + skip / self.rate)
        sound.gaps = self.gaps
        return sound


@lru_cache(maxsize=1)
def _whole(path: str, _state: str) -> Sound:
    """A format that cannot seek is decoded once for all of its segments."""
    with open_media(path) as media:
        return _Track(_decode(media, 0), math.inf).sound(0)


def _from_whole(sound: Sound, start: float) -> Iterator[tuple[float, int, np.ndarray]]:
    begin = min(max(0, int((start - sound.start) * sound.rate)), len(sound) - 1)
    for first in range(begin, len(sound), PIECE):
        yield sound.start + first / sound.rate, sound.rate, sound.read(first, first + PIECE)


class Audio(Scanner):
    kind = "audio"
    dtype = None
    reads = ("audio",)
    empty = "no audio"

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        path, start = clip.audio_path or clip.path, clip.start or 0
        if is_pictures(path):
            return
        for seek in (start - LEAD_SECONDS, start - 10, 0):
            with open_media(path) as media:
                if media.audio is None:
                    return
                if media.container.format.name in UNSEEKABLE and (start or clip.end):
                    seek, frames = 0, _from_whole(_whole(path, signature(path)[0]), start)
                else:
                    frames = _decode(media, seek)
                try:
                    track = _Track(frames, clip.end or math.inf)
                except (Empty, av.error.PermissionError):  # FFmpeg's word for a seek past the end
                    if seek > 0:
                        continue
                    raise
                if seek > 0 and track.start > start - LEAD_SECONDS / 2:
                    continue
                sound = track.sound(start)
                length = (media.container.duration or 0) / av.time_base if media.video else 0
            if len(sound):
                yield Row(sound, sound.start, sound.end)
            elif start and start >= max(track.now, length):
                raise outside(clip, max(track.now, length))
            return


class SoundFeature(Scanner):
    """A feature of a clip's sound. Subclasses write `measure`."""

    def inputs(self) -> tuple[Audio]:
        return (Audio(),)

    def measure(self, sound: Sound) -> Iterable[Row | Rows]:
        raise NotImplementedError

    def load(self, runtime: Runtime) -> Callable[..., Iterable[Row | Rows]]:
        return per_sound(self.measure)


def per_sound(
    measure: Callable[[Sound], Iterable[Row | Rows]],
) -> Callable[[Clip, Iterator[Row]], Iterable[Row | Rows]]:
    """The operator of a feature whose one input is `Audio`."""
    return lambda _clip, audio: measure(next(audio).value)
