"""The video source: a clip's frames in order, each with its true times."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Self

import av.error
import cv2
import numpy as np

from ...data_manifests import Clip
from ...pipeline import ClipError, Row, Scanner
from . import container as containers
from .container import Media, check_size, is_pictures, open_media, outside
from .frame import Frame, Geometry
from .timeline import INSTANT, Timeline, sampled_frames, stamped, timeline

PROGRESSIVE = 1  # FFmpeg's number for the field order of video that is not interlaced
Span = tuple[float, float]
Frames = Iterator[tuple[int, float, Frame]]
"""Each frame with its number in the timeline and its start."""


def _decode(
    media: Media, seek: int | None, delay: int | None, is_wanted: Callable[[float], bool]
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Pictures whose times are not wanted may be left out, if no other picture refers to them."""
    stream = media.video
    assert stream is not None
    stream.cctx.thread_count = 1
    # In progressive H.264 with display times, skipping a packet never affects another picture.
    codec = stream.cctx
    can_skip = codec.name == "h264" and codec.field_order == PROGRESSIVE and delay is None
    waiting: deque[float] = deque()
    time, keyframe_seen = None, seek is None
    for packet, due in stamped(media, delay, seek):
        keyframe_seen |= packet.is_keyframe and (delay is None or packet.dts is not None)
        # An empty packet with a time repeats a picture. One without ends the stream.
        if not keyframe_seen or (not packet.size and packet.pts is not None):
            continue
        if can_skip:
            codec.skip_frame = "DEFAULT" if due is None or is_wanted(due) else "NONREF"
        try:
            frames = stream.decode(packet)
        except av.error.InvalidDataError:
            if time is None:  # a recording may begin between keyframes
                continue
            raise ClipError(f"its video is damaged after {time:.2f} s") from None
        if delay is not None and due is not None:
            waiting.append(due)
            # The decoder holds back this many pictures. Any older packet gave none.
            while len(waiting) > codec.reorder_depth + max(1, len(frames)):
                waiting.popleft()
        for frame in frames:
            if waiting:
                yield (time := waiting.popleft()), frame
            elif delay is None and frame.time is not None:
                yield (time := frame.time - media.origin), frame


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
    unhashed = ("every_frame",)

    every_frame: bool = True
    """False asks for only the sampled frames. Other frames still come if another feature of the
    run reads them, so the reader must check `Frame.is_sampled`."""

    def merged(self, other: Self) -> Self:
        return self if self.every_frame else other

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
        sampled = sampled_frames(times, part)
        wanted = range(part.start, part.stop) if self.every_frame else sampled
        read = self._pictures if is_pictures(clip.path) else self._video
        for number, start, frame in read(clip, times, span, wanted):
            frame.number, frame.is_sampled = number, number in sampled
            yield Row(frame, start, float(times.ends[number]))

    def _video(self, clip: Clip, times: Timeline, span: Span, wanted: Collection[int]) -> Frames:
        before = [stamp for time, stamp in times.keyframes if time <= span[0] + INSTANT]
        if times.delay is not None:  # pictures just after a seek cannot be counted for sure
            before = before[:-1]
        # Where a container seeks past the keyframe asked for, try the one before, then the start.
        for seek in (*before[1:][:-3:-1], None):
            frames = self._frames(clip, times, span, wanted, seek)
            first = next(frames, None)
            if first and (seek is None or first[1] <= span[0] + INSTANT):
                yield first
                yield from frames
                return
        raise ClipError("its video is damaged: no frame could be decoded")

    def _frames(
        self, clip: Clip, times: Timeline, span: Span, wanted: Collection[int], seek: int | None
    ) -> Frames:
        with open_media(clip.path) as media:
            assert media.video is not None
            size, geometry, previous = None, None, -math.inf
            decoded = _decode(media, seek, times.delay, lambda at: times.number_at(at) in wanted)
            for time, frame in _showing_from(span[0], decoded):
                if time >= span[1] - INSTANT:
                    return
                if time <= previous:
                    continue
                if frame.is_corrupt:
                    raise ClipError(f"its video is damaged at {time:.2f} s")
                if geometry is None or size != (frame.width, frame.height):
                    size, geometry = (frame.width, frame.height), _geometry(frame, media.video)
                previous = time
                if (number := times.number_at(time)) in wanted:
                    yield number, time, Frame.decoded(frame, geometry, span)

    def _pictures(self, clip: Clip, times: Timeline, span: Span, wanted: Collection[int]) -> Frames:
        files = containers.pictures(clip.path, clip.fps)
        for number in sorted(wanted):
            containers.check_picture(files[number])
            image = cv2.imdecode(np.fromfile(files[number], np.uint8), cv2.IMREAD_COLOR_RGB)
            if image is None:
                raise ClipError(f"{files[number].name} is damaged")
            geometry = Geometry.of(image.shape[1], image.shape[0])
            yield number, float(times.starts[number]), Frame([image], geometry, span)
