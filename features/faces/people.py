"""`people`: where everyone is in every frame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

import numpy as np
from pydantic import Field

from ...data_manifests import Clip, InputError
from ...data_manifests.clip import FACE_AT
from ...pipeline import Row, Rows, Runtime, Scanner
from ..media.container import has_video
from ..media.video import Video
from ..networks.libraries import torchvision_weights
from . import mtcnn
from .boxes import centres, sides
from .detectors import RCNN, Detector, FasterRcnn, Haar, haar_weights
from .trackers import MOST_PEOPLE, RIVAL_SHARE, EveryoneTracker
from .tracking import with_shots

# Left and right are the viewer's.
LANDMARKS = ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")
ACROSS, PERSON, SHOT = -3, -2, -1
"""The last columns of `people`."""
NOBODY = -1


class Detecting(Scanner):
    """The settings by which faces are found."""

    version = 2
    keep = True
    empty = "no face"
    unhashed = ("weights",)

    detector: Literal["mtcnn", "haar", "faster_rcnn"] = "mtcnn"
    interval: float = Field(default=1.0, ge=0)
    """Seconds between full detections."""
    min_size: float = Field(default=0.1, gt=0, le=1)
    """The smallest face, as a share of the picture's shorter side."""
    weights: str | None = None
    """For `faster_rcnn`."""

    def inputs(self) -> tuple[Video]:
        return (Video(),)

    def face_columns(self) -> tuple[str, ...]:
        points = [f"{name}_{axis}" for name in LANDMARKS for axis in "xy"]
        landmarks = points if self.detector == "mtcnn" else []
        return ("left", "top", "right", "bottom", "confidence", *landmarks)

    def weight_digests(self) -> list[str]:
        if self.detector == "faster_rcnn":
            return torchvision_weights(RCNN, self.weights).digests()
        if self.weights:
            raise InputError(f"faces.weights: the detector {self.detector} takes no weights file.")
        if self.detector == "mtcnn":
            return [found for name in mtcnn.INPUT_SHAPES for found in mtcnn.weights(name).digests()]
        return haar_weights().digests() if self.detector == "haar" else []

    def prepare(self, clips: Sequence[Clip]) -> bool:
        return any(map(has_video, clips))

    def uses_gpu(self) -> bool:
        return self.detector == "faster_rcnn"

    def memory(self) -> int:
        return 1500 if self.detector == "faster_rcnn" else 300

    def load_detector(self, runtime: Runtime) -> Detector | None:
        if self.detector == "faster_rcnn":
            return FasterRcnn(self.min_size, torchvision_weights(RCNN, self.weights), runtime)
        if self.detector == "haar":
            return Haar(self.min_size, haar_weights())
        return mtcnn.Mtcnn(self.min_size, runtime) if self.detector == "mtcnn" else None


class People(Detecting):
    """A row for each frame, with a place for each of up to six faces. `person` numbers the people
    of a shot from 1, and is 0 in a place that is empty. `across` is a face's centre, from 0 to 1.
    """

    kind = "people"
    default_input = False

    def columns(self) -> tuple[str, ...]:
        return (*self.face_columns(), "across", "person", "shot")

    def load(self, runtime: Runtime) -> Callable[[Clip, Iterator[Row]], Iterator[Row]]:
        detector, width = self.load_detector(runtime), len(self.columns())
        assert detector is not None

        def scan(clip: Clip, frames: Iterator[Row]) -> Iterator[Row]:
            for shot, group in groupby(with_shots(frames), key=lambda pair: pair[0]):
                tracker = EveryoneTracker(detector, self.interval)
                for row, faces in tracker.track(row for _, row in group):
                    values = np.zeros((MOST_PEOPLE, width), np.float32)
                    for place, (person, face) in zip(values, faces.items(), strict=False):
                        place[:SHOT] = *face, centres(face)[0] / row.value.width, person
                    values[:, SHOT] = shot
                    yield Row(values, row.start, row.end, bool(faces))

        return scan


