"""Applying a trained model to stored clips."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch

from ..pipeline import Feature, StoredClip
from .data.batches import Series
from .data.examples import Examples, read_examples
from .data.groups import group_of
from .data.inputs import check_same, length, why_absent
from .data.labels import Labelled
from .fitting.context import Context, answer_table, turns_around
from .fitting.hardware import without_spinning
from .fitting.loop import outputs
from .fitting.model import Model
from .predictions import NO_SPEECH, ClipScores, Prediction, predicted
from .tasks import Task

CLIPS_AT_ONCE = 256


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


@without_spinning()
def predict_stored(
    model: Model[Any],
    features: Mapping[str, Feature],
    clips: Sequence[StoredClip],
    without: Sequence[str],
    normalise: str | None,
    context: Mapping[str, Any] | None,
) -> list[Prediction]:
    """A prediction for each clip. Groups' means and the turns around come from these clips."""
    for dataset in {id(clip.dataset): clip.dataset for clip in clips}.values():
        for name in model.shapes.keys() - set(without):
            check_same(name, features[name], dataset.feature(name))
    if without:
        clips = [_without_features(clip, without) for clip in clips]
    records = [clip.record for clip in clips]
    examples = read_examples(
        [Labelled.blank(clip, model.task) for clip in clips],
        model.readings,
        model.prior.device,
        window=model.options.window if model.task.per_frame else None,
    )
    if normalise:
        groups = [group_of(record, normalise) for record in records]
        examples = examples.normalised(groups, examples)
    answers = clip_scores(model, examples, attention=True)
    if context:
        revise(model.task, answers, Context(**context), turns_around(records, context["direction"]))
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
        guess = np.mean(trace.scores, 0).tolist()
        return predicted(model.task, id, span, None, missing=missing, guess=guess)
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
