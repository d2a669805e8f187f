"""Following the most prominent person through a shot."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from ...pipeline import Row
from .boxes import centres, squared
from .detectors import Detector
from .tracking import LOOK_AHEAD_SECONDS, Person, Track, Tracker, TrackState

PATCH, SAME_PICTURE = 64, 0.985  # a face is unchanged if it correlates so well at this size
RIVAL_SHARE = 1 / 8  # of the main face's score; a face with less is a bystander or a mistake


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
