"""Following the main person, or everyone, through a shot."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ...pipeline import Row
from .boxes import centres, distances, overlaps, sides, steadied
from .detectors import Detector

# Mean change of a thumbnail's pixel, out of 255.
LEAST_CHANGE = 10.0
CERTAIN_CHANGE = 45.0
TIMES_USUAL = 3.0
# The main face is chosen from this much of a shot, which is all that is held in memory.
LOOK_AHEAD_SECONDS = 4.0
LOOK_AHEAD_BYTES = 160 << 20
RETRY_SECONDS = 0.12
# In face widths: how far the same person may be from where they were last seen.
NEAR, WIDTHS_PER_SECOND = 1.5, 3.0
# The same for the logarithm of their size.
GROWTH, GROWTH_PER_SECOND = 0.3, 0.15
# The fewest detections in a shot before its main face is chosen.
FEWEST_LOOKS = 3
MOST_OTHERS = 16
STILL_UPRIGHT = 0.995  # a face that was upright, and has this confidence, is not checked again

Track = list[np.ndarray | None]
"""A face for each frame of a block, or None where it is not seen."""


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


@dataclass
class Person:
    sightings: dict[int, np.ndarray] = field(default_factory=dict)
    """Faces by frame, in order."""
    prominence: float = 0.0
    """Size, centrality and confidence, summed over the sightings."""

    @property
    def score(self) -> float:
        """Weighs persistence heavily, because a large false detection seldom recurs."""
        return self.prominence * len(self.sightings)

    @property
    def face(self) -> np.ndarray:
        return next(reversed(self.sightings.values()))


@dataclass
class TrackState:
    """The tracker's state at one frame: the person followed, and everyone else."""

    face: np.ndarray
    others: np.ndarray
    visible: bool
    looked: float
    """When the last full detection ran."""
    seen: float


