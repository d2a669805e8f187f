"""`face_ids`: which faces of a recording belong to one person, also across cuts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...data_manifests import Clip
from ...pipeline import Row, Rows, Scanner, Spec
from ..media.frame import Frame
from ..media.video import Video
from .boxes import distances, sides
from .looks import colour_distance, distance, look_of
from .people import ACROSS, PERSON, SHOT, People
from .trackers import MOST_PEOPLE

SAME = 0.11  # no two of RAVDESS's actors look more alike than this
DIFFERENT = 0.4  # one person's colours seldom differ by more
JUMP = 0.15  # the change from one frame to the next that ends a stretch
DISSOLVED = 0.25  # the change of colours within about a second that ends a stretch
LEAST_SECONDS = 1.0  # a shorter stretch that looks new may be a fade, or a hand before a face


@dataclass(eq=False)
class Stretch:
    """Faces that are surely one person's: a part of a track, or several parts that were joined."""

    look: np.ndarray
    """The sum over its faces."""
    face: np.ndarray
    """Where the person was last seen."""
    places: dict[int, int] = field(default_factory=dict)
    """The person's place in each row of `people`, by the row's index."""
    seconds: float = 0.0


class _Watcher:
    """Divides a track where it may have passed to another person, at an undetected cut or fade."""

    def __init__(self) -> None:
        self.stretch: Stretch | None = None
        self.latest = self.recent = np.zeros(0)

    def stretch_for(self, frame: Frame, face: np.ndarray, seconds: float) -> Stretch:
        look, stretch = look_of(frame, face), self.stretch
        if (
            stretch is None
            # Both crops are of the earlier box, so that the detector's jitter does not count.
            or distance(self.latest, look_of(frame, stretch.face)) > JUMP
            or colour_distance(self.recent, look) > DISSOLVED
        ):
            stretch = self.stretch = Stretch(np.zeros_like(look), face)
            self.recent = look
        self.latest, self.recent = look, self.recent + min(seconds, 1) * (look - self.recent)
        stretch.look, stretch.face = stretch.look + look, face
        stretch.seconds += seconds
        return stretch


def _joined(stretches: list[Stretch]) -> list[Stretch]:
    """One stretch for each person. Those that may or may not be a known person are left out."""
    people: list[Stretch] = []
    for stretch in sorted(stretches, key=lambda one: -one.seconds * sides(one.face).mean()):
        elsewhere = [p for p in people if p.places.keys().isdisjoint(stretch.places.keys())]
        alike = [p for p in elsewhere if distance(p.look, stretch.look) < SAME]
        if len(alike) > 1:  # people who look alike are known by where they sit
            alike = [p for p in alike if distances(p.face, stretch.face) < 1]
        if len(alike) == 1:
            alike[0].look += stretch.look
            alike[0].places |= stretch.places
        elif not elsewhere or (
            stretch.seconds >= LEAST_SECONDS
            and min(colour_distance(p.look, stretch.look) for p in elsewhere) > DIFFERENT
        ):
            people.append(stretch)
    return people


class FaceIds(Scanner):
    """A row for each frame, with a number for each place of `people`. Faces with one number are
    one person's. It is 0 where the place is empty, or where the person cannot be told.
    """

    kind = "face_ids"
    default_input = False
    keep = True
    empty = "no face"

    people: People = People()

    def inputs(self) -> tuple[Spec, ...]:
        return self.people, Video()

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Rows]:
        watchers: dict[float, _Watcher] = {}
        stretches, times, shot = [], [], None
        for index, (faces, frame) in enumerate(zip(*inputs, strict=True)):
            if faces.value[0, SHOT] != shot:
                watchers, shot = {}, faces.value[0, SHOT]
            times.append((faces.start, faces.end, faces.valid))
            for place in np.flatnonzero(faces.value[:, PERSON]).tolist():
                face, seconds = faces.value[place], faces.end - faces.start
                watcher = watchers.setdefault(face[PERSON], _Watcher())
                stretch = watcher.stretch_for(frame.value, face[:ACROSS], seconds)
                if not stretch.places:
                    stretches.append(stretch)
                stretch.places[index] = place
        ids = np.zeros((len(times), MOST_PEOPLE))
        for number, person in enumerate(_joined(stretches), 1):
            ids[list(person.places), list(person.places.values())] = number
        if times:
            yield Rows.of(ids, *zip(*times, strict=True))
