"""From a face track to square views of the face that are level and steady."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import cv2
import numpy as np

from ...pipeline import Row
from ..faces.interpolation import with_frames
from ..media.frame import Frame

# Poses are averaged over the frames on both sides, so that smoothing causes no lag.
REACH = 6
# Gaussian widths in seconds for centre, size and tilt: a head moves faster than it grows.
SMOOTHING = np.array([0.05, 0.05, 0.15, 0.15, 0.1, 0.1])
# How far the middle of a crop is below the eyes, as a share of its side.
BELOW_EYES = 0.11


@dataclass
class View:
    """A face in one frame. Pixels are cropped only when `image` is called."""

    frame: Frame
    start: float
    end: float
    shot: int
    run: int
    """Changes at each cut, and each time that the face is lost."""
    nearby: list[tuple[float, np.ndarray]]
    """The times and poses of the frames around this one."""

    @cached_property
    def pose(self) -> np.ndarray:
        """Centre, width and height, and the direction of the line through the eyes."""
        times, poses = (np.array(part) for part in zip(*self.nearby, strict=True))
        weights = np.exp(-0.5 * ((times[:, None] - self.start) / SMOOTHING) ** 2)
        return (weights * poses).sum(axis=0) / weights.sum(axis=0)

    def image(
        self, width: int, height: int, grey: bool = False, interpolation: int = cv2.INTER_LINEAR
    ) -> np.ndarray:
        x, y, wide, tall, along_x, along_y = self.pose.tolist()
        length = max(abs(complex(along_x, along_y)), 1e-9)
        cos, sin = along_x / length, along_y / length
        matrix = np.array(
            [
                [cos * wide / width, -sin * tall / height, x - (cos * wide - sin * tall) / 2],
                [sin * wide / width, cos * tall / height, y - (sin * wide + cos * tall) / 2],
                [0, 0, 1],
            ]
        )
        return self.frame.cut(matrix, width, height, grey, interpolation)


def pose_of(face: list[float], margin: float | None) -> np.ndarray:
    """With no margin the box is taken as it is; otherwise it is made square, and grown."""
    left, top, right, bottom = face[:4]
    centre, along = complex(left + right, top + bottom) / 2, 1 + 0j
    if margin is None:
        return np.array([centre.real, centre.imag, right - left, bottom - top, 1, 0])
    side = max(right - left, bottom - top) * (1 + margin)
    if len(face) > 6:
        one, other, _, *mouth = (complex(*face[at : at + 2]) for at in range(5, 15, 2))
        eyes, along = (one + other) / 2, other - one
        # In profile the eyes nearly coincide, and the line down to the mouth says more.
        upright = (sum(mouth) / 2 - eyes) * -1j
        along += 3 * max(0, 0.25 * side - abs(along)) * upright / max(abs(upright), 1e-9)
        along /= max(abs(along), 1e-9)
        centre = eyes + along * complex(((centre - eyes) / along).real, BELOW_EYES * side)
    return np.array([centre.real, centre.imag, side, side, along.real, along.imag])


def views(faces: Iterable[Row], frames: Iterable[Row], margin: float | None) -> Iterator[View]:
    """A view for each of these frames that has the face."""
    pairs = with_frames(faces, frames)
    runs = groupby(pairs, key=lambda pair: (pair[0].valid, int(pair[0].value[-1])))
    for run, ((valid, shot), group) in enumerate(runs):
        if not valid:
            continue
        waiting: deque[View] = deque()
        recent: deque[tuple[float, np.ndarray]] = deque(maxlen=REACH + 1)
        for face, frame in group:
            recent.append((face.start, pose_of(face.value.tolist(), margin)))
            for view in waiting:
                view.nearby.append(recent[-1])
            if frame is not None:
                waiting.append(View(frame, face.start, face.end, shot, run, list(recent)))
            if waiting and waiting[0].start <= recent[0][0] and len(recent) > REACH:
                yield waiting.popleft()
        yield from waiting
