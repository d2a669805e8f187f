"""Revising a model's answers for each turn of a dialogue by its answers for the turns around."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...data_manifests import Clip
from ..data.groups import dialogues, group_of
from ..tasks import Task

REACH = 8  # turns
DECAY = 0.8  # a turn's weight, against that of the turn one nearer
PENALTY = 3.0


def turns_around(clips: Sequence[Clip], context: str) -> list[csr_array]:
    """For each direction, the weights of the speaker's own turns, and those of others' turns."""
    ordered = dialogues(clips)
    turns = np.array([index for dialogue in ordered for index in dialogue], int)
    dialogue = np.repeat(np.arange(len(ordered)), [*map(len, ordered)])
    speakers = np.array([group_of(clip, "speaker") for clip in clips])
    steps = [np.flatnonzero(dialogue[:-n] == dialogue[n:]) for n in range(1, REACH + 1)]
    earlier = np.concatenate([turns[at] for at in steps])
    later = np.concatenate([turns[at + n] for n, at in enumerate(steps, 1)])
    weight = np.repeat(DECAY ** np.arange(REACH), [*map(len, steps)]).astype(np.float32)
    own = (speakers[earlier] == speakers[later]) & (speakers[later] != "")
    size = len(clips), len(clips)
    past = [csr_array((weight[kept], (later[kept], earlier[kept])), size) for kept in (own, ~own)]
    return past if context == "past" else past + [csr_array(matrix.T) for matrix in past]


@dataclass(frozen=True)
class Context:
    """A linear correction of a model's scores. It reads answers, and never labels."""

    direction: str
    """`past` or `both`."""
    weights: list[list[float]]
    """By output: the change in gain, the offset, then a row for each of `_evidence`'s columns."""
    centre: list[float]
    """The answer that says nothing: the mean over the training clips."""

    @staticmethod
    def _evidence(answers: Tensor, centre: Tensor, around: Sequence[csr_array]) -> Tensor:
        said = (answers - centre).nan_to_num().numpy()
        return torch.from_numpy(np.hstack([matrix @ said for matrix in around]))

    @staticmethod
    def _scores(own: Tensor, evidence: Tensor, weights: Tensor) -> Tensor:
        return own * (1 + weights[0]) + weights[1] + evidence @ weights[2:]

    @classmethod
    def fit(
        cls,
        direction: str,
        task: Task,
        around: Sequence[csr_array],
        answers: Tensor,
        rows: np.ndarray,
        truth: Tensor,
        weights: Tensor,
    ) -> Context:
        """From held-out `answers` for every clip, NaN where unknown, and the truth of some rows."""
        centre = answers[rows].mean(0)
        own, evidence = task.link(answers[rows]), cls._evidence(answers, centre, around)[rows]
        found = torch.zeros(2 + evidence.shape[1], own.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([found], max_iter=100, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            optimiser.zero_grad()
            value = task.loss(cls._scores(own, evidence, found), truth, weights)
            value = value + PENALTY * found.square().sum() / len(rows)
            value.backward()
            return value

        optimiser.step(cost)
        return cls(direction, found.tolist(), centre.tolist())

    @classmethod
    def mean(cls, contexts: Sequence[Context]) -> Context:
        weights = np.mean([context.weights for context in contexts], 0)
        centre = np.mean([context.centre for context in contexts], 0)
        return cls(contexts[0].direction, weights.tolist(), centre.tolist())

    def revised(self, task: Task, answers: Tensor, around: Sequence[csr_array]) -> Tensor:
        evidence = self._evidence(answers, torch.tensor(self.centre), around)
        return task.activate(self._scores(task.link(answers), evidence, torch.tensor(self.weights)))


def answer_table(task: Task, answers: Mapping[int, Any], count: int) -> Tensor:
    """Answers by the clip's index, with NaN for the other clips."""
    table = torch.full((count, len(task.names)), torch.nan)
    if answers:
        table[list(answers)] = torch.tensor(list(answers.values()))
    return table
