"""The options that models share. A model has only those that it reads."""

from typing import Literal

from pydantic import Field

from ...pipeline import Options
from ..tasks.numbers import Loss


class ModelOptions(Options):
    """What every model can be told."""

    window: float = Field(default=1.0, ge=0.02)
    """Seconds in an example, where labels are per frame."""
    memory_gb: float | None = Field(default=None, ge=0)


class WeightedOptions(ModelOptions):
    """For models that can weigh their training clips."""

    class_weights: Literal["none", "damped", "balanced"] = "none"
    rebalance: bool = False

    @property
    def rebalances(self) -> bool:
        """Class weights take the place of `rebalance`, since both would correct twice."""
        return self.rebalance and self.class_weights == "none"


class LoopOptions(WeightedOptions):
    """What the training loop reads."""

    epochs: int = Field(default=40, ge=1)
    batch_size: int = Field(default=32, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=1e-2, ge=0)
    mixed_precision: bool = True
    loss: Loss = "ccc"
    """For targets that are numbers."""


class StoppingOptions(LoopOptions):
    """For networks that stop early on validation speakers."""

    patience: int = Field(default=8, ge=1)


class NetworkOptions(StoppingOptions):
    dropout: float = Field(default=0.3, ge=0, lt=1)


class PaperOptions(NetworkOptions):
    roles: dict[str, list[str]] = Field(default_factory=dict)
    """The features for each place in a published model."""
