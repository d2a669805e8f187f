"""The video source: a clip's frames in order, each with its true times."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import av.error
import cv2
import numpy as np

from ...data_manifests import Clip
from ...pipeline import ClipError, Empty, Row, Scanner
from ...pipeline.digests import signature
from . import container as containers
from .container import Media, check_duration, check_size, is_pictures, open_media, outside
from .frame import Frame, Geometry

STILL_SECONDS = 0.04
# Times that differ by less than this are the same instant.
INSTANT = 1e-6


@dataclass(frozen=True)
class Timeline:
    """When each frame is shown, from the packets themselves, since headers lie."""

    starts: np.ndarray
    ends: np.ndarray
    keyframes: list[tuple[float, int]]
    """The time of each, and the container's timestamp to seek to."""

    def within(self, clip: Clip) -> slice:
        """The frames that start inside the clip's segment, else the one that is showing then."""
        first, last = np.searchsorted(
            self.starts, [(clip.start or 0) - INSTANT, (clip.end or math.inf) - INSTANT]
        )
        if first == last and first and self.ends[first - 1] > (clip.start or 0) + INSTANT:
            first -= 1
        return slice(int(first), int(last))


def timeline(clip: Clip) -> Timeline:
    """The frame times of the whole recording, cached for its other segments."""
    return _timeline(clip.path, clip.fps, signature(clip.path)[0])


@lru_cache(maxsize=4)
def _timeline(path: str, fps: float | None, _state: str) -> Timeline:
    if is_pictures(path):
        edges = np.arange(len(containers.pictures(path, fps)) + 1) * (
            1 / fps if fps else STILL_SECONDS
        )
        return Timeline(edges[:-1], edges[1:], [])
    with open_media(path) as media:
        if (stream := media.video) is None:
            raise Empty("no video")
        tick = float(stream.time_base or 0)
        shown, keyframes, latest = [], [], -math.inf
        for packet in media.container.demux(stream):
            if (stamp := _stamp(packet, media)) is None or packet.is_discard:
                continue
            time = stamp * tick - media.origin
            check_duration(time)
            if time < latest - 5:
                raise ClipError(f"its video's clock jumps back after {latest:.2f} s; remux it")
            latest = max(latest, time)
            shown.append((time, (packet.duration or 0) * tick))
            if packet.is_keyframe:
                keyframes.append((time, stamp if packet.dts is None else min(stamp, packet.dts)))
    if not shown:
        raise Empty("no video")
    starts = np.unique([time for time, _ in shown])
    last = max(shown)[1] or (np.median(np.diff(starts)) if len(starts) > 1 else STILL_SECONDS)
    return Timeline(starts, np.append(starts[1:], starts[-1] + last), keyframes)


def _has_no_pts(media: Media) -> bool:
    """AVI only counts packets, in decoding order; FFmpeg's guess at their times is unsafe."""
    return media.container.format.name == "avi"


def _stamp(packet: av.Packet, media: Media) -> int | None:
    if not packet.size:
        return None
    return packet.dts if packet.pts is None or _has_no_pts(media) else packet.pts


def _decode(media: Media, seek: int | None) -> Iterator[tuple[float, av.VideoFrame]]:
    stream = media.video
    assert stream is not None
    stream.thread_count = 1
    if seek is not None:
        media.container.seek(seek, stream=stream)
    tick = float(stream.time_base or 0)
    pending: list[int] = []
    time, keyframe_seen = None, seek is None
    for packet in media.container.demux(stream):
        keyframe_seen |= packet.is_keyframe
        if not keyframe_seen:
            continue
        if _has_no_pts(media) and (stamp := _stamp(packet, media)) is not None:
            heapq.heappush(pending, stamp)
        try:
            frames = stream.decode(packet)
        except av.error.InvalidDataError:
            if time is None:  # a recording may begin between keyframes
                continue
            raise ClipError(f"its video is damaged after {time:.2f} s") from None
        for frame in frames:
            stamp = heapq.heappop(pending) if pending else frame.pts
            if stamp is None and (stamp := frame.dts) is None:
                continue
            time = stamp * tick - media.origin
            yield time, frame


def _geometry(frame: av.VideoFrame, stream: av.VideoStream) -> Geometry:
    check_size(frame.width, frame.height)
    turn = None
    # `frame.rotation` leaves out mirroring.
    if (side := frame.side_data.get("DISPLAYMATRIX")) is not None:
        matrix = np.frombuffer(bytes(side), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
        if np.linalg.det(matrix):
            turn = matrix / np.linalg.norm(matrix, axis=0)
    return Geometry.of(frame.width, frame.height, float(stream.sample_aspect_ratio or 1), turn)


class Video(Scanner):
    """Rows of `Frame`."""

    kind = "video"
    dtype = None
    reads = ("video",)
    empty = "no video"

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        cv2.setNumThreads(0)
        times = timeline(clip)
        part = times.within(clip)
        if part.start >= part.stop:
            length = containers.probe(clip.path, clip.fps).duration or 0
            if (clip.start or 0) >= max(length, times.ends[-1]):
                raise outside(clip, max(length, times.ends[-1]))
            return
        span = (float(times.starts[part.start]), float(times.ends[part.stop - 1]))
        if is_pictures(clip.path):
            yield from self._pictures(clip, times, span)
            return
        before = [stamp for time, stamp in times.keyframes if time <= span[0] + INSTANT]
        # Where a container seeks past the keyframe asked for, try the one before, then the start.
        for seek in (*before[1:][:-3:-1], None):
            rows = self._frames(clip, times, span, seek)
            first = next(rows, None)
            if first and (seek is None or first.start <= span[0] + INSTANT):
                yield first
                yield from rows
                return
        raise ClipError("its video is damaged: no frame could be decoded")

    def _frames(
        self, clip: Clip, times: Timeline, span: tuple[float, float], seek: int | None
    ) -> Iterator[Row]:
        with open_media(clip.path) as media:
            assert media.video is not None
            size, geometry, previous = None, None, -math.inf
            for time, frame in _decode(media, seek):
                if time >= span[1] - INSTANT:
                    return
                if time < span[0] - INSTANT or time <= previous:
                    continue
                if frame.is_corrupt:
                    raise ClipError(f"its video is damaged at {time:.2f} s")
                if geometry is None or size != (frame.width, frame.height):
                    size, geometry = (frame.width, frame.height), _geometry(frame, media.video)
                end = times.ends[np.searchsorted(times.starts, time + INSTANT) - 1]
                previous = time
                yield Row(Frame.decoded(frame, geometry, span), time, float(end))

    def _pictures(self, clip: Clip, times: Timeline, span: tuple[float, float]) -> Iterator[Row]:
        part = times.within(clip)
        files = containers.pictures(clip.path, clip.fps)[part]
        for file, start, end in zip(files, times.starts[part], times.ends[part], strict=True):
            containers.picture_size(file)
            image = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR_RGB)
            if image is None:
                raise ClipError(f"{file.name} is damaged")
            geometry = Geometry.of(image.shape[1], image.shape[0])
            yield Row(Frame([image], geometry, span), float(start), float(end))
