"""MTCNN (Zhang et al. 2016): facenet-pytorch's three networks, driven without torch."""

from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np

from ...pipeline import Runtime
from ..media.frame import Frame
from ..networks.runtime import Blueprint, Forward, load_network
from ..networks.weights import Weights, in_package
from .boxes import overlaps, sides, squared

# facenet-pytorch's first is 0.6, which passes twice the windows and finds no more main faces.
THRESHOLDS = (0.75, 0.7, 0.7)
# An upright face seldom has this many times better odds of being a face once its crop is turned.
TURNED_ODDS = 10
TURNS = (0, 90, 135, 180, 225, 270)  # degrees; a head that only tilts is not turned
PYRAMID_STEP = 0.709
CELL, STRIDE = 12, 2
INPUT_SHAPES = {
    "pnet": [(1, 40, 50, 3), (1, 34, 72, 3)],
    "rnet": [(16, 24, 24, 3)],
    "onet": [(1, 48, 48, 3)],
}


def weights(name: str) -> Weights:
    return in_package("facenet_pytorch", f"{name}.pt")


def _blueprint(name: str) -> Blueprint:
    import facenet_pytorch
    import torch

    class FromPixels(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            network = getattr(facenet_pytorch, f"{name[0].upper()}Net")(pretrained=False)
            self.network = weights(name).load_into(network)

        def forward(self, pixels: torch.Tensor) -> Any:
            return self.network(((pixels.float() - 127.5) / 128).permute(0, 3, 1, 2))

    random = np.random.default_rng(0)
    example, *other = (random.integers(0, 256, shape, np.uint8) for shape in INPUT_SHAPES[name])
    return Blueprint(FromPixels(), example, other[0] if other else None)


def _network(name: str, runtime: Runtime) -> Forward:
    identity = ["mtcnn", INPUT_SHAPES[name], weights(name).digests()]
    return load_network(identity, partial(_blueprint, name), runtime).run


def _suppress(found: np.ndarray, limit: float) -> np.ndarray:
    """Non-maximum suppression of rows that hold a box and then a score."""
    rectangles = np.column_stack([found[:, :2], sides(found)]).astype(np.float64)
    return found[np.asarray(cv2.dnn.NMSBoxes(rectangles, found[:, 4], 0, limit), int)]  # pyright: ignore


def _shifted(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return boxes[:, :4] + offsets * np.tile(sides(boxes), 2)


@lru_cache(maxsize=16)
def _pyramid(width: int, height: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """All levels on one sheet, so that the first network runs once and on one shape.

    Gives each level's x, y, width and height, and for each window the level that it lies in, or -1.
    """
    rectangles, x, y, below = [], 0, 0, 0
    room = width * scale * (PYRAMID_STEP + PYRAMID_STEP**2) + 2 * STRIDE
    while min(height, width) * scale >= CELL:
        wide, tall = (STRIDE * round(side * scale / STRIDE) for side in (width, height))
        x, y = (0, below) if x + wide > room else (x, y)
        rectangles.append((x, y, wide, tall))
        x, below, scale = x + wide, max(below, y + tall), scale * PYRAMID_STEP
    cells = np.array(rectangles) // STRIDE
    spans = cells[:, :2] + cells[:, 2:] - CELL // STRIDE + 1
    owners = np.full(spans.max(axis=0)[::-1], -1)
    for level, (first, last) in enumerate(zip(cells, spans, strict=True)):
        owners[first[1] : last[1], first[0] : last[0]] = level
    return np.array(rectangles), owners


class Mtcnn:
    """Faces are rows of box, confidence and five landmarks, in the frame's pixels."""

    retries = True
    min_confidence = 0.9

    def __init__(self, min_size: float, runtime: Runtime) -> None:
        self.min_size = min_size
        # Networks this small, on one frame at a time, would only wait for a GPU.
        on_cpu = Runtime(threads=runtime.threads)
        self.propose, self.reject, self.decide = (_network(name, on_cpu) for name in INPUT_SHAPES)

    def detect(self, frame: Frame) -> np.ndarray:
        smallest = max(20, self.min_size * min(frame.width, frame.height))
        # At this scale the smallest face fills the second network's input.
        scale = min(1, 24 / smallest)
        image = frame.scaled(scale)
        boxes = self._proposals(image, CELL / (smallest * scale))
        if len(boxes):
            boxes = self._survivors(image, boxes)
        faces = self._faces(frame, squared(boxes) / scale)
        faces, kept = faces[np.argsort(-faces[:, 4], kind="stable")], []
        while len(faces):
            # The mean of the candidates for one face is far steadier than the best of them.
            agreeing = faces[overlaps(faces, faces[0]) > 0.5]
            kept.append(np.average(agreeing, axis=0, weights=agreeing[:, 4] ** 16))
            kept[-1][4] = faces[0, 4]
            faces = faces[overlaps(faces, faces[0], of_smaller=True) <= 0.7]
        return np.reshape(kept, (-1, 15))

    def refine(self, frame: Frame, face: np.ndarray) -> np.ndarray | None:
        """Run only the last network, on the face's previous box."""
        return next(iter(self._faces(frame, squared(face[None]))), None)

    def is_upright(self, frame: Frame, face: np.ndarray) -> bool:
        """The networks also accept some faces that are sideways or upside down, and then give
        them the landmarks of an upright face. Such a face scores better once it is turned.
        """
        around = frame.region(squared(face, 1.5), 72, 72)
        turns = (cv2.getRotationMatrix2D((35.5, 35.5), degrees, 1) for degrees in TURNS)
        crops = [cv2.warpAffine(around, turn, (72, 72))[12:60, 12:60] for turn in turns]
        scores = self.decide(np.stack(crops))[2]
        odds = scores[:, 1] / np.maximum(scores[:, 0], 1e-9)
        return bool(odds[1:].max() < TURNED_ODDS * odds[0])

    def _proposals(self, image: np.ndarray, scale: float) -> np.ndarray:
        height, width = image.shape[:2]
        if min(height, width) * scale < CELL:
            return np.zeros((0, 4))
        rectangles, owners = _pyramid(width, height, scale)
        sheet = np.zeros((*(STRIDE * np.array(owners.shape) + CELL - STRIDE), 3), np.uint8)
        level = image
        for x, y, wide, tall in rectangles.tolist():
            method = cv2.INTER_AREA if level is image else cv2.INTER_LINEAR
            level = cv2.resize(level, (wide, tall), interpolation=method)
            sheet[y : y + tall, x : x + wide] = level
        offsets, scores = self.propose(sheet[None])
        rows, columns = np.nonzero((scores[0, 1] >= THRESHOLDS[0]) & (owners >= 0))
        corners = STRIDE * np.column_stack([columns, rows])
        hits = [corners, corners + CELL, scores[0, 1, rows, columns], offsets[0, :, rows, columns]]
        # On the sheet, only boxes of one level overlap.
        found = _suppress(np.column_stack([*hits, owners[rows, columns]]), 0.5)
        rectangle = rectangles[found[:, -1].astype(int)]
        origin, zoom = rectangle[:, :2], (width, height) / rectangle[:, 2:]
        found[:, :4] = (found[:, :4] - np.tile(origin, 2)) * np.tile(zoom, 2)
        found = _suppress(found, 0.7)
        return _shifted(found, found[:, 5:9])

    def _survivors(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        boxes = squared(boxes)
        levels = [image]
        while min(levels[-1].shape[:2]) >= 48:
            half = cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            levels.append(half)
        patches = np.empty((len(boxes), 24, 24, 3), np.uint8)
        for patch, (left, top, right, _) in zip(patches, boxes.tolist(), strict=True):
            level = min(max(0, int((right - left) / 18).bit_length() - 1), len(levels) - 1)
            step, shrink = (right - left) / 24, 0.5**level
            matrix = np.array([[step, 0, left + step / 2], [0, step, top + step / 2]]) * shrink
            matrix[:, 2] -= 0.5
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            cv2.warpAffine(levels[level], matrix, (24, 24), patch, flags, cv2.BORDER_REPLICATE)
        offsets, scores = self.reject(patches)
        found = np.column_stack([boxes, scores[:, 1], offsets])[scores[:, 1] > THRESHOLDS[1]]
        found = _suppress(found, 0.6)
        return _shifted(found, found[:, 5:])

    def _faces(self, frame: Frame, boxes: np.ndarray) -> np.ndarray:
        if not len(boxes):
            return np.zeros((0, 15))
        crops = np.stack([frame.region(box, 48, 48) for box in boxes])
        offsets, points, scores = self.decide(crops)
        points = points.reshape(-1, 2, 5).transpose(0, 2, 1)  # (faces, landmark, x and y)
        points = boxes[:, None, :2] + points * sides(boxes)[:, None]
        faces = np.column_stack([_shifted(boxes, offsets), scores[:, 1], points.reshape(-1, 10)])
        return faces[(scores[:, 1] > THRESHOLDS[2]) & (sides(faces).min(axis=1) >= 8)]
