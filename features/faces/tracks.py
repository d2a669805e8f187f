"""`faces`: where the person followed is in every frame."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal

import numpy as np

from ...data_manifests import Clip
from ...pipeline import Remark, Row, Rows, Runtime, Spec
from ..media.video import Video
from ..speaker.choice import speakers
from ..speaker.speaking import Speaking
from ..speech.activity import Speech
from .detectors import Detector
from .interpolation import Sighting, interpolated
from .people import ACROSS, Detecting, People, Shot, shots
from .trackers import MainFaceTracker
from .tracking import with_shots

SEVERAL = Remark(
    "several people are seen and the most prominent is followed. `--face speaker` follows "
    "whoever is talking"
)


class Faces(Detecting):
    """A row for each frame, in pixels of the upright picture; not valid where there is no face."""

    kind = "faces"
    version = 3
    default_input = False
    reads = ("face",)
    hashed_if_set = ("every_frame",)

    detector: Literal["mtcnn", "haar", "faster_rcnn", "frame", "cropped"] = "mtcnn"  # pyright: ignore
    every_frame: bool | None = None
    """Seek the face in every frame. By default it is interpolated between the sampled frames."""

    @property
    def is_interpolated(self) -> bool:
        return not self.every_frame and self.detector not in ("frame", "cropped")

    def inputs(self) -> tuple[Video]:
        return (Video(every_frame=not self.is_interpolated),)

    def columns(self) -> tuple[str, ...]:
        return (*self.face_columns(), "shot")

    def prerequisites(self) -> tuple[Spec, ...]:
        """Faster R-CNN finds bodies, so it cannot tell who speaks."""
        if self.detector in ("frame", "cropped"):
            return ()
        people = People(**self.model_dump(exclude={"every_frame"}))
        if self.detector == "faster_rcnn":
            return (people,)
        return people, Speaking(people=people), Speech()

    def prerequisites_used(self, clip: Clip) -> int:
        if clip.face == "speaker":
            return 0 if self.detector == "faster_rcnn" else 3
        return 1 if clip.face else 0

    def load(self, runtime: Runtime) -> Callable[..., Iterable[Row | Rows | Remark]]:
        detector = self.load_detector(runtime)

        def scan(
            clip: Clip, frames: Iterator[Row], *prerequisites: Iterator[Row]
        ) -> Iterable[Row | Rows | Remark]:
            if not prerequisites:
                if self.is_interpolated:
                    frames = (row for row in frames if row.value.is_sampled)
                return interpolated(clip, self._tracked(frames, detector, clip.face))
            everyone, *voices = prerequisites
            found = list(shots(everyone))
            if clip.face == "speaker":
                return _rows(found, speakers(found, *(Rows.stack(list(rows)) for rows in voices)))
            return _rows(found, [shot.following(str(clip.face)) for shot in found])

        return scan

    def _tracked(
        self, frames: Iterator[Row], detector: Detector | None, side: str | None
    ) -> Iterator[Sighting | Remark]:
        nobody = np.zeros(len(self.face_columns()))
        for shot, group in groupby(with_shots(frames), key=lambda pair: pair[0]):
            rows = (row for _, row in group)
            tracker = MainFaceTracker(detector, self.interval) if detector else None
            faces = tracker.track(rows) if tracker else ((r, self._picture(r, side)) for r in rows)
            for row, face in faces:
                values = np.append(nobody if face is None else face, shot)
                yield Sighting(row.value.number, values, face is not None)
            if tracker and tracker.has_rival:
                yield SEVERAL

    def _picture(self, row: Row, side: str | None) -> np.ndarray:
        """The whole picture, or the half of it where the person is."""
        halves = {"left": (0, 0.5), "right": (0.5, 1)} if self.detector == "frame" else {}
        left, right = halves.get(str(side), (0, 1))
        return np.array([left * row.value.width, 0, right * row.value.width, row.value.height, 1])


def _rows(found: list[Shot], followed: list[np.ndarray]) -> Iterator[Rows]:
    """The faces of the person followed in each frame. A change of person counts as a cut."""
    number = 0
    for shot, people in zip(found, followed, strict=True):
        frames, places = np.arange(len(people)), shot.places_of(people)
        valid, cuts = places >= 0, np.zeros(len(people))
        cuts[frames[valid][1:]] = np.diff(people[valid]) != 0
        faces = shot.rows.values[frames, places, :ACROSS] * valid[:, None]
        values = np.column_stack([faces, number + cuts.cumsum()])
        yield Rows(values, shot.rows.start, shot.rows.end, valid)
        number += 1 + cuts.sum()
