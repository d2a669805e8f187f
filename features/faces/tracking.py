"""Following one person through a shot."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ...pipeline import Row
from .boxes import centres, distances, overlaps, sides, squared, steadied
from .detectors import Detector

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
PATCH, SAME_PICTURE = 64, 0.985  # a face is unchanged if it correlates so well at this size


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


class ShotTracker:
    def __init__(self, detector: Detector, interval: float, side: str | None) -> None:
        self.detector, self.interval, self.side = detector, interval, side
        self.state: TrackState | None = None
        self.block: list[Row] = []
        self.detections: dict[int, np.ndarray] = {}

    def track(self, frames: Iterable[Row]) -> Iterator[tuple[Row, np.ndarray | None]]:
        """Each frame of one shot with the person's face, or None where it is not seen."""
        held = 0
        for row in frames:
            self.block.append(row)
            held += row.value.nbytes
            # Once somebody is followed, frames are only held to fill in before a new sighting.
            enough = LOOK_AHEAD_SECONDS if self.state is None else 0 if self.state.visible else 1
            if held >= LOOK_AHEAD_BYTES or row.end - self.block[0].start >= enough:
                yield from self._resolve_block()
                held = 0
        if self.block:
            yield from self._resolve_block()

    def _resolve_block(self) -> Iterator[tuple[Row, np.ndarray | None]]:
        faces: list[np.ndarray | None] = [None] * len(self.block)
        if self.state is not None:
            self._follow(self.state, range(len(faces)), faces)
        elif chosen := self._choose():
            first, self.state = chosen
            faces[first] = self.state.face
            self._follow(replace(self.state), range(first - 1, -1, -1), faces)
            self._follow(self.state, range(first + 1, len(faces)), faces)
        block, self.block, self.detections = self.block, [], {}
        return zip(block, faces, strict=True)

    def _detect(self, index: int) -> np.ndarray:
        if index not in self.detections:
            self.detections[index] = self.detector.detect(self.block[index].value)
        return self.detections[index]

    def _confident(self, faces: np.ndarray) -> np.ndarray:
        """Drop detections of low confidence, which are often shelves or fabric."""
        return faces[faces[:, 4] >= self.detector.min_confidence]

    def _trust(self, face: np.ndarray) -> float:
        """From near 0 for a face that is only just sure, to 1. A profile counts half."""
        trust = (
            0.05
            + ((face[4] - self.detector.min_confidence) / (1 - self.detector.min_confidence)) ** 2
        )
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
                off_centre = np.abs(centres(face) / frame - 0.5) @ [1, 0.5]
                person.sightings[index] = face
                person.prominence += sides(face).mean() * (1 - off_centre) * self._trust(face)
        return people

    def _changes(self, person: Person) -> bool:
        """False for a face that looks the same whenever it is seen, such as a portrait."""
        (first, face), *later = person.sightings.items()
        side, margin = PATCH, PATCH // 8
        template = self.block[first].value.region(squared(face), side, side, grey=True)
        for index, seen in later:
            # Free to shift, since both a camera and a detector's box shake.
            box = squared(face, 1 + 2 * margin / side) + np.tile(centres(seen) - centres(face), 2)
            around = self.block[index].value.region(
                box, side + 2 * margin, side + 2 * margin, grey=True
            )
            if cv2.matchTemplate(around, template, cv2.TM_CCOEFF_NORMED).max() < SAME_PICTURE:
                return True
        return False

    def _on_side(self, face: np.ndarray) -> bool:
        across = centres(face)[0] / self.block[0].value.width
        return self.side is None or (across < 0.55 if self.side == "left" else across > 0.45)

    def _choose(self) -> tuple[int, TrackState] | None:
        people = self._find_people(self.interval)
        if not people and self.detector.retries:
            people = self._find_people(min(RETRY_SECONDS, self.interval))
        living = [
            p for p in people if len(people) > 1 and len(p.sightings) > 1 and self._changes(p)
        ]
        seen_once = [person for person in people if len(person.sightings) == 1]
        candidates = living + seen_once if living and not self.side else people
        best = max((person.score for person in candidates), default=0)
        eligible = [person for person in candidates if person.score >= best / 8]
        if self.side and len(eligible) > 1:
            pair = sorted(eligible, key=lambda person: -person.score)[:2]
            eligible = [
                (min if self.side == "left" else max)(pair, key=lambda p: centres(p.face)[0])
            ]
        else:
            eligible = [person for person in eligible if self._on_side(person.face)]
        if not eligible:
            return None
        main = max(eligible, key=lambda person: person.score)
        first = next(iter(main.sightings))
        # Count a face as another person only if it shares a frame with the main face.
        others = [
            next(iter(person.sightings.values()))[:4]
            for person in people
            if person is not main and person.sightings.keys() & main.sightings.keys()
        ]
        start = self.block[first].start
        return first, TrackState(
            main.sightings[first], np.reshape(others, (-1, 4)), True, start, start
        )

    def _follow(self, state: TrackState, indices: range, faces: list[np.ndarray | None]) -> None:
        for index in indices:
            row = self.block[index]
            face = self._refine(index, state.face) if state.visible else None
            wait = RETRY_SECONDS if face is None and self.detector.retries else self.interval
            just_lost = state.visible and face is None
            if just_lost or index in self.detections or abs(row.start - state.looked) >= wait:
                state.looked = row.start
                face = self._recognise(state, face, self._detect(index), row.start)
            state.visible, faces[index] = face is not None, face
            if face is not None:
                state.face, state.seen = face, row.start
                if self.detector.retries:
                    self._fill_back(index, -indices.step, faces)

    def _refine(self, index: int, face: np.ndarray) -> np.ndarray | None:
        refined = self.detector.refine(self.block[index].value, face)
        near = refined is not None and overlaps(refined, face) > 0.3
        return steadied(face, refined) if refined is not None and near else None

    def _fill_back(self, index: int, step: int, faces: list[np.ndarray | None]) -> None:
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
            and (distance < NEAR or self._on_side(face))
        )