@dataclass
class Shot:
    """The rows of `people` for one shot, by person. People are indexed from 0."""

    rows: Rows

    @cached_property
    def seen(self) -> np.ndarray:
        """(frames, people)"""
        return self.places >= 0

    @cached_property
    def places(self) -> np.ndarray:
        """(frames, people): where each person is in a frame's row, or -1."""
        frames, places = np.nonzero(numbers := self.rows.values[..., PERSON])
        people, index = np.unique(numbers[frames, places], return_inverse=True)
        found = np.full((len(numbers), len(people)), -1, np.int8)
        found[frames, index] = places
        return found

    def by_person(self, values: np.ndarray) -> np.ndarray:
        """From a value for each place to one for each person; 0 where they are not seen."""
        return np.take_along_axis(values, self.places, 1) * self.seen

    @cached_property
    def across(self) -> np.ndarray:
        return self.by_person(self.rows.values[..., ACROSS]).sum(0) / self.seen.sum(0)

    @cached_property
    def prominence(self) -> np.ndarray:
        """By size and by time in sight. The greatest is 1."""
        sizes = self.by_person(sides(self.rows.values).mean(-1)).sum(0)
        return sizes / sizes.max(initial=1e-9)

    @cached_property
    def cast(self) -> list[int]:
        """The people who matter, the most prominent first."""
        order = np.argsort(-self.prominence, kind="stable").tolist()
        return [person for person in order if self.prominence[person] >= RIVAL_SHARE]

    def meet(self, one: int, other: int) -> bool:
        """Whether two tracks share frames, and so are different people."""
        return int((self.seen[:, one] & self.seen[:, other]).sum()) > 1

    def on_side(self, side: str) -> list[int]:
        """The tracks of the left or right one of the two main people, or of a lone one there."""
        if not self.cast:
            return []
        towards = -1 if side == "left" else 1
        pair = [self.cast[0], *[p for p in self.cast[1:] if self.meet(p, self.cast[0])][:1]]
        divide = self.across[pair].mean() if len(pair) == 2 else 0.5 - 0.05 * towards
        beyond = (p for p in pair + self.cast if (self.across[p] - divide) * towards > 0)
        return self._one_person(beyond)

    def at_point(self, point: np.ndarray) -> list[int]:
        """The tracks of the person nearest to a point, if that is within their face's width."""
        boxes = [self.by_person(self.rows.values[..., side]).sum(0) for side in range(4)]
        means = (np.array(boxes) / self.seen.sum(0)).T
        away = np.linalg.norm(centres(means) - point, axis=1) / sides(means).mean(1)
        return self._one_person(p for p in away.argsort().tolist() if away[p] < 1)

    def _one_person(self, tracks: Iterable[int]) -> list[int]:
        """The first of these tracks, and the later ones that may be the same person's."""
        chosen: list[int] = []
        for person in tracks:
            if not any(person == other or self.meet(person, other) for other in chosen):
                chosen.append(person)
        return chosen

    def following(self, face: str) -> np.ndarray:
        """For each frame, the person whom a manifest's `face` names by their position."""
        point = FACE_AT.fullmatch(face)
        tracks = self.at_point(np.array(point.groups(), int)) if point else self.on_side(face)
        followed = np.full(len(self.rows), NOBODY)
        for person in reversed(tracks):
            followed[self.seen[:, person]] = person
        return followed

    def places_of(self, people: np.ndarray) -> np.ndarray:
        """From a person for each frame to their place in its row, or NOBODY."""
        places = np.column_stack([self.places, np.full(len(people), NOBODY)])
        return places[np.arange(len(people)), people]


def shots(people: Iterable[Row]) -> Iterator[Shot]:
    for _, rows in groupby(people, key=lambda row: row.value[0, SHOT]):
        yield Shot(Rows.stack(list(rows)))
