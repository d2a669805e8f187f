"""Which frames of a face track become rows."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from ...pipeline import Options, Row
from ..media.frame import Frame
from .alignment import View

ENTROPY_SIDE = 224
Render = Callable[[View], np.ndarray]


def entropy(view: View) -> float:
    """Bits in the grey histogram of the face, at a fixed size so that crops of any size agree."""
    image = view.image(ENTROPY_SIDE, ENTROPY_SIDE, grey=True)
    counts = cv2.calcHist([image], [0], None, [256], [0, 256])
    shares = counts[counts > 0] / ENTROPY_SIDE**2
    return float(-(shares * np.log2(shares)).sum())


def tick(frame: Frame, time: float, per_second: float) -> int:
    """Counted from the clip's first frame. Containers round times to the millisecond."""
    return math.floor((time - frame.span[0] + 1e-3) * per_second)


class Single(Options):
    def choose(self, views: Iterable[View]) -> Iterable[View]:
        raise NotImplementedError

    def rows(self, views: Iterable[View], render: Render) -> Iterator[Row]:
        return (Row(render(view), view.start, view.end) for view in self.choose(views))


class Stretches(Single):
    """One frame from each of `count` equal stretches of time. One with no face gives none."""

    count: int = Field(default=16, ge=1)

    def index(self, view: View) -> float:
        first, last = view.frame.span
        return self.count * ((view.start + view.end) / 2 - first) / (last - first)

    def merit(self, view: View) -> float:
        raise NotImplementedError

    def choose(self, views: Iterable[View]) -> Iterable[View]:
        stretches = groupby(views, key=lambda view: int(self.index(view)))
        return (max(stretch, key=self.merit) for _, stretch in stretches)


class Entropy(Stretches):
    method: Literal["entropy"] = "entropy"

    def merit(self, view: View) -> float:
        return entropy(view)


class Uniform(Stretches):
    method: Literal["uniform"] = "uniform"

    def merit(self, view: View) -> float:
        return -abs(self.index(view) % 1 - 0.5)


class Rate(Single):
    """The first frame in each tick of a clock."""

    method: Literal["rate"] = "rate"
    per_second: float = Field(default=5.0, gt=0)

    def choose(self, views: Iterable[View]) -> Iterable[View]:
        ticks = groupby(views, key=lambda view: tick(view.frame, view.start, self.per_second))
        return (next(group) for _, group in ticks)


class All(Single):
    method: Literal["all"] = "all"

    def choose(self, views: Iterable[View]) -> Iterable[View]:
        return views


class Keyframes(Single):
    """The first frame of each shot, then each that differs enough from the last one taken."""

    method: Literal["keyframes"] = "keyframes"
    change: float = Field(default=0.03, gt=0, le=1)
    """The mean change of a pixel, as a share of the range from black to white."""
    min_gap: float = Field(default=0.2, ge=0)
    """Seconds."""

    def choose(self, views: Iterable[View]) -> Iterable[View]:
        for _, shot in groupby(views, key=lambda view: view.shot):
            last, taken = None, -math.inf
            for view in shot:
                if view.start - taken < self.min_gap:
                    continue
                image = view.image(32, 32, grey=True)
                if last is None or cv2.absdiff(image, last).mean() >= 255 * self.change:
                    last, taken = image, view.start
                    yield view


class Windows(Options):
    """Runs of frames that cross neither a cut nor a gap in the track.

    The last window of a run ends with it, overlapping the one before. A run that is shorter than
    a window repeats its last frame.
    """

    method: Literal["windows"] = "windows"
    length: int = Field(default=16, ge=1, le=256)
    stride: int = Field(default=1, ge=1)
    """Every how many frames one is taken."""
    hop: int | None = Field(default=None, ge=1)
    """Taken frames from one window's start to the next; by default `length`."""

    def rows(self, views: Iterable[View], render: Render) -> Iterator[Row]:
        for _, run in groupby(views, key=lambda view: view.run):
            held: deque[Row] = deque(maxlen=self.length)
            due, fresh = self.length, False
            for _, group in groupby(enumerate(run), key=lambda pair: pair[0] // self.stride):
                first, *skipped = (view for _, view in group)
                held.append(Row(render(first), first.start, [first, *skipped][-1].end))
                due, fresh = due - 1, True
                if not due:
                    yield self._window(held)
                    due, fresh = self.hop or self.length, False
            if fresh:
                yield self._window(held)

    def _window(self, held: deque[Row]) -> Row:
        images = [row.value for row in held] + [held[-1].value] * (self.length - len(held))
        return Row(np.stack(images), held[0].start, held[-1].end)


Selection = Annotated[
    Entropy | Uniform | Rate | All | Keyframes | Windows, Field(discriminator="method")
]
