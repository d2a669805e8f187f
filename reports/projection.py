"""Clips as points on the two principal components of a feature."""

from dataclasses import dataclass

import numpy as np

from ..pipeline import Rows, StoredClip
from .survey import Survey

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
    """Standardised rows on their first two components, and those components' shares."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit_transform(vectors).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    if not scaled.any():
        return np.zeros((len(vectors), 2)), np.zeros(2)
    pca = PCA(2, svd_solver="randomized", random_state=0)
    return pca.fit_transform(scaled), pca.explained_variance_ratio_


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
    feature, extents = survey.features[name], survey.extents[name]
    clips, vectors, read = [], [], 0
    for index in np.random.default_rng(0).permutation(len(extents)).tolist():
        if len(clips) == MOST_CLIPS or (read > READ_BYTES and len(clips) > 20):
            break
        read += extents[index].size
        if (rows := survey.reader.rows(feature, survey.clips[index])).valid.any():
            clips.append(survey.clips[index])
            vectors.append(_mean(rows))
    return Projection(clips, *principal(np.array(vectors))) if len(clips) > 2 else None
