"""Following everyone through a shot."""

from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

from ...pipeline import Row
from .boxes import overlaps
from .detectors import Detector
from .tracking import Track, Tracker, TrackState

MOST_PEOPLE = 6
LEAST_SHARE = 1 / 20  # of the most prominent person's score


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
