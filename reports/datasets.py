"""The content of the page for a whole dataset."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data_manifests import Clip, InputError, natural_order
from ..models.data.records import column
from ..pipeline import Rows
from .plots import GREY, Axis, Plot, histogram
from .survey import SILENCE, Survey

MOST_CLIPS = 1500
MEAN_VALUES = 1 << 14  # a mean is over evenly spaced rows that hold about this many, or 16 rows
READ_BYTES = 1 << 30
MOST_DEVIATIONS = 6
NOT_EMBEDDINGS = ("faces", "frame_labels")
MOST_VALUES = 24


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


class Counts(NamedTuple):
    """The commonest values of a column, which are those that get a colour."""

    name: str
    shown: dict[str, int]
    others: int
    """How many more values there are."""
    blank: int

    @classmethod
    def of(cls, name: str, records: Sequence[Clip]) -> Counts:
        counts = Counter(column(record, name) or "" for record in records)
        blank = counts.pop("", 0)
        shown = sorted(counts.most_common(MOST_VALUES), key=lambda pair: natural_order(pair[0]))
        return cls(name, dict(shown), len(counts) - len(shown), blank)


def _cloud(survey: Survey, name: str, colourings: list[Counts]) -> dict[str, Any] | None:
    if len(sample := sampled_means(survey, name)) < 3:
        return None
    projected, shares = principal(np.array([mean for _, mean in sample]))
    x, y = projected.T
    explained = f"{shares[0]:.0%} and {shares[1]:.0%} of the variance"
    plot = Plot(
        Axis.around(x, f"{len(x):,} clips; {explained}", ticked=False),
        Axis.around(y, name, ticked=False),
    )
    colours = [{value: n for n, value in enumerate(counts.shown)} for counts in colourings]
    points = []
    for (clip, _), point in zip(sample, plot.points(x, y), strict=True):
        values = [column(clip, counts.name) or "" for counts in colourings]
        indices = [known.get(value, GREY) for known, value in zip(colours, values, strict=True)]
        classes = " ".join(f"{by}{index}" for by, index in zip("ab", indices or [0], strict=False))
        points.append((point, classes, ", ".join(filter(None, [clip.id, *values]))))
    return {"plot": plot, "points": points}


def _projected(survey: Survey, asked: Sequence[str] | None) -> list[str]:
    if asked is None:
        return [name for name in survey.features if is_embedding(survey, name)]
    for name in asked:
        if not is_embedding(survey, name):
            raise InputError(
                f"Feature '{name}' is not an embedding, or is empty, so it cannot be projected. "
                "Leave it out of --features."
            )
    return list(dict.fromkeys(asked))


def dataset_content(survey: Survey, features: Sequence[str] | None) -> dict[str, Any]:
    records = survey.records
    every = (Counts.of(name, records) for name in ("label", "split", "speaker"))
    counts = [found for found in every if found.shown]
    colourings = [found for found in counts if found.name != "split"]
    numbers = {
        "seconds": list(survey.seconds.values()),
        "valence": [record.valence for record in records if record.valence is not None],
        "arousal": [record.arousal for record in records if record.arousal is not None],
    }
    clouds = (_cloud(survey, name, colourings) for name in _projected(survey, features))
    return {
        "survey": survey,
        "seconds": np.array(numbers["seconds"]),
        "counts": counts,
        "colourings": colourings,
        "histograms": {n: histogram(np.array(v), n) for n, v in numbers.items() if v},
        "clouds": [cloud for cloud in clouds if cloud],
        "silence": SILENCE,
    }
