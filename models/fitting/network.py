"""What the training loop trains, and what that gives."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..data.batches import Series
from .options import LoopOptions


class Output(NamedTuple):
    scores: Tensor
    """(clips, outputs): logits, or numbers."""
    steps: Series | None = None
    """The same for each step in time, from models that have steps."""
    attention: dict[str, Series] | None = None
    """For each modality, a weight for each step."""
    parts: tuple[tuple[Tensor, Tensor], ...] = ()
    """Scores of branches that have a loss of their own, and which clips each one saw."""
    face: tuple[Tensor, Tensor] | None = None
    """The same for a branch that sees only the face."""


class Trainable(nn.Module):
    """What the loop trains: batches in, `Output` out."""

    def optimiser(self, options: LoopOptions) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(), options.learning_rate, weight_decay=options.weight_decay, fused=True
        )

    def learning_rate_factor(self, epoch: int) -> float:
        return 1.0

    def after_epoch(self, optimiser: torch.optim.Optimizer, loss: float) -> dict[str, float]:
        """Adjust the optimiser. What this returns is kept with the learning curve."""
        return {}

    def penalty(self) -> Tensor | float:
        return 0.0
