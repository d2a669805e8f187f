"""Applying a trained model to stored clips."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..data_manifests import InputError
from ..pipeline import Feature, StoredClip
from ..pipeline.graph.identity import same_meaning
from .data.batches import Series
from .data.examples import Examples, read_examples
from .data.inputs import length
from .data.tasks import Labelled, Task
from .fitting.loop import outputs
from .fitting.model import Model
from .fitting.threads import without_spinning
from .zoo.trimodal.sentiment_rule import overall_sentiment

if TYPE_CHECKING:
    from .bundle import Bundle

CLIPS_AT_ONCE = 256


@dataclass
class ClipScores:
    """A model's answers for one clip."""

    times: list[list[float]] = field(default_factory=list)
    scores: list[list[float]] = field(default_factory=list)
    """Probabilities or numbers: one row, or with labels per frame one for each step."""
    attention: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each modality, rows of start, end and weight."""

    def at(self, seconds: np.ndarray) -> np.ndarray:
        centres = np.mean(self.times, 1)
        return np.stack([np.interp(seconds, centres, part) for part in np.array(self.scores).T], 1)


def _real(series: Series) -> Iterator[tuple[list[Any], list[list[float]]]]:
    parts = (series.values.tolist(), series.times.tolist(), series.mask.sum(1).tolist())
    return ((values[:count], times[:count]) for values, times, count in zip(*parts, strict=True))


def clip_scores(
    model: Model[Any], examples: Examples, attention: bool = False
) -> dict[int, ClipScores]:
    """Answers by the clip's place."""
    found: dict[int, ClipScores] = {}
    owners = iter(examples.clips[examples.places].tolist())
    for output, batch in outputs(model, examples, min(model.batch_size, CLIPS_AT_ONCE)):
        clips = [found.setdefault(next(owners), ClipScores()) for _ in range(len(batch))]
        steps = output.steps if model.task.per_frame else None
        whole = torch.ones(len(batch), 1, dtype=torch.bool)
        steps = steps or Series(output.scores[:, None], whole, batch.span[:, None])
        if model.task.classes:
            steps = steps._replace(values=steps.values.softmax(2))
        for trace, (values, times) in zip(clips, _real(steps), strict=True):
            trace.scores += values
            trace.times += times
        for name, series in (output.attention or {}).items() if attention else ():
            for trace, (values, times) in zip(clips, _real(series), strict=True):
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
    """Positive, Negative, Neutral or Mixed, from the label and the polarity."""
    windows: list["Prediction"] = field(default_factory=list)
    """Stretches of a long clip, or the steps of a model trained on labels per frame."""


def predicted(task: Task, id: str, span: Sequence[float], row: Any, **rest: Any) -> Prediction:
    """A prediction from a row of scores, or from None."""
    if row is None:
        return Prediction(id, span[0], span[1], None, **rest)
    label = task.names[int(np.argmax(row))] if task.classes else None
    if label and rest.get("polarity") is not None:
        rest["sentiment"] = overall_sentiment(label, rest["polarity"])
    scores = dict(zip(task.names, map(float, row), strict=True))
    return Prediction(id, span[0], span[1], scores, label, **rest)


@without_spinning()
def predict_stored(
    bundle: "Bundle", clips: Sequence[StoredClip], without: Sequence[str] = ()
) -> list[Prediction]:
    """Predict from stored features, treating those named in `without` as missing."""
    for dataset in {id(clip.dataset): clip.dataset for clip in clips}.values():
        for name in bundle.model.shapes.keys() - set(without):
            check_same(name, bundle.features[name], dataset.feature(name))
    if without:
        clips = [_lacking(clip, without) for clip in clips]
    found, blank = [], np.zeros((1, len(bundle.task.names)), np.float32)
    for first in range(0, len(clips), CLIPS_AT_ONCE):
        part = clips[first : first + CLIPS_AT_ONCE]
        examples = read_examples(
            [Labelled(clip, clip.record, blank) for clip in part],
            bundle.model.readings,
            bundle.model.prior.device,
            window=bundle.model.options.window if bundle.task.per_frame else None,
        )
        answers = clip_scores(bundle.model, examples, attention=True)
        found += [_predict(bundle, clip, answers[place]) for place, clip in enumerate(part)]
    return found


def _predict(bundle: "Bundle", clip: StoredClip, trace: ClipScores) -> Prediction:
    id, span = clip.record.id, (trace.times[0][0], trace.times[-1][1])
    missing = {
        item.name: (item.name in clip and clip.extent(item.name)[1]) or "not extracted"
        for item in bundle.model.inputs
        if not length(clip, item.name)
    }
    if len(missing) == len(bundle.model.inputs):
        span = (clip.record.start or 0.0, clip.record.end or clip.record.start or 0.0)
        return predicted(bundle.task, id, span, None, missing=missing)
    told: dict[str, Any] = {"missing": missing, "attention": trace.attention}
    for name, feature in bundle.features.items():
        if feature.kind in ("transcript", "sentiment") and length(clip, name):
            values = clip[name].values[clip[name].valid]
            if feature.kind == "transcript":
                told["transcript"] = " ".join(values.tolist())
            elif len(values):
                told["polarity"] = float(values[:, 0].mean())
    if bundle.task.per_frame:
        steps = zip(trace.times, trace.scores, strict=True)
        told["windows"] = [predicted(bundle.task, id, times, row) for times, row in steps]
    return predicted(bundle.task, id, span, np.mean(trace.scores, 0), **told)


def _lacking(clip: StoredClip, names: Sequence[str]) -> StoredClip:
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
