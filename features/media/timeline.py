"""When each frame of a video is shown, and which frames are sampled.

About 10 frames a second are sampled, by their times alone. Faces are sought only in those, so a
run that reads no other frame need not decode them all.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import av
import numpy as np

from ...data_manifests import Clip
from ...data_manifests.spacing import frame_positions
from ...pipeline import ClipError, Empty
from ...pipeline.digests import signature
from .container import Media, check_duration, is_pictures, open_media, packets_from, pictures

STILL_SECONDS = 0.04
# Times that differ by less than this are the same instant.
INSTANT = 1e-6
SAMPLES_PER_SECOND = 10
SAMPLES_MULTIPLE = 16  # so that each of the 16 stretches that `crops` takes has a sampled frame


@dataclass(frozen=True)
class Timeline:
    """When each frame is shown, from the packets themselves, since headers lie."""

    starts: np.ndarray
    ends: np.ndarray
    keyframes: list[tuple[float, int]]
    """The time of each, and the container's timestamp to seek to."""
    positions: np.ndarray
    """Each frame's number from 0. A folder of images may lack some."""
    delay: int | None = None
    """Where packets lack display times: the ticks from decoding the first frame to showing it."""

    def number_at(self, time: float) -> int:
        """The index of the frame that is showing at this time."""
        return int(np.searchsorted(self.starts, time + INSTANT)) - 1

    def within(self, clip: Clip) -> slice:
        """The frames that start inside the clip's segment, else the one that is showing then."""
        start, end = clip.start or 0, clip.end or math.inf
        first, last = np.searchsorted(self.starts, [start - INSTANT, end - INSTANT])
        if first == last and first and self.ends[first - 1] > start + INSTANT:
            first -= 1
        return slice(int(first), int(last))


def timeline(clip: Clip) -> Timeline:
    """The frame times of the whole recording, cached for its other segments."""
    return _timeline(clip.path, clip.fps, signature(clip.path)[0])


@lru_cache(maxsize=4)
def _timeline(path: str, fps: float | None, _state: str) -> Timeline:
    if is_pictures(path):
        positions = np.array(frame_positions(pictures(path, fps)))
        step = 1 / fps if fps else STILL_SECONDS
        return Timeline(positions * step, (positions + 1) * step, [], positions)
    with open_media(path) as media:
        # AVI has only the order of decoding, and FFmpeg's guess at display times is unsafe.
        if found := _scan(media, 0 if media.container.format.name == "avi" else None):
            return found
    with open_media(path) as media:
        first = next(stamped(media, None))[0]
        delay = 0 if first.pts is None or first.dts is None else first.pts - first.dts
    with open_media(path) as media:
        found = _scan(media, delay)
    assert found is not None
    return found


def stamped(
    media: Media, delay: int | None, seek: int | None = None
) -> Iterator[tuple[av.Packet, float | None]]:
    """The video's packets with their times. Those that hold no picture have None."""
    stream = media.video
    assert stream is not None
    tick, due = float(stream.time_base), stream.start_time or 0
    step = 1 / float(stream.guessed_rate or 1 / STILL_SECONDS) / tick
    packets = media.container.demux(stream) if seek is None else packets_from(media, stream, seek)
    for packet in packets:
        stamp = packet.pts
        if delay is not None and packet.size:
            stamp = due if packet.dts is None else packet.dts + delay
            due = stamp + (packet.duration or step)
        yield packet, stamp * tick - media.origin if packet.size and stamp is not None else None


def _scan(media: Media, delay: int | None) -> Timeline | None:
    """None if packets turn out to lack times."""
    if media.video is None:
        raise Empty("no video")
    shown, keyframes, latest = [], [], -math.inf
    for packet, time in stamped(media, delay):
        if not packet.size or packet.is_discard:
            continue
        if time is None:
            return None
        check_duration(time)
        if time < latest - 5:
            raise ClipError(f"its video's clock jumps back after {latest:.2f} s; remux it")
        latest = max(latest, time)
        shown.append((time, float((packet.duration or 0) * packet.time_base)))
        stated = (packet.dts, packet.pts) if delay is None else (packet.dts,)
        stamps = [stamp for stamp in stated if stamp is not None]
        if packet.is_keyframe and stamps:
            keyframes.append((time, min(stamps)))
    if not shown:
        raise Empty("no video")
    starts = np.unique([time for time, _ in shown])
    last = max(shown)[1] or (np.median(np.diff(starts)) if len(starts) > 1 else STILL_SECONDS)
    ends = np.append(starts[1:], starts[-1] + last)
    return Timeline(starts, ends, keyframes, np.arange(len(starts)), delay)


def sampled_frames(times: Timeline, part: slice) -> set[int]:
    """The numbers of the first frames of equal stretches of this part of a recording."""
    starts, ends = times.starts[part], times.ends[part]
    seconds = ends[-1] - starts[0]
    count = SAMPLES_MULTIPLE * max(1, round(seconds * SAMPLES_PER_SECOND / SAMPLES_MULTIPLE))
    stretches = (count * ((starts + ends) / 2 - starts[0]) / seconds).astype(int)
    return set((part.start + np.unique(stretches, return_index=True)[1]).tolist())
