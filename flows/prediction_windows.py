"""Long clips in windows that are as long as a model's training clips."""

from dataclasses import replace
from statistics import mode

import numpy as np

from ..data_manifests import Clip
from ..models.bundle import Bundle
from ..models.predictions import Prediction, predicted
from ..models.tasks import Task

WINDOW_SECONDS = (2.0, 10.0)  # the range within which a window follows the training clips' median


def windows_of(clip: Clip, seconds: float, bundle: Bundle, window: float | None) -> list[Clip]:
    """Cut a long clip into windows of the training clips' length, each a clip of its own."""
    if bundle.task.per_frame or bundle.context:
        return []
    if window is None:
        window = float(np.clip(bundle.clip_seconds.median, *WINDOW_SECONDS))
        if seconds <= max(2 * window, min(1.5 * bundle.clip_seconds.long, 3 * window)):
            return []
    count = round(seconds / window)
    edges = ((clip.start or 0) + np.linspace(0, seconds, max(count, 0) + 1)).round(3).tolist()
    # No manifest id holds a line break. The clip's text is not a window's.
    return [
        replace(clip, id=f"{clip.id}\n{n}", start=edges[n], end=edges[n + 1], text=None)
        for n in range(count if count > 1 else 0)
    ]


def from_windows(task: Task, clip: Clip, windows: list[Prediction]) -> Prediction:
    """The mean of a clip's windows, for a clip longer than any that training saw."""
    rows = [list(window.scores.values()) for window in windows if window.scores]
    polarities = [window.polarity for window in windows if window.polarity is not None]
    faces = [window.face_label for window in windows if window.face_label]
    absent = [n for n in windows[0].missing if all(n in window.missing for window in windows)]
    attention: dict[str, list[list[float]]] = {}
    for window in windows:
        for name, steps in window.attention.items():
            attention.setdefault(name, []).extend([a, b, w / len(rows)] for a, b, w in steps)
    return predicted(
        task,
        clip.id,
        (windows[0].start, windows[-1].end),
        np.mean(rows, 0) if rows else None,
        missing={name: windows[0].missing[name] for name in absent},
        attention=attention,
        transcript=" ".join(w.transcript for w in windows if w.transcript) or None,
        polarity=float(np.mean(polarities)) if polarities else None,
        face_label=mode(faces) if faces else None,
        windows=windows,
        guess=None if rows else np.mean([w.guess for w in windows if w.guess], 0).tolist(),
    )
