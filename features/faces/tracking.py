"""Following one person through a shot."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ...pipeline import Row
from .boxes import centres, distances, overlaps, sides, steadied
from .detectors import Detector

# The main face is chosen from this much of a shot, which is all that is held in memory.
LOOK_AHEAD_SECONDS = 4.0
LOOK_AHEAD_BYTES = 160 << 20
RETRY_SECONDS = 0.12
# In face widths: how far the same person may be from where they were last seen.
NEAR, WIDTHS_PER_SECOND = 1.5, 3.0
# The same for the logarithm of their size.
GROWTH, GROWTH_PER_SECOND = 0.3, 0.15
# However short a shot, it is looked at this often before its main face is chosen.
FEWEST_LOOKS = 3
MOST_OTHERS = 16


@dataclass
class Person:
    sightings: dict[int, np.ndarray] = field(default_factory=dict)
    """Faces by frame, in order."""
    prominence: float = 0.0
    """Size, centrality and confidence, summed over the sightings."""

    @property
    def score(self) -> float:
        """Persistence counts twice: a large false face is seldom seen again."""
        return self.prominence * len(self.sightings)

    @property
    def face(self) -> np.ndarray:
        return next(reversed(self.sightings.values()))


@dataclass
class Trail:
    """What is known at one frame about the person followed, and about everyone else."""

    face: np.ndarray
    others: np.ndarray
    visible: bool
    looked: float
    """When the last full detection ran."""
    seen: float


class ShotTracker:
    def __init__(self, detector: Detector, interval: float, side: str | None) -> None:
        self.detector, self.interval, self.side = detector, interval, side
        self.trail: Trail | None = None
        self.block: list[Row] = []
        self.detections: dict[int, np.ndarray] = {}

    def track(self, frames: Iterable[Row]) -> Iterator[tuple[Row, np.ndarray | None]]:
        """Each frame of one shot with the person's face, or None where it is not seen."""
        held = 0
        for row in frames:
            self.block.append(row)
            held += row.value.nbytes
            # Once somebody is followed, frames are only held to fill in before a new sighting.
            enough = LOOK_AHEAD_SECONDS if self.trail is None else 0 if self.trail.visible else 1
            if held >= LOOK_AHEAD_BYTES or row.end - self.block[0].start >= enough:
                yield from self._settle()
                held = 0
        if self.block:
            yield from self._settle()

    def _settle(self) -> Iterator[tuple[Row, np.ndarray | None]]:
        faces: list[np.ndarray | None] = [None] * len(self.block)
        if self.trail is not None:
            self._follow(self.trail, range(len(faces)), faces)
        elif chosen := self._choose():
            first, self.trail = chosen
            faces[first] = self.trail.face
            self._follow(replace(self.trail), range(first - 1, -1, -1), faces)
            self._follow(self.trail, range(first + 1, len(faces)), faces)
        block, self.block, self.detections = self.block, [], {}
        return zip(block, faces, strict=True)

    def _detect(self, place: int) -> np.ndarray:
        if place not in self.detections:
            self.detections[place] = self.detector.detect(self.block[place].value)
        return self.detections[place]

    def _sure(self, faces: np.ndarray) -> np.ndarray:
        """Shelves and fabric pass for faces now and then, but rarely with high confidence."""
        return faces[faces[:, 4] >= self.detector.sure]

    def _trust(self, face: np.ndarray) -> float:
        """From near 0 for a face that is only just sure, to 1. A profile counts half."""
        trust = 0.05 + ((face[4] - self.detector.sure) / (1 - self.detector.sure)) ** 2
        if len(face) > 5:
            eyes_apart = np.linalg.norm(face[7:9] - face[5:7]) / sides(face)[0]
            trust *= np.interp(eyes_apart, [0.15, 0.35], [0.5, 1])
        return trust

    def _survey(self, interval: float) -> list[Person]:
        """Everyone seen at these intervals, scored by size, centrality and persistence."""
        people: list[Person] = []
        looked = -math.inf
        if self.detector.retries:
            interval = min(interval, (self.block[-1].end - self.block[0].start) / FEWEST_LOOKS)
        for place, row in enumerate(self.block):
            if row.start - looked < interval:
                continue
            looked, frame = row.start, np.array([row.value.width, row.value.height])
            for face in self._sure(self._detect(place)):
                free = [person for person in people if place not in person.sightings]
                person = min(free, key=lambda p: float(distances(face, p.face)), default=None)
                if person is None or distances(face, person.face) > NEAR:
                    people.append(person := Person())
                off_centre = np.abs(centres(face) / frame - 0.5) @ [1, 0.5]
                person.sightings[place] = face
                person.prominence += sides(face).mean() * (1 - off_centre) * self._trust(face)
        return people

    def _on_side(self, face: np.ndarray) -> bool:
        across = centres(face)[0] / self.block[0].value.width
        return self.side is None or (across < 0.55 if self.side == "left" else across > 0.45)

    def _choose(self) -> tuple[int, Trail] | None:
        people = self._survey(self.interval)
        if not people and self.detector.retries:
            people = self._survey(min(RETRY_SECONDS, self.interval))
        best = max((person.score for person in people), default=0)
        eligible = [person for person in people if person.score >= best / 8]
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
        # Only somebody seen at the same time as them is surely somebody else.
        others = [
            next(iter(person.sightings.values()))[:4]
            for person in people
            if person is not main and person.sightings.keys() & main.sightings.keys()
        ]
        start = self.block[first].start
        return first, Trail(main.sightings[first], np.reshape(others, (-1, 4)), True, start, start)

    def _follow(self, trail: Trail, places: range, faces: list[np.ndarray | None]) -> None:
        for place in places:
            row = self.block[place]
            face = self._refine(place, trail.face) if trail.visible else None
            wait = RETRY_SECONDS if face is None and self.detector.retries else self.interval
            just_lost = trail.visible and face is None
            if just_lost or place in self.detections or abs(row.start - trail.looked) >= wait:
                trail.looked = row.start
                face = self._recognise(trail, face, self._detect(place), row.start)
            trail.visible, faces[place] = face is not None, face
            if face is not None:
                trail.face, trail.seen = face, row.start
                if self.detector.retries:
                    self._fill_back(place, -places.step, faces)

    def _refine(self, place: int, face: np.ndarray) -> np.ndarray | None:
        refined = self.detector.refine(self.block[place].value, face)
        near = refined is not None and overlaps(refined, face) > 0.3
        return steadied(face, refined) if refined is not None and near else None

    def _fill_back(self, place: int, step: int, faces: list[np.ndarray | None]) -> None:
        """A face that was found again may have been there since just after the last look."""
        while 0 <= place + step < len(faces) and faces[place + step] is None:
            if (face := faces[place]) is None:
                return
            place += step
            faces[place] = self._refine(place, face)

    def _recognise(
        self, trail: Trail, refined: np.ndarray | None, found: np.ndarray, now: float
    ) -> np.ndarray | None:
        """Which of the faces found is the person followed. The rest are remembered as others."""
        if refined is not None and self.detector.retries:
            apart = 1 - overlaps(found, refined)
            mine = apart < 0.7
        else:
            refined, apart = None, distances(found, trail.face)
            mine = np.array([self._could_be(trail, face, now) for face in found], bool)
        best = int(np.where(mine, apart, math.inf).argmin()) if mine.any() else None
        face = refined if best is None else found[best]
        if refined is not None and best is not None:
            face = steadied(refined, found[best])
        if face is not None:
            others = self._sure(found[overlaps(found, face, of_smaller=True) < 0.5])[:, :4]
            unseen = [box for box in trail.others if not (distances(others, box) < NEAR).any()]
            trail.others = np.vstack([others, *unseen])[:MOST_OTHERS]
        return face

    def _could_be(self, trail: Trail, face: np.ndarray, now: float) -> bool:
        distance = distances(face, trail.face)
        if (distances(trail.others, face) < distance).any():
            return False
        if distance < NEAR / 2:
            return True
        away = abs(now - trail.seen)
        growth = abs(math.log(sides(face).mean() / sides(trail.face).mean()))
        return bool(
            face[4] >= self.detector.sure
            and distance < NEAR + WIDTHS_PER_SECOND * away
            and growth < GROWTH + GROWTH_PER_SECOND * away
            and (distance < NEAR or self._on_side(face))
        )
