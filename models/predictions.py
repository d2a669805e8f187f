"""What a model says of clips, and how well that agrees with their labels. This needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .data.labels import Labelled
from .tasks import Task

NEUTRAL_POLARITY = 0.1
# Beginnings of the names that corpora give these emotions.
PLEASANT = ("hap", "joy", "sur")
UNPLEASANT = ("ang", "dis", "sad")
NO_SPEECH = "no speech"


def overall_sentiment(emotion: str, polarity: float) -> str:
    """The trimodal paper's rule: the sentiment if emotion and words agree, and else Mixed."""
    name = emotion.casefold()
    if name.startswith(PLEASANT) and polarity > 0:
        return "Positive"
    if name.startswith(UNPLEASANT) and polarity < 0:
        return "Negative"
    if name.startswith("neu") and abs(polarity) <= NEUTRAL_POLARITY:
        return "Neutral"
    return "Mixed"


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
    windows: list[Prediction] = field(default_factory=list)
    """Stretches of a long clip, or the steps of a model trained on labels per frame."""
    guess: list[float] | None = None
    """Where `scores` is None, what the model answers anyway. Metrics count it, as `train` does."""


def predicted(task: Task, id: str, span: Sequence[float], row: Any, **rest: Any) -> Prediction:
    """A prediction from a row of scores, or from None."""
    if row is None:
        return Prediction(id, span[0], span[1], None, **rest)
    label = task.label(np.asarray(row))
    if label and rest.get("polarity") is not None:
        rest["sentiment"] = overall_sentiment(rest.get("face_label") or label, rest["polarity"])
    scores = dict(zip(task.names, map(float, row), strict=True))
    return Prediction(id, span[0], span[1], scores, label, **rest)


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
    """The scores over the labelled clips that the model was not trained on."""
    notes: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list, repr=False)
    """The manifests and files that the clips were read from. A table never replaces these."""


def score_predictions(
    task: Task, labelled: Sequence[Labelled], said: Mapping[str, Prediction]
) -> dict[str, Any]:
    """The scores over these clips, as in a run's metrics."""
    answers = []
    for clip in labelled:
        prediction = said[clip.record.id]
        parts = (task.per_frame and prediction.windows) or [prediction]
        rows = [part.guess or list((part.scores or {}).values()) for part in parts]
        trace = ClipScores([[part.start, part.end] for part in parts], rows)
        answers.append(trace.at(np.zeros(1) if clip.times is None else clip.times.mean(1)))
    pair = np.concatenate([clip.truth for clip in labelled]), np.concatenate(answers)
    return {"clips": len(labelled), **task.summary(*pair), **task.details(*pair)}
