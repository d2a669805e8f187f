"""Detectors other than MTCNN. Their regions are rows of box and confidence, with no landmarks."""

from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from ...pipeline import Runtime
from ..media.frame import Frame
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


def haar_weights() -> Weights:
    folder = Path(cv2.__file__).parent / "data"
    return Weights((folder / "haarcascade_frontalface_default.xml",))


class Haar:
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


class FasterRcnn:
    """People, by torchvision's COCO detector. Its branching on its data keeps it in torch."""

    retries = False
    min_confidence = 0.5
    PERSON, THRESHOLD, SIDE = 1, 0.5, 400

    def __init__(self, min_size: float, weights: Weights, runtime: Runtime) -> None:
        import torch
        from torchvision.models.detection import FasterRCNN
        from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
        from torchvision.ops import FrozenBatchNorm2d

        torch.set_num_threads(runtime.threads)

        def norm(channels: int) -> FrozenBatchNorm2d:
            return FrozenBatchNorm2d(channels, eps=0)  # as the published weights were trained

        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, norm_layer=norm)  # pyright: ignore
        network = FasterRCNN(backbone, 91, min_size=self.SIDE, rpn_post_nms_top_n_test=100)
        self.network = weights.load_into(network).to(runtime.device)
        self.min_size, self.device = min_size, runtime.device

    def detect(self, frame: Frame) -> np.ndarray:
        import torch

        short = min(frame.width, frame.height)
        scale = min(1, self.SIDE / short)
        pixels = torch.from_numpy(frame.scaled(scale)).to(self.device).permute(2, 0, 1) / 255
        with torch.inference_mode():
            found = {name: value.cpu().numpy() for name, value in self.network([pixels])[0].items()}
        regions = np.column_stack([found["boxes"] / scale, found["scores"]])
        large = sides(regions).min(axis=1) >= self.min_size * short
        return regions[large & (found["labels"] == self.PERSON) & (regions[:, 4] > self.THRESHOLD)]

    def refine(self, frame: Frame, face: np.ndarray) -> np.ndarray | None:
        """This detector has no cheap refinement, so the box is kept until the next detection."""
        return face
