"""The record that a store keeps of each feature."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .keys import Part


@dataclass(frozen=True)
class Feature:
    """All that a reader needs to know about a stored feature, without the code that made it."""

    key: str
    """`<kind>-<digest>`, which is also the name of its folder."""
    reads: tuple[Part, ...]
    modality: str | None
    """`video`, `audio` or `text`; None for labels, and for imports that did not say."""
    columns: tuple[str, ...] | None
    recipe: dict[str, Any]
    """The recipe entry that builds this feature, every default filled in."""
    identity: dict[str, Any]
    """What the key is the digest of."""
    kept: dict[str, list[Part]] = field(default_factory=dict)
    """What each upstream feature that is stored along with it reads, by key: face tracks, say."""
    earlier: tuple["Feature", ...] = ()
    """Versions of it from before an upgrade, newest first, for clips that have no newer values."""

    @property
    def with_earlier(self) -> tuple["Feature", ...]:
        return (self, *self.earlier)

    @property
    def kind(self) -> str:
        return self.recipe["kind"]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Feature":
        columns = fields["columns"] and tuple(fields["columns"])
        restored: dict[str, Any] = {**fields, "reads": tuple(fields["reads"]), "columns": columns}
        restored["earlier"] = tuple(map(cls.from_json, fields.get("earlier", ())))
        return cls(**restored)
