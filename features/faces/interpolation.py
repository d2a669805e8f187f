"""From a face in some frames to a row for every frame, and back to the frames that were decoded."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...data_manifests import Clip
from ...pipeline import Remark, Row, Rows
from ..media.frame import Frame
from ..media.timeline import INSTANT, Timeline, timeline


class Sighting(NamedTuple):
    """What the tracker found in one frame."""

    number: int
    """The frame's index in the timeline."""
    values: np.ndarray
    """The face, and then the number of the shot."""
    valid: bool


def interpolated(clip: Clip, sightings: Iterable[Sighting | Remark]) -> Iterator[Rows | Remark]:
    """The face moves in a straight line between sightings, and stays put after the last."""
    last = None
    for item in sightings:
        if isinstance(item, Remark):
            yield item
            continue
        if last is not None:
            yield _between(timeline(clip), last, item)
        last = item
    if last is not None:
        times = timeline(clip)
        yield _between(times, last, last._replace(number=times.within(clip).stop))


def _between(times: Timeline, first: Sighting, second: Sighting) -> Rows:
    """The rows from the first sighting up to the second.

    Where the face is lost or the shot ends in between, nobody knows in which frame, so only the
    first row is valid.
    """
    starts, ends = (part[first.number : second.number] for part in (times.starts, times.ends))
    shares = (starts - starts[0]) / (ends[-1] - starts[0])
    values = first.values + shares[:, None] * (second.values - first.values)
    valid = np.full(len(starts), first.valid)
    if not (first.valid and second.valid and first.values[-1] == second.values[-1]):
        values[1:, :-1], values[:, -1], valid[1:] = 0, first.values[-1], False
    return Rows(values, starts, ends, valid)


def with_frames(faces: Iterable[Row], frames: Iterable[Row]) -> Iterator[tuple[Row, Frame | None]]:
    """Each row of a track with its frame, or with None if that frame is not among those given."""
    frames, frame = iter(frames), Row(None, -np.inf, -np.inf)
    for face in faces:
        while frame.start < face.start - INSTANT:
            frame = next(frames, Row(None, np.inf, np.inf))
        yield face, frame.value if frame.start <= face.start + INSTANT else None
