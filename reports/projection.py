"""Clips as points on the two principal components of a feature."""

from dataclasses import dataclass

import numpy as np

from ..pipeline import Rows, StoredClip
from .survey import Survey, source_of

MOST_CLIPS = 1500
MEAN_VALUES = 1 << 14  # a mean is over evenly spaced rows that hold about this many, or 16 rows
READ_BYTES = 1 << 30
MOST_DEVIATIONS = 6
NOT_EMBEDDINGS = ("faces", "frame_labels")


@dataclass(frozen=True)
class Projection:
    clips: list[StoredClip]
    points: np.ndarray
    explained: np.ndarray
    """Each component's share of the variance."""


def principal(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardised rows on their first two components, and those components' shares.

    Subspace iteration: importing scikit-learn for it would take longer than the whole page.
    """
    deviation = vectors.std(0)
    x = (vectors - vectors.mean(0)) / np.where(
        deviation > 1e-6 * abs(vectors[0]), deviation, np.inf
    )
    x = x.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    x -= x.mean(0)
    basis = np.random.default_rng(0).standard_normal((len(x), 12), np.float32)
    for _ in range(8):
        basis = np.linalg.qr(x @ (x.T @ basis))[0]
    turn, sizes, _ = np.linalg.svd(basis.T @ x, full_matrices=False)
    points = basis @ turn[:, :2] * sizes[:2]
    points *= np.where((points**3).sum(0) < 0, -1, 1)  # the sign is otherwise arbitrary
    return points, sizes[:2] ** 2 / max(float(np.square(x).sum()), 1e-30)


def _mean(rows: Rows) -> np.ndarray:
    """Over time, and over layers or a spatial grid."""
    valid = np.flatnonzero(rows.valid)
    values = rows.values[valid[:: -(-len(valid) // max(16, MEAN_VALUES // rows.values[0].size))]]
    return values.reshape(-1, values.shape[-1]).astype(np.float32).mean(0)


def is_embedding(survey: Survey, name: str) -> bool:
    extent = next((extent for extent in survey.extents[name] if extent.rows), None)
    return bool(
        extent
        and extent.dtype.kind in "fi"
        and extent.shape[-1:] >= (2,)
        and not {name, survey.features[name].kind} & set(NOT_EMBEDDINGS)
    )


def project(survey: Survey, name: str) -> Projection | None:
    """A seeded sample of the clips, smaller where they are long. None with fewer than three."""
    source, extents = source_of(name, survey.features[name]), survey.extents[name]
    clips, vectors, read = [], [], 0
    for place in np.random.default_rng(0).permutation(len(extents)).tolist():
        if len(clips) == MOST_CLIPS or (read > READ_BYTES and len(clips) > 20):
            break
        read += extents[place].size
        if (rows := survey.reader.rows(source, survey.clips[place])).valid.any():
            clips.append(survey.clips[place])
            vectors.append(_mean(rows))
    return Projection(clips, *principal(np.array(vectors))) if len(clips) > 2 else None
