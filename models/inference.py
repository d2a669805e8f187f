"""Applying a trained model to stored clips."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..data_manifests import InputError
from ..pipeline import Feature, StoredClip, same_meaning
from .data.batches import Series
from .data.examples import Examples, read_examples
from .data.inputs import length, why_absent
from .data.tasks import Labelled, Task
from .fitting import Model, outputs, without_spinning
from .zoo.trimodal.sentiment_rule import overall_sentiment

CLIPS_AT_ONCE = 256


@dataclass
class ClipScores:
    """A model's answers for one clip."""

    times: list[list[float]] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)
    """Probabilities or numbers: one row, or with labels per frame one for each step."""
    attention: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each modality, rows of start, end and weight."""
    face: int | None = None
    """The class that the face alone suggests, if the model has such a branch."""

    def at(self, seconds: np.ndarray) -> np.ndarray:
        centres = np.mean(self.times, 1)
        return np.stack([np.interp(seconds, centres, part) for part in np.array(self.scores).T], 1)


def _without_padding(series: Series) -> Iterator[tuple[list[Any], list[list[float]]]]:
    parts = (series.values.tolist(), series.times.tolist(), series.mask.sum(1).tolist())
    return ((values[:count], times[:count]) for values, times, count in zip(*parts, strict=True))


def clip_scores(
    model: Model[Any], examples: Examples, attention: bool = False
) -> dict[int, ClipScores]:
    """Scores by the clip's index."""
    found: dict[int, ClipScores] = {}
    owners = iter(examples.clips[examples.indices].tolist())
    for output, batch in outputs(model, examples, min(model.batch_size, CLIPS_AT_ONCE)):
        clips = [found.setdefault(next(owners), ClipScores()) for _ in range(len(batch))]
        steps = output.steps if model.task.per_frame else None
        all_real = torch.ones(len(batch), 1, dtype=torch.bool)
        steps = steps or Series(output.scores[:, None], all_real, batch.span[:, None])
        if model.task.classes:
            steps = steps._replace(values=steps.values.softmax(2))
        for trace, (values, times) in zip(clips, _without_padding(steps), strict=True):
            trace.scores += values
            trace.times += times
        if output.face and model.task.classes:
            classes, seen = output.face[0].argmax(1).tolist(), output.face[1].tolist()
            for trace, face, is_seen in zip(clips, classes, seen, strict=True):
                trace.face = face if is_seen else trace.face
        for name, series in (output.attention or {}).items() if attention else ():
            for trace, (values, times) in zip(clips, _without_padding(series), strict=True):
                rows = ([*span, value] for span, value in zip(times, values, strict=True))
                trace.attention.setdefault(name, []).extend(rows)
    return found


@dataclass(frozen=True)
class Prediction:
    """What a model says of a clip, or of a window of one."""

    id: str
    start: float
    end: float
    scores: dict[str, float] | None
    """The probability of each class, or each number; None if there was nothing to go on."""
    label: str | None = None
    """The likeliest class."""
    missing: dict[str, str] = field(default_factory=dict)
    """Features that this clip lacks, and why."""
    attention: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each modality, rows of start, end and weight, where the model has attention."""
    transcript: str | None = None
    polarity: float | None = None
    sentiment: str | None = None
    """Positive, Negative, Neutral or Mixed, from the polarity and `face_label`, or else `label`."""
    face_label: str | None = None
    """The likeliest class by the face alone, from `trimodal`."""
    windows: list["Prediction"] = field(default_factory=list)
    """Stretches of a long clip, or the steps of a model trained on labels per frame."""


def predicted(task: Task, id: str, span: Sequence[float], row: Any, **rest: Any) -> Prediction:
    """A prediction from a row of scores, or from None."""
    if row is None:
        return Prediction(id, span[0], span[1], None, **rest)
    label = task.names[int(np.argmax(row))] if task.classes else None
    if label and rest.get("polarity") is not None:
        rest["sentiment"] = overall_sentiment(rest.get("face_label") or label, rest["polarity"])
    scores = dict(zip(task.names, map(float, row), strict=True))
    return Prediction(id, span[0], span[1], scores, label, **rest)


@without_spinning()
def predict_stored(
    model: Model[Any],
    features: Mapping[str, Feature],
    clips: Sequence[StoredClip],
    without: Sequence[str] = (),
) -> list[Prediction]:
    """Predict from stored features, treating those named in `without` as missing."""
    for dataset in {id(clip.dataset): clip.dataset for clip in clips}.values():
        for name in model.shapes.keys() - set(without):
            check_same(name, features[name], dataset.feature(name))
    if without:
        clips = [_without_features(clip, without) for clip in clips]
    found, blank = [], np.zeros((1, len(model.task.names)), np.float32)
    for first in range(0, len(clips), CLIPS_AT_ONCE):
        part = clips[first : first + CLIPS_AT_ONCE]
        examples = read_examples(
            [Labelled(clip, clip.record, blank) for clip in part],
            model.readings,
            model.prior.device,
            window=model.options.window if model.task.per_frame else None,
        )
        answers = clip_scores(model, examples, attention=True)
        found += [
            _predict(model, features, clip, answers[index]) for index, clip in enumerate(part)
        ]
    return found


def _predict(
    model: Model[Any], features: Mapping[str, Feature], clip: StoredClip, trace: ClipScores
) -> Prediction:
    id, span = clip.record.id, (trace.times[0][0], trace.times[-1][1])
    missing = {
        item.name: why_absent(clip, item.name)
        for item in model.inputs
        if not length(clip, item.name)
    }
    if len(missing) == len(model.inputs):
        span = (clip.record.start or 0.0, clip.record.end or clip.record.start or 0.0)
        return predicted(model.task, id, span, None, missing=missing)
    details: dict[str, Any] = {"missing": missing, "attention": trace.attention}
    if trace.face is not None:
        details["face_label"] = model.task.names[trace.face]
    for name, feature in features.items():
        if feature.kind in ("transcript", "sentiment") and length(clip, name):
            values = clip[name].values[clip[name].valid]
            if feature.kind == "transcript":
                details["transcript"] = " ".join(values.tolist())
            elif len(values):
                details["polarity"] = float(values[:, 0].mean())
    if model.task.per_frame:
        steps = zip(trace.times, trace.scores, strict=True)
        details["windows"] = [predicted(model.task, id, times, row) for times, row in steps]
    return predicted(model.task, id, span, np.mean(trace.scores, 0), **details)


def _without_features(clip: StoredClip, names: Sequence[str]) -> StoredClip:
    dataset = copy(clip.dataset)
    dataset.features = {n: feature for n, feature in dataset.features.items() if n not in names}
    return StoredClip(dataset, clip.record, clip.digests)


def check_same(name: str, trained: Feature, found: Feature) -> None:
    """Imported tables have a key each, so for them equal columns have to do."""
    imported = trained.kind == found.kind == "imported"
    fixed = trained.identity and same_meaning(trained.identity, found.identity)
    if not (trained.columns == found.columns if imported else trained.key == found.key or fixed):
        raise InputError(
            f"Feature '{name}' differs from the one that the model is trained on: "
            f"{'its columns are others' if imported else 'other settings or weights made it'}. "
            "Make it the same way for both."
        )


@dataclass(frozen=True)
class Predictions:
    """What a run's model says of some clips."""

    model: str
    task: Task
    features: list[str]
    clips: list[Prediction]
    failed: list[dict[str, str]]
    """The `id` and `reason` of each clip or window that could not be read."""
    seconds: float