class Tracker:
    """What following one person and following everyone share. Frames are held a block at a time."""

    patience = math.inf
    """For how many seconds a lost face is sought between the usual detections."""

    def __init__(self, detector: Detector, interval: float) -> None:
        self.detector, self.interval = detector, interval
        self.block: list[Row] = []
        self.detections: dict[int, np.ndarray] = {}
        self.upright = np.zeros((0, 4))
        """The faces of the latest detection."""

    def _blocks(self, frames: Iterable[Row]) -> Iterator[list[Row]]:
        for row in frames:
            self.block.append(row)
            # The frames between sampled ones count too, since other features may be holding them.
            held = row.value.nbytes * (row.value.number - self.block[0].value.number + 1)
            if held >= LOOK_AHEAD_BYTES or row.end - self.block[0].start >= self._look_ahead():
                yield self.block
                self.block, self.detections = [], {}
        if self.block:
            yield self.block

    def _look_ahead(self) -> float:
        return LOOK_AHEAD_SECONDS

    def _detect(self, index: int) -> np.ndarray:
        if index not in self.detections:
            found = self.detector.detect(self.block[index].value)
            kept = [self._is_upright(index, face) for face in found]
            self.upright = self.detections[index] = found[np.array(kept, bool)]
        return self.detections[index]

    def _is_upright(self, index: int, face: np.ndarray) -> bool:
        is_known = face[4] > STILL_UPRIGHT and (overlaps(self.upright, face) > 0.5).any()
        return bool(is_known) or self.detector.is_upright(self.block[index].value, face)

    def _confident(self, faces: np.ndarray) -> np.ndarray:
        """Drop detections of low confidence, which are often shelves or fabric."""
        return faces[faces[:, 4] >= self.detector.min_confidence]

    def _trust(self, face: np.ndarray) -> float:
        """From near 0 for a face that is only just sure, to 1. A profile counts half."""
        least = self.detector.min_confidence
        trust = 0.05 + ((face[4] - least) / (1 - least)) ** 2
        if len(face) > 5:
            eyes_apart = np.linalg.norm(face[7:9] - face[5:7]) / sides(face)[0]
            trust *= np.interp(eyes_apart, [0.15, 0.35], [0.5, 1])
        return trust

    def _find_people(self, interval: float) -> list[Person]:
        """Everyone seen at these intervals, scored by size, centrality and persistence."""
        people: list[Person] = []
        looked = -math.inf
        if self.detector.retries:
            interval = min(interval, (self.block[-1].end - self.block[0].start) / FEWEST_LOOKS)
        for index, row in enumerate(self.block):
            if row.start - looked < interval:
                continue
            looked, frame = row.start, np.array([row.value.width, row.value.height])
            for face in self._confident(self._detect(index)):
                free = [person for person in people if index not in person.sightings]
                person = min(free, key=lambda p: float(distances(face, p.face)), default=None)
                if person is None or distances(face, person.face) > NEAR:
                    people.append(person := Person())
                off_centre = float(np.abs(centres(face) / frame - 0.5) @ [1, 0.5])
                person.sightings[index] = face
                person.prominence += (
                    float(sides(face).mean()) * (1 - off_centre) * self._trust(face)
                )
        return people

    def _people(self) -> list[Person]:
        people = self._find_people(self.interval)
        if not people and self.detector.retries:
            return self._find_people(min(RETRY_SECONDS, self.interval))
        return people

    def _start(self, person: Person, people: list[Person], first: int) -> tuple[TrackState, Track]:
        """Follow a person both ways through the block, from one of their sightings."""
        # Count a face as another person only if it shares a frame with this one.
        others = [
            next(iter(other.sightings.values()))[:4]
            for other in people
            if other is not person and other.sightings.keys() & person.sightings.keys()
        ]
        start, faces = self.block[first].start, self._blank()
        state = TrackState(person.sightings[first], np.reshape(others, (-1, 4)), True, start, start)
        faces[first] = state.face
        self._follow(replace(state), range(first - 1, -1, -1), faces)
        self._follow(state, range(first + 1, len(faces)), faces)
        return state, faces

    def _blank(self) -> Track:
        return [None] * len(self.block)

    def _follow(self, state: TrackState, indices: range, faces: Track) -> None:
        for index in indices:
            row = self.block[index]
            face = self._refine(index, state.face) if state.visible else None
            seeking = face is None and abs(row.start - state.seen) < self.patience
            wait = RETRY_SECONDS if seeking and self.detector.retries else self.interval
            just_lost = state.visible and face is None
            if just_lost or index in self.detections or abs(row.start - state.looked) >= wait:
                state.looked = row.start
                found = self._detect(index)
                # A face that turns over slowly is still refined when it is no longer detected.
                if face is not None and not (overlaps(found, face) > 0.5).any():
                    face = face if self.detector.is_upright(row.value, face) else None
                face = self._recognise(state, face, found, row.start)
            state.visible, faces[index] = face is not None, face
            if face is not None:
                state.face, state.seen = face, row.start
                if self.detector.retries:
                    self._fill_back(index, -indices.step, faces)

    def _refine(self, index: int, face: np.ndarray) -> np.ndarray | None:
        refined = self.detector.refine(self.block[index].value, face)
        near = refined is not None and overlaps(refined, face) > 0.3
        return steadied(face, refined) if refined is not None and near else None

    def _fill_back(self, index: int, step: int, faces: Track) -> None:
        """After a face is found again, track it backwards through the frames that lack it."""
        while 0 <= index + step < len(faces) and faces[index + step] is None:
            if (face := faces[index]) is None:
                return
            index += step
            faces[index] = self._refine(index, face)

    def _recognise(
        self, state: TrackState, refined: np.ndarray | None, found: np.ndarray, now: float
    ) -> np.ndarray | None:
        """Pick the followed person among the detected faces, and remember the others."""
        if refined is not None and self.detector.retries:
            apart = 1 - overlaps(found, refined)
            mine = apart < 0.7
        else:
            refined, apart = None, distances(found, state.face)
            mine = np.array([self._could_be(state, face, now) for face in found], bool)
        best = int(np.where(mine, apart, math.inf).argmin()) if mine.any() else None
        face = refined if best is None else found[best]
        if refined is not None and best is not None:
            face = steadied(refined, found[best])
        if face is not None:
            others = self._confident(found[overlaps(found, face, of_smaller=True) < 0.5])[:, :4]
            unseen = [box for box in state.others if not (distances(others, box) < NEAR).any()]
            state.others = np.vstack([others, *unseen])[:MOST_OTHERS]
        return face

    def _could_be(self, state: TrackState, face: np.ndarray, now: float) -> bool:
        distance = distances(face, state.face)
        if (distances(state.others, face) < distance).any():
            return False
        if distance < NEAR / 2:
            return True
        away = abs(now - state.seen)
        growth = abs(math.log(sides(face).mean() / sides(state.face).mean()))
        return bool(
            face[4] >= self.detector.min_confidence
            and distance < NEAR + WIDTHS_PER_SECOND * away
            and growth < GROWTH + GROWTH_PER_SECOND * away
        )
