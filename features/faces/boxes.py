"""Arithmetic on boxes: arrays whose last axis starts with left, top, right, bottom."""

import numpy as np


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:4] - boxes[..., 0:2]


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:4] + boxes[..., 0:2]) / 2


def squared(boxes: np.ndarray, grow: float = 1.0) -> np.ndarray:
    half, middle = grow * sides(boxes).max(axis=-1, keepdims=True) / 2, centres(boxes)
    return np.concatenate([middle - half, middle + half], axis=-1)


def overlaps(boxes: np.ndarray, box: np.ndarray, of_smaller: bool = False) -> np.ndarray:
    """The intersection over the union, or over the smaller of each pair."""
    inner = np.minimum(boxes[..., 2:4], box[..., 2:4]) - np.maximum(boxes[..., :2], box[..., :2])
    shared = inner.clip(0).prod(axis=-1)
    areas, area = sides(boxes).prod(axis=-1), sides(box).prod(axis=-1)
    whole = np.minimum(areas, area) if of_smaller else areas + area - shared
    return shared / np.maximum(whole, 1e-9)


def distances(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """How far each is from this box, in its widths, with a change of size counting too."""
    size = sides(box).mean()
    moved = np.linalg.norm(centres(boxes) - centres(box), axis=-1) / size
    return moved + np.abs(np.log(sides(boxes).mean(axis=-1) / size))


def steadied(previous: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Smooth a face's box towards the previous one.

    A detector's box jitters by some 5% of its size, the more so when it is fed its own output.
    A change beyond that is real, and is followed in full.
    """
    change = (face[:4] - previous[:4]).reshape(2, 2)
    move, growth = change.mean(axis=0), (change[1] - change[0]) / 2
    size = sides(previous).mean()
    move *= min(1, 0.4 + 4 * np.abs(move).max() / size)
    growth *= min(1, 0.15 + 3 * np.abs(growth).max() / size)
    return np.concatenate([previous[:2] + move - growth, previous[2:4] + move + growth, face[4:]])
