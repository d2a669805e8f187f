"""How the answers of each task are named and shown."""

from dataclasses import dataclass

import numpy as np

from ..models.tasks import Multilabel, Numbers, Task
from ..models.tasks.multilabel import THRESHOLD, listed


@dataclass(frozen=True)
class Layout:
    section: str
    """The section that a run's page gets."""
    answer_title: str = "Probability"
    answer_range: tuple[float, float] | None = (0, 1)
    baseline_title: str = "majority"
    """What to call the answers of a model with no features."""
    mistake_title: str = "Confidence"


def layout_of(task: Task) -> Layout:
    if isinstance(task, Numbers):
        return Layout("numbers", "Predicted", None, "mean alone", "Distance")
    return Layout("labels" if isinstance(task, Multilabel) else "classes")


def classes_in(task: Task, label: str | None) -> list[str]:
    if not label:
        return []
    return listed(label) if isinstance(task, Multilabel) else [label]


def describe(task: Task, answer: np.ndarray) -> str:
    if isinstance(task, Numbers):
        return ", ".join(f"{n} {value:.2f}" for n, value in zip(task.names, answer, strict=True))
    return task.label(answer) or "(none)"


def mistake_sizes(task: Task, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """How wrong each row is; 0 where it is right."""
    if isinstance(task, Numbers):
        return np.linalg.norm(answers - truth, axis=1)
    if isinstance(task, Multilabel):
        worst = np.abs(answers - truth).max(1)
        return worst * (worst > THRESHOLD)
    return answers.max(1) * (answers.argmax(1) != truth.argmax(1))
