"""How a head looks: its colours and its edges. This is no face recognition, and it tells people
apart only within one recording, where their hair, clothes and light stay the same.
"""

import cv2
import numpy as np

from ..images.alignment import View, pose_of
from ..media.frame import Frame

SIDE, MARGIN = 48, 0.6  # the crop takes in the hair and the collar
BANDS, BORDER = 3, 10  # colours are counted in bands from top to bottom, without the crop's sides
BINS, LOWEST, HIGHEST = [4, 24, 24], (0, 96, 96), (255, 191, 191)  # of Y, Cr and Cb
CELLS, DIRECTIONS = 12, 8
WHITE = 255  # a crop is brightened until its brightest value is this
EDGE_WEIGHT = 0.3
# In black and white everyone has the same colours, so the edges must agree more closely.
GREY_SHARE, GREY_EDGE_WEIGHT = 0.7, 1.5
COLOURS = BANDS * int(np.prod(BINS))
"""A look is a vector with this many values for colours, and then those for edges."""


def look_of(frame: Frame, face: np.ndarray) -> np.ndarray:
    view = View(frame, 0, 0, 0, 0, [(0, pose_of(face.tolist(), MARGIN))])
    crop = view.image(SIDE, SIDE)
    brightened = cv2.convertScaleAbs(crop, alpha=WHITE / max(int(crop.max()), 1))
    image = cv2.cvtColor(brightened, cv2.COLOR_RGB2YCrCb)
    parts = _colours(image), _edges(image[..., 0])
    return np.concatenate([part / max(np.linalg.norm(part), 1e-9) for part in parts], dtype="f4")


def _colours(image: np.ndarray) -> np.ndarray:
    bands = np.split(image[:, BORDER:-BORDER].clip(LOWEST, HIGHEST).astype(np.uint8), BANDS)
    ranges = [edge for low, high in zip(LOWEST, HIGHEST, strict=True) for edge in (low, high + 1)]
    return np.sqrt([cv2.calcHist([band], [0, 1, 2], None, BINS, ranges) for band in bands]).ravel()


def _edges(grey: np.ndarray) -> np.ndarray:
    """For each cell of a grid, how strongly the brightness rises in each direction."""
    down, across = np.gradient(np.log(grey.astype(np.float32) + 10))
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False, dtype=np.float32)
    rises = (np.dstack([across, down]) @ np.array([np.cos(angles), np.sin(angles)])).clip(0)
    cells = cv2.resize(rises**2, (CELLS, CELLS), interpolation=cv2.INTER_AREA).ravel() ** 0.25
    return cells - cells.mean()


def _cosine_distance(one: np.ndarray, other: np.ndarray) -> float:
    return 1 - float(one @ other / max(np.linalg.norm(one) * np.linalg.norm(other), 1e-9))


def colour_distance(one: np.ndarray, other: np.ndarray) -> float:
    """From 0 to 1, between looks or sums of looks. A turn of the head changes it little."""
    return _cosine_distance(one[:COLOURS], other[:COLOURS])


def _is_grey(look: np.ndarray) -> bool:
    """Whether most of the crop has one tint."""
    tints = np.square(look[:COLOURS]).reshape(-1, BINS[1] * BINS[2]).sum(0)
    return tints.max() > GREY_SHARE * tints.sum()


def distance(one: np.ndarray, other: np.ndarray) -> float:
    edges = _cosine_distance(one[COLOURS:], other[COLOURS:])
    weight = GREY_EDGE_WEIGHT if _is_grey(one) else EDGE_WEIGHT
    return (1 - EDGE_WEIGHT) * colour_distance(one, other) + weight * edges
