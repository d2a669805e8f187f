"""`faces`: where the person followed is in every frame."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Literal

import numpy as np
from pydantic import Field

from ...data_manifests import Clip, InputError
from ...pipeline import Row, Runtime, Scanner
from ..media.container import has_video
from ..media.video import Video
from ..networks.libraries import torchvision_weights
from . import mtcnn
from .detectors import RCNN, Detector, FasterRcnn, Haar, haar_weights
from .shots import with_shots
from .tracking import ShotTracker

# Left and right are the viewer's.
LANDMARKS = ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")


class Faces(Scanner):
    """A row for each frame, in pixels of the upright picture; not valid where there is no face."""

    kind = "faces"
    reads = ("face",)
    keep = True
    empty = "no face"
    unhashed = ("weights",)

    detector: Literal["mtcnn", "haar", "faster_rcnn", "frame", "cropped"] = "mtcnn"
    interval: float = Field(default=1.0, ge=0)
    """Seconds between full detections."""
    min_size: float = Field(default=0.1, gt=0, le=1)
    """The smallest face, as a share of the picture's shorter side."""
    weights: str | None = None
    """For `faster_rcnn`."""

    def inputs(self) -> tuple[Video]:
        return (Video(),)

    def columns(self) -> tuple[str, ...]:
        points = [f"{name}_{axis}" for name in LANDMARKS for axis in "xy"]
        landmarks = points if self.detector == "mtcnn" else []
        return ("left", "top", "right", "bottom", "confidence", *landmarks, "shot")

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

    def memory(self) -> int:
        return 1500 if self.detector == "faster_rcnn" else 300

    def load_detector(self, runtime: Runtime) -> Detector | None:
        if self.detector == "faster_rcnn":
            return FasterRcnn(self.min_size, torchvision_weights(RCNN, self.weights), runtime)
        if self.detector == "haar":
            return Haar(self.min_size, haar_weights())
        return mtcnn.Mtcnn(self.min_size, runtime) if self.detector == "mtcnn" else None

    def load(self, runtime: Runtime) -> Callable[[Clip, Iterator[Row]], Iterator[Row]]:
        detector = self.load_detector(runtime)
        nobody = np.zeros(len(self.columns()) - 1)

        def scan(clip: Clip, frames: Iterator[Row]) -> Iterator[Row]:
            for shot, group in groupby(with_shots(frames), key=lambda pair: pair[0]):
                rows = (row for _, row in group)
                if detector is None:
                    faces = ((row, self._picture(row, clip.face)) for row in rows)
                else:
                    faces = ShotTracker(detector, self.interval, clip.face).track(rows)
                for row, face in faces:
                    values = np.append(nobody if face is None else face, shot)
                    yield Row(values, row.start, row.end, face is not None)

        return scan

    def _picture(self, row: Row, side: str | None) -> np.ndarray:
        """The whole picture, or the half of it where the person is."""
        side = side if self.detector == "frame" else None
        left, right = {None: (0, 1), "left": (0, 0.5), "right": (0.5, 1)}[side]
        return np.array([left * row.value.width, 0, right * row.value.width, row.value.height, 1])
