"""Applying a trained model to stored clips."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..data_manifests import with_distinct_speakers
from ..pipeline import Feature, StoredClip
from .data.batches import Series
from .data.examples import Examples, read_examples
from .data.groups import check_groups, group_of
from .data.inputs import check_same, length, why_absent
from .data.labels import Labelled
from .fitting import Model, outputs, without_spinning
from .fitting.context import Context, answer_table, turns_around
from .tasks import Task
from .zoo.trimodal.sentiment_rule import overall_sentiment

CLIPS_AT_ONCE = 256
NO_SPEECH = "no speech"


@dataclass
class ClipScores:
    """A model's answers for one clip."""

    times: list[list[float]] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)
    """Probabilities or numbers: one row, or with labels per frame one for each step."""
    attention: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each modality, rows of start, end and weight."""
    face: str | None = None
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
    owners = iter(examples.clip.tolist())
    for output, batch in outputs(model, examples, min(model.batch_size, CLIPS_AT_ONCE)):
        clips = [found.setdefault(next(owners), ClipScores()) for _ in range(len(batch))]
        steps = output.steps if model.task.per_frame else None
        all_real = torch.ones(len(batch), 1, dtype=torch.bool)
        steps = steps or Series(output.scores[:, None], all_real, batch.span[:, None])
        steps = steps._replace(values=model.task.activate(steps.values))
        for trace, (values, times) in zip(clips, _without_padding(steps), strict=True):
            trace.scores += values
            trace.times += times
        if output.face:
            faces, seen = model.task.activate(output.face[0]).cpu().numpy(), output.face[1].tolist()
            for trace, face, is_seen in zip(clips, faces, seen, strict=True):
                trace.face = model.task.label(face) if is_seen else trace.face
        for name, series in (output.attention or {}).items() if attention else ():
            for trace, (values, times) in zip(clips, _without_padding(series), strict=True):
                rows = ([*span, value] for span, value in zip(times, values, strict=True))
                trace.attention.setdefault(name, []).extend(rows)
    return found


def revise(
    task: Task, found: Mapping[int, ClipScores], context: Context, around: Sequence[Any]
) -> None:
    """Change whole clips' answers by those for the turns around them."""
    own = {index: trace.scores[0] for index, trace in found.items()}
    revised = context.revised(task, answer_table(task, own, around[0].shape[0]), around).tolist()
    for index, trace in found.items():
        trace.scores = [revised[index]]


@dataclass(frozen=True)
class Prediction:
    """What a model says of a clip, or of a window of one."""

    id: str
    start: float
    end: float
    scores: dict[str, float] | None
    """The probability of each class, or each number; None if there was nothing to go on."""
    label: str | None = None
    """The likeliest class, or the labels that are present, as in `angry;sad`."""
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
    label = task.label(np.asarray(row))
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
    normalise: str | None = None,
    context: Context | None = None,
) -> list[Prediction]:
    """Predict from stored features, treating those named in `without` as missing."""
    for dataset in {id(clip.dataset): clip.dataset for clip in clips}.values():
        for name in model.shapes.keys() - set(without):
            check_same(name, features[name], dataset.feature(name))
    if without:
        clips = [_without_features(clip, without) for clip in clips]
    if not clips:
        return []
    records = with_distinct_speakers([clip.record for clip in clips])
    examples = read_examples(
        [Labelled.blank(clip, clip.record, model.task) for clip in clips],
        model.readings,
        model.prior.device,
        window=model.options.window if model.task.per_frame else None,
    )
    if normalise:
        check_groups(records, normalise)
        examples = examples.normalised([group_of(record, normalise) for record in records])
    answers = clip_scores(model, examples, attention=True)
    if context:
        revise(model.task, answers, context, turns_around(records, context.direction))
    return [_predict(model, features, clip, answers[index]) for index, clip in enumerate(clips)]


def _predict(
    model: Model[Any], features: Mapping[str, Feature], clip: StoredClip, trace: ClipScores
) -> Prediction:
    id, span = clip.record.id, (trace.times[0][0], trace.times[-1][1])
    present = [name for name in model.shapes if length(clip, name)]
    missing = {name: why_absent(clip, name) for name in model.shapes if name not in present}
    modalities = {features[name].modality for name in present if not clip.extent(name)[1]}
    if modalities == {"audio"} and _lacks_speech(clip):
        missing |= {name: clip.extent(name)[1] or NO_SPEECH for name in present}
    if len(missing) == len(model.inputs):
        span = (clip.record.start or 0.0, clip.record.end or clip.record.start or 0.0)
        return predicted(model.task, id, span, None, missing=missing)
    details: dict[str, Any] = {"missing": missing, "attention": trace.attention}
    details["face_label"] = trace.face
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


def _lacks_speech(clip: StoredClip) -> bool:
    """Whether `voice_activity`, or a stored feature that relies on it, found no speech."""
    for name, feature in clip.dataset.features.items():
        if feature.kind == "voice_activity" and name in clip:
            return not len(rows := clip[name]) or not rows.values[:, 0].any()
    return any(clip.extent(name)[1] == NO_SPEECH for name in clip)


def _without_features(clip: StoredClip, names: Sequence[str]) -> StoredClip:
    dataset = copy(clip.dataset)
    dataset.features = {n: feature for n, feature in dataset.features.items() if n not in names}
    return StoredClip(dataset, clip.record, clip.digests)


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
    metrics: dict[str, Any] | None = None
    """Where clips have labels: the scores over them, as in a run's metrics."""
    notes: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list, repr=False)
    """The manifests and files that the clips were read from. A table never replaces these."""


def score_predictions(
    task: Task, labelled: Sequence[Labelled], said: Mapping[str, Prediction]
) -> dict[str, Any] | None:
    """The scores over the labelled clips that have an answer."""
    truths, answers = [], []
    for clip in labelled:
        if (prediction := said.get(clip.record.id)) and prediction.scores:
            parts = prediction.windows if task.per_frame else [prediction]
            rows = [list((part.scores or {}).values()) for part in parts]
            trace = ClipScores([[part.start, part.end] for part in parts], rows)
            answers.append(trace.at(np.zeros(1) if clip.times is None else clip.times.mean(1)))
            truths.append(clip.truth)
    if not truths:
        return None
    pair = np.concatenate(truths), np.concatenate(answers)
    return {"clips": len(truths), **task.summary(*pair), **task.details(*pair)}
