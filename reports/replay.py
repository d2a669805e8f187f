"""A stored face track played over its recording. Nothing is detected again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from ..data_manifests import Clip
from ..features.images.alignment import REACH, View
from ..features.images.crops import Crops
from ..features.images.selection import Windows, entropy
from ..features.media.timeline import INSTANT, timeline
from ..features.media.video import Video
from ..pipeline import Row, Rows
from .plots import SIDE, photograph, runs_of, spread

SHEET_FRAMES, SHEET_SIDE = 12, 320
MOST_CROPS, CROP_SIDE = 16, 128
# A longer clip is decoded only around the frames that are shown.
MOST_FRAMES_DECODED = 1000


class Picture(NamedTuple):
    address: str
    time: float
    box: str = ""
    """The tracked box and its landmarks, as SVG paths."""
    landmarks: str = ""


@dataclass
class FrameChoice:
    """The frames that some features were computed from."""

    spec: Crops
    names: list[str]
    spans: np.ndarray | None
    """Start and end of each chosen frame or window; None where only their mean is stored."""
    crops: list[Picture] = field(default_factory=list)

    @property
    def windows(self) -> bool:
        return isinstance(self.spec.select, Windows)

    def shown(self) -> np.ndarray:
        if self.spans is None:
            return np.zeros(0)
        return self.spans[spread(len(self.spans), MOST_CROPS), 0]


@dataclass
class Replay:
    frames: list[Picture]
    entropy: np.ndarray
    """For each frame; not a number where there is no face, or it was not decoded."""
    fully_decoded: bool


def _picture(frame: Row, face: np.ndarray | None) -> Picture:
    size = np.array([frame.value.width, frame.value.height])
    address = photograph(frame.value.scaled(min(1, SHEET_SIDE / size.max())))
    if face is None:
        return Picture(address, frame.start)
    points = np.concatenate([face[:4], face[5:-1]]).reshape(-1, 2) * SIDE / size
    (left, top), (right, bottom), *landmarks = points.clip(0, SIDE).round().astype(int).tolist()
    box = f"M{left} {top}H{right}V{bottom}H{left}z"
    return Picture(address, frame.start, box, "".join(f"M{x} {y}h0" for x, y in landmarks))


def _crop(spec: Crops, view: View) -> Picture:
    image = spec.render(view)
    if spec.size > CROP_SIDE:
        image = cv2.resize(image, (CROP_SIDE, CROP_SIDE), interpolation=cv2.INTER_AREA)
    return Picture(photograph(image), view.start)


class _Player:
    def __init__(self, clip: Clip, track: Rows) -> None:
        self.clip, self.track = clip, track
        if len(track):
            self.starts, self.ends = track.start, track.end
        else:
            times = timeline(clip)
            inside = times.within(clip)
            self.starts, self.ends = times.starts[inside], times.ends[inside]
        self.fully_decoded = len(self.starts) <= MOST_FRAMES_DECODED
        self.wanted = set(spread(len(self.starts), SHEET_FRAMES).tolist())
        self.sheet: dict[int, Picture] = {}

    def index(self, time: float) -> int:
        return int(np.searchsorted(self.starts, time + INSTANT)) - 1

    def stretches(self, indices: set[int], reach: int) -> list[slice]:
        needed = np.full(len(self.starts), self.fully_decoded)
        for index in indices:
            needed[max(0, index - reach) : index + reach + 1] = True
        return [slice(first, last + 1) for first, last in zip(*runs_of(needed), strict=True)]

    def frames(self, part: slice) -> Iterator[Row]:
        """Decode these frames, and keep those that the contact sheet shows."""
        span = {"start": float(self.starts[part][0]), "end": float(self.ends[part][-1])}
        for frame in Video().scan(self.clip if self.fully_decoded else replace(self.clip, **span)):
            if (index := self.index(frame.start)) in self.wanted:
                self.wanted.remove(index)
                seen = len(self.track) and self.track.valid[index]
                self.sheet[index] = _picture(frame, self.track.values[index] if seen else None)
            yield frame

    def views(self, spec: Crops, part: slice) -> Iterator[View]:
        arrays = (self.track.values, self.starts, self.ends, self.track.valid)
        return spec.views(map(Row, *(a[part] for a in arrays), strict=True), self.frames(part))


def replay(
    clip: Clip, track: Rows, choices: Sequence[FrameChoice], default: Crops | None
) -> Replay:
    """Make the contact sheet, measure each frame's entropy, and fill in the crops of `choices`.

    Entropy is measured with the margin of the first choice, or else with that of `default`.
    """
    player = _Player(clip, track)
    bits = np.full(len(player.starts), np.nan)
    framings: dict[float, tuple[Crops, list[FrameChoice]]] = {}
    for choice in choices:
        if choice.spans is None and player.fully_decoded:
            views = player.views(choice.spec, slice(None))
            chosen = choice.spec.select.rows(views, lambda _: bits[:0])
            choice.spans = np.array([(row.start, row.end) for row in chosen]).reshape(-1, 2)
        framings.setdefault(choice.spec.margin, (choice.spec, []))[1].append(choice)
    if default and len(track) and not framings:
        framings[default.margin] = default, []
    for turn, (spec, sharing) in enumerate(framings.values()):
        shown = [{player.index(time) for time in choice.shown()} for choice in sharing]
        # A crop is steadied by the frames around it, so those are decoded too.
        for part in player.stretches(player.wanted.union(*shown), REACH):
            for view in player.views(spec, part):
                index = player.index(view.start)
                if not turn:
                    bits[index] = entropy(view)
                for choice, indices in zip(sharing, shown, strict=True):
                    if index in indices:
                        choice.crops.append(_crop(choice.spec, view))
    if player.wanted:
        for part in player.stretches(player.wanted, 0):
            for _ in player.frames(part):
                pass
    return Replay([player.sheet[n] for n in sorted(player.sheet)], bits, player.fully_decoded)
