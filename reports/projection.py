"""Clips as points on the two principal components of a feature."""

import numpy as np

from ..data_manifests import Clip
from ..pipeline import Rows
from .survey import Survey

MOST_CLIPS = 1500
MEAN_VALUES = 1 << 14  # a mean is over evenly spaced rows that hold about this many, or 16 rows
READ_BYTES = 1 << 30
MOST_DEVIATIONS = 6
NOT_EMBEDDINGS = ("faces", "frame_labels")


def principal(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project standardised rows on two components. Also returns their shares of the variance."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit_transform(vectors).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    if not scaled.any():
        return np.zeros((len(vectors), 2)), np.zeros(2)
    pca = PCA(2, svd_solver="randomized", random_state=0)
    return pca.fit_transform(scaled), pca.explained_variance_ratio_


def _mean(rows: Rows) -> np.ndarray:
    """Average a clip's valid rows over time, and over layers or a spatial grid."""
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


def sampled_means(survey: Survey, name: str) -> list[tuple[Clip, np.ndarray]]:
    """Average a feature for a seeded sample of the clips, which is smaller if they are long."""
    feature, extents = survey.features[name], survey.extents[name]
    sample, read = [], 0
    for index in np.random.default_rng(0).permutation(len(extents)).tolist():
        if len(sample) == MOST_CLIPS or (read > READ_BYTES and len(sample) > 20):
            break
        read += extents[index].size
        if (rows := survey.reader.rows(feature, survey.clips[index])).valid.any():
            sample.append((survey.records[index], _mean(rows)))
    return sample
