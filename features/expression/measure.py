"""What the readable face features share: whose face, how often, and one published file."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from ...data_manifests import Clip
from ...pipeline import Spec
from ..faces.tracks import Faces
from ..media.container import has_video
from ..networks.weights import Published


class FaceMeasure(Spec):
    published: ClassVar[Published]
    empty = "no face"

    faces: Faces = Faces()
    per_second: float | None = Field(default=None, gt=0)
    """By default every frame is measured."""

    def weight_digests(self) -> list[str]:
        return self.published.digests()

    def prepare(self, clips: Sequence[Clip]) -> bool:
        if needed := any(map(has_video, clips)):
            self.published.fetch()
        return needed
