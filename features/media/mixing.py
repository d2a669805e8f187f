"""Which track and channels of a recording are heard, and decoding them to one channel."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import av.error
import numpy as np

from ...data_manifests import some
from ...pipeline import ClipError
from ...pipeline.digests import signature
from .container import Media, open_media, packets_from

# MP3 files often carry a stray tag or a partial first frame.
BAD_PACKETS = 2
TAGS = (b"ID3", b"TAG", b"APETAGEX")
SILENT = 10 ** (-80 / 20)
# Stereo whose difference has this many times the power of its sum has one channel inverted.
CANCELLING = 10
# These codecs name their channels by how many there are, so six microphones are labelled as 5.1.
NAMED_BY_COUNT = {"flac", "alac", "vorbis", "opus"}

Decoded = Iterator[tuple[float | None, int, np.ndarray]]
"""The time, rate and samples of each decoded frame."""


@cache
def _downmix(channels: tuple[str, ...]) -> np.ndarray:
    """Each channel's weight: ITU-R BS.775 where there is a centre, else the mean."""
    if "FC" not in channels:
        heard = np.array([not name.startswith("LFE") for name in channels], np.float32)
        return heard / heard.sum() if heard.any() else heard + 1 / len(heard)
    weights = {"FC": 1, "FL": 0.5**0.5, "FR": 0.5**0.5, "LFE": 0, "LFE2": 0}
    return np.array([weights.get(name, 0.5) for name in channels], np.float32)


def _channels(frame: av.AudioFrame) -> np.ndarray:
    """(channels, samples), with full scale at 1."""
    dtype = np.dtype(av.audio.frame.format_dtypes[frame.format.name])  # pyright: ignore
    count = frame.layout.nb_channels
    planes: Any = frame.planes[:count]
    if frame.format.is_planar:
        stored = np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes])
    else:
        stored = np.frombuffer(planes[0], dtype, frame.samples * count).reshape(-1, count).T
    samples = stored.astype(np.float32, copy=False)
    if dtype.kind == "f":
        return samples
    return samples / np.float32(2.0 ** (8 * dtype.itemsize - 1)) - np.float32(dtype.kind == "u")


def frames_of(media: Media, track: av.AudioStream, seek: float = 0) -> Iterator[av.AudioFrame]:
    track.cctx.thread_count = 1
    timestamp = int((seek + media.origin) * av.time_base)
    packets = packets_from(media, track, timestamp) if seek > 0 else media.container.demux(track)
    bad, samples = 0, 0
    for packet in packets:
        try:
            frames = track.decode(packet)
        except av.error.InvalidDataError:
            bad += bool(samples) and not bytes(packet).startswith(TAGS)  # joined files keep theirs
            if bad > BAD_PACKETS:
                raise ClipError("its audio is damaged") from None
            continue
        samples += sum(frame.samples for frame in frames)
        yield from frames
    # FLAC has no size in bytes to check, but counts its samples exactly.
    if media.container.format.name == "flac" and seek <= 0 and samples < (track.duration or 0):
        raise ClipError("its audio is damaged: it breaks off midway; copy it again")


def audible(media: Media, track: int) -> Iterator[np.ndarray]:
    """A track's (channels, samples) from its first sample that is not silent."""
    blocks = map(_channels, frames_of(media, media.tracks[track]))
    for block in blocks:
        if len(loud := np.flatnonzero(abs(block).max(axis=0, initial=0) > SILENT)):
            yield block[:, loud[0] :]
            yield from blocks


def choose_track(path: str, media: Media, asked: int | None) -> int:
    """The track that was asked for, else the default one, else the first that is not silent."""
    usable = [number for number, track in enumerate(media.tracks) if track.cctx]
    if asked is not None:
        if asked not in usable:
            raise ClipError(f"audio_track is {asked}, and it can be {some(usable)}")
        return asked
    if len(usable) == 1:
        return usable[0]
    usable.sort(key=lambda number: media.tracks[number] is not media.audio)
    return _first_audible(path, signature(path)[0], tuple(usable))


@lru_cache(maxsize=4)
def _first_audible(path: str, _state: str, tracks: tuple[int, ...]) -> int:
    for track in tracks:
        with open_media(path) as media:
            if next(audible(media, track), None) is not None:
                return track
    return tracks[0]


def _may_be_microphones(track: av.AudioStream) -> bool:
    """Whether a track has over two channels, and does not state which loudspeakers they are for."""
    names = [channel.name for channel in track.cctx.layout.channels]
    is_named = set(names) != {"NONE"} and track.cctx.codec.canonical_name not in NAMED_BY_COUNT
    return len(names) > 2 and not is_named


@lru_cache(maxsize=4)
def _gain_of_sum(path: str, _state: str, track: int) -> float:
    """The gain that makes the sum of a track's channels as loud as its loudest channel.

    The loudest channel is chosen anew in each frame. A voice therefore keeps its level whether
    one microphone hears it or all do. One gain serves the whole recording and all its segments.
    """
    loudest = summed = 0.0
    with open_media(path) as media:
        for block in audible(media, track):
            loudest += float(np.square(block).sum(axis=1).max())
            summed += float(np.square(block.sum(axis=0)).sum())
    return (loudest / summed) ** 0.5 if summed > loudest else 1.0


class Mixer:
    """Makes one channel, and notices stereo that cancels when it is mixed."""

    def __init__(self, channel: int | None, inverted: bool = False) -> None:
        self.channel, self.inverted = channel, inverted
        self.squares = self.products = 0.0

    def hear(self, samples: np.ndarray) -> None:
        if len(samples) == 2 and self.channel is None:
            self.squares += float(np.vdot(samples, samples))
            self.products += 2 * float(samples[0] @ samples[1])

    @property
    def cancels(self) -> bool:
        total, difference = self.squares + self.products, self.squares - self.products
        return not self.inverted and difference > CANCELLING * total + SILENT

    def mono(self, frame: av.AudioFrame) -> np.ndarray:
        samples = _channels(frame)
        if self.channel is not None:
            if self.channel >= len(samples):
                raise ClipError(f"channel is {self.channel}, and it can be 0 to {len(samples) - 1}")
            return samples[self.channel]
        if self.inverted and len(samples) == 2:
            return (samples[0] - samples[1]) / 2
        self.hear(samples)
        return _downmix(tuple(channel.name for channel in frame.layout.channels)) @ samples

    def decode(self, media: Media, track: int, seek: float) -> Decoded:
        gain = None
        if self.channel is None and _may_be_microphones(media.tracks[track]):
            gain = _gain_of_sum(media.path, signature(media.path)[0], track)
        for frame in frames_of(media, media.tracks[track], seek):
            time = None if frame.time is None else frame.time - media.origin
            samples = self.mono(frame) if gain is None else gain * _channels(frame).sum(axis=0)
            yield time, frame.sample_rate, samples
