"""The two ways to follow faces through a shot: the most prominent person, or everyone."""

from collections.abc import Iterable, Iterator
from itertools import count

import cv2
import numpy as np

from ...pipeline import Row
from .boxes import centres, overlaps, squared
from .detectors import Detector
from .tracking import LOOK_AHEAD_SECONDS, Person, Track, Tracker, TrackState

PATCH, SAME_PICTURE = 64, 0.985  # a face is unchanged if it correlates so well at this size
RIVAL_SHARE = 1 / 8  # of the main face's score; a face with less is a bystander or a mistake
MOST_PEOPLE = 6
LEAST_SHARE = 1 / 20  # of the most prominent person's score


class MainFaceTracker(Tracker):
    def __init__(self, detector: Detector, interval: float) -> None:
        super().__init__(detector, interval)
        self.state: TrackState | None = None
        self.has_rival = False
        """Whether another person might have been chosen."""

    def track(self, frames: Iterable[Row]) -> Iterator[tuple[Row, np.ndarray | None]]:
        """Each frame of one shot with the person's face, or None where it is not seen."""
        for block in self._blocks(frames):
            if self.state is None:
                faces = self._choose()
            else:
                self._follow(self.state, range(len(block)), faces := self._blank())
            yield from zip(block, faces, strict=True)

    def _look_ahead(self) -> float:
        """Once somebody is followed, frames are only held to fill in before a new sighting."""
        return LOOK_AHEAD_SECONDS if self.state is None else 0 if self.state.visible else 1

    def _changes(self, person: Person) -> bool:
        """False for a face that looks the same whenever it is seen, such as a portrait."""
        (first, face), *later = person.sightings.items()
        side, margin = PATCH, PATCH // 8
        wider = side + 2 * margin
        template = self.block[first].value.region(squared(face), side, side, grey=True)
        for index, seen in later:
            # Free to shift, since both a camera and a detector's box shake.
            box = squared(face, 1 + 2 * margin / side) + np.tile(centres(seen) - centres(face), 2)
            around = self.block[index].value.region(box, wider, wider, grey=True)
            if cv2.matchTemplate(around, template, cv2.TM_CCOEFF_NORMED).max() < SAME_PICTURE:
                return True
        return False

    def _choose(self) -> Track:
        if not (people := self._people()):
            return self._blank()
        seen_again = [person for person in people if len(person.sightings) > 1]
        living = list(filter(self._changes, seen_again)) if len(people) > 1 else []
        seen_once = [person for person in people if len(person.sightings) == 1]
        candidates = living + seen_once if living else people
        main = max(candidates, key=lambda person: person.score)
        beside = (p for p in candidates if p is not main and p.sightings.keys() & main.sightings)
        self.has_rival = any(person.score >= RIVAL_SHARE * main.score for person in beside)
        self.state, faces = self._start(main, people, next(iter(main.sightings)))
        return faces


def _is_among(face: np.ndarray | None, index: int, tracks: Iterable[Track]) -> bool:
    others = (other for track in tracks if (other := track[index]) is not None)
    return face is not None and any(
        overlaps(other, face, of_smaller=True) > 0.6 for other in others
    )


class EveryoneTracker(Tracker):
    patience = 1.0  # somebody is always hidden, and seeking costs a full detection

    def __init__(self, detector: Detector, interval: float) -> None:
        super().__init__(detector, interval)
        self.states: dict[int, TrackState] = {}
        self.numbers = count(1)

    def track(self, frames: Iterable[Row]) -> Iterator[tuple[Row, dict[int, np.ndarray]]]:
        """Each frame of one shot with its faces, by the number of their person."""
        for block in self._blocks(frames):
            tracks = self._tracks()
            for index, row in enumerate(block):
                faces = {
                    n: face for n, track in tracks.items() if (face := track[index]) is not None
                }
                yield row, faces

    def _tracks(self) -> dict[int, Track]:
        people, tracks = self._people(), {}
        # Those in sight go first, so that somebody hidden cannot take their faces.
        for number, state in sorted(self.states.items(), key=lambda pair: -pair[1].seen):
            self._follow(state, range(len(self.block)), faces := self._blank())
            self._add(number, state, faces, tracks)
        people.sort(key=lambda person: -person.score)
        for person in people:
            sightings = person.sightings.items()
            new = [n for n, face in sightings if not _is_among(face, n, tracks.values())]
            if new and person.score >= LEAST_SHARE * people[0].score and len(tracks) < MOST_PEOPLE:
                self._add(next(self.numbers), *self._start(person, people, new[0]), tracks)
        self.states = dict(sorted(self.states.items(), key=lambda p: -p[1].seen)[:MOST_PEOPLE])
        return tracks

    def _add(self, number: int, state: TrackState, faces: Track, tracks: dict[int, Track]) -> None:
        """Keep a track but for the faces that another has. One that ends on such a face is over."""
        own = [None if _is_among(f, n, tracks.values()) else f for n, f in enumerate(faces)]
        self.states[number] = state
        if own[-1] is not faces[-1]:
            del self.states[number]
        if any(face is not None for face in own):
            tracks[number] = own
