"""The audio source: one row that holds the clip's `Sound`."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby

import av.error
import numpy as np

from ...data_manifests import Clip
from ...pipeline import ClipError, Empty, Row, Rows, Runtime, Scanner
from ...pipeline.digests import signature
from .container import check_duration, is_pictures, open_media, outside
from .mixing import Decoded, Mixer, choose_track
from .sound import PIECE, Sound, resample

# Containers round timestamps, so only a larger difference from the sample count is a real gap.
JITTER_SECONDS = 0.035
# Decoders need some packets before their output is right.
LEAD_SECONDS = 0.5
# These formats have no timestamps, and seek by a guess from the bit rate.
UNSEEKABLE = {"mp3", "aac", "ac3", "eac3", "amr"}


class _Track:
    """Places decoded audio frames on the clock up to `end`, filling gaps with zeros."""

    def __init__(self, frames: Decoded, end: float) -> None:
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
def _whole(path: str, _state: str, track: int, channel: int | None) -> Sound:
    """A format that cannot seek is decoded once for all of its segments."""

    def decoded(mixer: Mixer) -> Sound:
        with open_media(path) as media:
            return _Track(mixer.decode(media, track, 0), math.inf).sound(0)

    sound = decoded(mixer := Mixer(channel))
    return decoded(Mixer(channel, inverted=True)) if mixer.cancels else sound


def _from_whole(sound: Sound, start: float) -> Iterator[tuple[float, int, np.ndarray]]:
    begin = min(max(0, int((start - sound.start) * sound.rate)), len(sound) - 1)
    for first in range(begin, len(sound), PIECE):
        yield sound.start + first / sound.rate, sound.rate, sound.read(first, first + PIECE)


class Audio(Scanner):
    kind = "audio"
    version = 3
    dtype = None
    reads = ("audio",)
    empty = "no audio"

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        rows = list(self._read(clip, mixer := Mixer(clip.channel)))
        return self._read(clip, Mixer(None, inverted=True)) if mixer.cancels else iter(rows)

    def _read(self, clip: Clip, mixer: Mixer) -> Iterator[Row]:
        path, start = clip.audio_path or clip.path, clip.start or 0
        if not path or is_pictures(path):
            return
        for seek in (start - LEAD_SECONDS, start - 10, 0):
            with open_media(path) as media:
                if media.audio is None:
                    return
                number = choose_track(path, media, clip.audio_track)
                if media.container.format.name in UNSEEKABLE and (start or clip.end):
                    whole = _whole(path, signature(path)[0], number, clip.channel)
                    seek, frames = 0, _from_whole(whole, start)
                else:
                    frames = mixer.decode(media, number, seek)
                try:
                    track = _Track(frames, clip.end or math.inf)
                except Empty, av.error.PermissionError:  # FFmpeg's word for a seek past the end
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
