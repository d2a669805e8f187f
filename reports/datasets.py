"""The content of the page for a whole dataset."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data_manifests import Clip, InputError, natural_order
from ..models.data.records import column
from .plots import GREY, Axis, Plot, histogram
from .projection import is_embedding, principal, sampled_means
from .survey import SILENCE, Survey

MOST_VALUES = 24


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
