"""Detectors other than MTCNN. Their regions are rows of box and confidence, with no landmarks."""

from functools import partial
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from ...pipeline import Runtime
from ..media.frame import Frame
from ..networks.runtime import Blueprint, load_network
from ..networks.weights import Weights
from .boxes import overlaps, sides, squared

RCNN = "torchvision:fasterrcnn_resnet50_fpn"


class Detector(Protocol):
    retries: bool
    """Whether detection is cheap enough to retry for a lost face between intervals."""
    min_confidence: float
    """The confidence needed to start a track."""

    def detect(self, frame: Frame) -> np.ndarray: ...

    def refine(self, frame: Frame, face: np.ndarray) -> np.ndarray | None: ...

    def is_upright(self, frame: Frame, face: np.ndarray) -> bool:
        """False for a face that is sideways or upside down, if the detector can tell."""
        return True


def haar_weights() -> Weights:
    folder = Path(cv2.__file__).parent / "data"
    return Weights((folder / "haarcascade_frontalface_default.xml",))


class Haar(Detector):
    """OpenCV's frontal cascade (Viola and Jones 2001)."""

    retries = True
    min_confidence = 0.6
    WINDOW = 24

    def __init__(self, min_size: float, weights: Weights) -> None:
        self.min_size = min_size
        self.cascade = cv2.CascadeClassifier(str(weights.checkpoint[0]))  # pyright: ignore

    def _search(self, image: np.ndarray, neighbours: int, smallest: int) -> np.ndarray:
        found, votes = self.cascade.detectMultiScale2(image, 1.1, neighbours, 0, (smallest,) * 2)
        found, votes = np.reshape(found, (-1, 4)), np.reshape(votes, -1)
        # The cascade gives no probability; this rises with the number of windows that agree.
        confidence = votes / (votes + 3)
        return np.column_stack([found[:, :2], found[:, :2] + found[:, 2:], confidence])

    def detect(self, frame: Frame) -> np.ndarray:
        scale = min(1, self.WINDOW / (self.min_size * min(frame.width, frame.height)))
        faces = self._search(frame.scaled(scale, grey=True), 4, self.WINDOW)
        faces[:, :4] /= scale
        return faces

    def refine(self, frame: Frame, face: np.ndarray) -> np.ndarray | None:
        around = squared(face, 1.6)
        faces = self._search(frame.region(around, 64, 64, grey=True), 2, 30)
        faces[:, :4] = faces[:, :4] * sides(around)[0] / 64 + np.tile(around[:2], 2)
        return faces[overlaps(faces, face).argmax()] if len(faces) else None


class FasterRcnn(Detector):
    """People, by torchvision's COCO detector. Its branching on its data keeps it in torch."""

    retries = False
    min_confidence = 0.5
    PERSON, THRESHOLD, SIDE = 1, 0.5, 400

    def __init__(self, min_size: float, weights: Weights, runtime: Runtime) -> None:
        build = partial(self._blueprint, weights)
        self.min_size = min_size
        self.run = load_network(weights.digests(), build, runtime, exportable=False).run

    @classmethod
    def _blueprint(cls, weights: Weights) -> Blueprint:
        import torch
        from torchvision.models.detection import FasterRCNN
        from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
        from torchvision.ops import FrozenBatchNorm2d

        def norm(channels: int) -> FrozenBatchNorm2d:
            return FrozenBatchNorm2d(channels, eps=0)  # as the published weights were trained

        class OnePicture(torch.nn.Sequential):
            def forward(self, input: torch.Tensor) -> tuple[torch.Tensor, ...]:
                (found,) = self[0]([input.permute(2, 0, 1) / 255])
                return found["boxes"], found["scores"], found["labels"]

        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, norm_layer=norm)  # pyright: ignore
        network = FasterRCNN(backbone, 91, min_size=cls.SIDE, rpn_post_nms_top_n_test=100)
        pictures = (np.zeros((side, side, 3), np.uint8) for side in (64, 96))
        return Blueprint(OnePicture(weights.load_into(network)), next(pictures), next(pictures))

    def detect(self, frame: Frame) -> np.ndarray:
        short = min(frame.width, frame.height)
        scale = min(1, self.SIDE / short)
        boxes, scores, labels = self.run(frame.scaled(scale))
        regions = np.column_stack([boxes / scale, scores])
        large = sides(regions).min(axis=1) >= self.min_size * short
        return regions[large & (labels == self.PERSON) & (regions[:, 4] > self.THRESHOLD)]

    def refine(self, frame: Frame, face: np.ndarray) -> np.ndarray | None:
        """This detector has no cheap refinement, so the box is kept until the next detection."""
        return face
