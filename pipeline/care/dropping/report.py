"""What `store drop` removes, and what it cannot reach."""

from dataclasses import dataclass, field


@dataclass
class DropReport:
    store: str
    deleted: bool
    """False in a dry run."""
    clips: dict[str, list[str]] = field(default_factory=dict)
    """The dropped ids by dataset, including other ids of the same recordings."""
    features: list[str] = field(default_factory=list)
    """The dropped features, as `dataset/name`."""
    datasets: list[str] = field(default_factory=list)
    values: dict[str, int] = field(default_factory=dict)
    """How many clips' values are deleted, by feature key."""
    untraced: int = 0
    """How many of those values belong to no known clip, and so may be the dropped people's."""
    overlapping: dict[str, list[str]] = field(default_factory=dict)
    """Clips that stay, though they share seconds of a recording with those dropped."""
    runs: list[str] = field(default_factory=list)
    """The run folders that were trained on any of it."""
    out_of_reach: list[str] = field(default_factory=list)
