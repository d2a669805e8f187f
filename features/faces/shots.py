"""Cuts between shots."""

from collections import deque
from collections.abc import Iterable, Iterator

import cv2

from ...pipeline import Row

# Mean change of a thumbnail's pixel, out of 255.
LEAST_CHANGE = 10.0
CERTAIN_CHANGE = 45.0
TIMES_USUAL = 3.0


def with_shots(frames: Iterable[Row]) -> Iterator[tuple[int, Row]]:
    """Each frame with its shot's number. A cut changes the picture far more than motion has."""
    shot, previous, size = 0, None, None
    recent: deque[float] = deque(maxlen=4)
    for row in frames:
        thumbnail = row.value.thumbnail()
        if previous is not None:
            change = cv2.norm(thumbnail, previous, cv2.NORM_L1) / thumbnail.size
            usual = max(recent, default=LEAST_CHANGE / 2)
            sudden = change > min(CERTAIN_CHANGE, max(LEAST_CHANGE, TIMES_USUAL * usual))
            if sudden or size != (row.value.width, row.value.height):
                shot += 1
            else:
                recent.append(change)
        previous, size = thumbnail, (row.value.width, row.value.height)
        yield shot, row
