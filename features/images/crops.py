"""`crops`: the selected frames of a face track as images."""

from collections.abc import Iterator

import cv2
import numpy as np
from pydantic import Field

from ...data_manifests import Clip
from ...pipeline import Row, Scanner
from ..faces.tracks import Faces
from ..media.container import has_video
from ..media.timeline import SAMPLES_MULTIPLE
from ..media.video import Video
from .alignment import View, views
from .selection import Entropy, Selection
from .steps import Step, apply_steps


class Images(Scanner):
    """Rows of square uint8 images with channels last, which a network can take."""

    dtype = "uint8"
    default_input = False

    size: int = Field(default=224, ge=8, le=2048)
    steps: tuple[Step, ...] = ()

    def has_input(self, clip: Clip) -> bool:
        """False if this clip certainly gives no image."""
        return True


class Crops(Images):
    kind = "crops"
    empty = "no face"

    faces: Faces = Faces()
    select: Selection = Entropy()
    margin: float = Field(default=0.1, ge=-0.5, le=4)
    """How much longer a crop's side is than the box's longer side."""
    grey: bool = False

    @property
    def reads_sampled_frames(self) -> bool:
        """`entropy` chooses among the frames in which the face was sought, if each of its
        stretches is sure to have one.
        """
        fits = isinstance(self.select, Entropy) and SAMPLES_MULTIPLE % self.select.count == 0
        return fits and self.faces.is_interpolated

    def inputs(self) -> tuple[Faces, Video]:
        return self.faces, Video(every_frame=not self.reads_sampled_frames)

    def has_input(self, clip: Clip) -> bool:
        return has_video(clip)

    def views(self, faces: Iterator[Row], frames: Iterator[Row]) -> Iterator[View]:
        whole = self.faces.detector in ("frame", "cropped")
        return views(faces, frames, None if whole else self.margin)

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        faces, frames = inputs
        if self.reads_sampled_frames:
            frames = (row for row in frames if row.value.is_sampled)
        return self.select.rows(self.views(faces, frames), self.render)

    def render(self, view: View) -> np.ndarray:
        width = height = self.size
        if self.faces.detector == "frame":  # keeps its shape, between black bars
            sides = view.pose[2:4]
            width, height = (max(1, round(side)) for side in self.size * sides / sides.max())
        image = apply_steps(view.image(width, height, self.grey, cv2.INTER_CUBIC), self.steps)
        if width == height:
            return image
        bars = [(gap // 2, gap - gap // 2) for gap in (self.size - height, self.size - width, 0)]
        return np.pad(image, bars)
