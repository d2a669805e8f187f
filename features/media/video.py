"""The video source: a clip's frames in order, each with its true times."""

import math
from collections import deque
from collections.abc import Iterator

import av.error
import cv2
import numpy as np

from ...data_manifests import Clip
from ...pipeline import ClipError, Row, Scanner
from . import container as containers
from .container import Media, check_size, is_pictures, open_media, outside
from .frame import Frame, Geometry
from .timeline import INSTANT, Timeline, stamped, timeline


def _decode(
    media: Media, seek: int | None, delay: int | None
) -> Iterator[tuple[float, av.VideoFrame]]:
    stream = media.video
    assert stream is not None
    stream.thread_count = 1
    waiting: deque[float] = deque()
    time, keyframe_seen = None, seek is None
    for packet, due in stamped(media, delay, seek):
        keyframe_seen |= packet.is_keyframe and (delay is None or packet.dts is not None)
        # An empty packet with a time repeats a picture. One without ends the stream.
        if not keyframe_seen or (not packet.size and packet.pts is not None):
            continue
        try:
            frames = stream.decode(packet)
        except av.error.InvalidDataError:
            if time is None:  # a recording may begin between keyframes
                continue
            raise ClipError(f"its video is damaged after {time:.2f} s") from None
        if delay is not None and due is not None:
            waiting.append(due)
            # The decoder holds back this many pictures. Any older packet gave none.
            while len(waiting) > stream.codec_context.reorder_depth + max(1, len(frames)):
                waiting.popleft()
        for frame in frames:
            if waiting or (delay is None and frame.time is not None):
                time = waiting.popleft() if waiting else frame.time - media.origin
                yield time, frame


def _showing_from(
    start: float, frames: Iterator[tuple[float, av.VideoFrame]]
) -> Iterator[tuple[float, av.VideoFrame]]:
    """If no picture is coded at `start`, the one before is still showing then."""
    earlier = None
    for time, frame in frames:
        if time >= start - INSTANT:
            if earlier is not None and time > start + INSTANT:
                yield start, earlier
            yield time, frame
            yield from frames
            return
        earlier = frame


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
    version = 2
    dtype = None
    reads = ("video",)
    empty = "no video"

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        if not clip.path:
            return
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
        if times.delay is not None:  # pictures just after a seek cannot be counted for sure
            before = before[:-1]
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
            for time, frame in _showing_from(span[0], _decode(media, seek, times.delay)):
                if time >= span[1] - INSTANT:
                    return
                if time <= previous:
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
            containers.check_picture(file)
            image = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR_RGB)
            if image is None:
                raise ClipError(f"{file.name} is damaged")
            geometry = Geometry.of(image.shape[1], image.shape[0])
            yield Row(Frame([image], geometry, span), float(start), float(end))
