"""The record that a store keeps of each feature."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..validation import validated
from .keys import Part

_NEWER_FIELDS = ("default_input", "keeps_cells", "measured_where")
# Releases that did not record `default_input` left out the features with these kinds or names.
_FORMERLY_LEFT_OUT = {"faces", "people", "speaking", "landmarks", "crops", "spectrogram_image"}
_FORMERLY_LEFT_OUT |= {"transcript", "frame_labels"}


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
    earlier: tuple[Feature, ...] = ()
    """Versions of it from before an upgrade, newest first, for clips that have no newer values."""
    default_input: bool = True
    """This and the next two fields are copied from the `Spec`, which describes them."""
    keeps_cells: bool = False
    measured_where: dict[str, str] = field(default_factory=dict)

    @property
    def with_earlier(self) -> tuple[Feature, ...]:
        return (self, *self.earlier)

    @property
    def kind(self) -> str:
        return self.recipe["kind"]

    def to_json(self, name: str = "") -> dict[str, Any]:
        """Leaves out the last three fields where `from_json` infers them. Earlier releases, which
        may share a store, would take a record with those fields for a damaged one.
        """
        whole = asdict(self) | {"earlier": [feature.to_json(name) for feature in self.earlier]}
        short = {key: value for key, value in whole.items() if key not in _NEWER_FIELDS}
        return short if self.from_json(short, name) == self else whole

    @classmethod
    def from_json(cls, fields: Any, name: str = "") -> Feature:
        """`name` is the feature's name in its dataset. Raises ValueError for a damaged record."""
        feature = validated(cls, fields)
        if not isinstance(kind := feature.recipe.get("kind"), str):
            raise ValueError("a feature's recipe has no `kind`")
        earlier = tuple(cls.from_json(entry, name) for entry in fields.get("earlier", ()))
        if "default_input" in fields:
            return replace(feature, earlier=earlier)
        return replace(
            feature,
            earlier=earlier,
            default_input=_FORMERLY_LEFT_OUT.isdisjoint((kind, name)),
            keeps_cells=kind == "landmarks" or bool(feature.recipe.get("grid")),
            measured_where={"pitch": "voicing"} if kind == "prosody" else {},
        )


def features_from_json(entries: Mapping[str, Any]) -> dict[str, Feature]:
    return {name: Feature.from_json(entry, name) for name, entry in entries.items()}


def every_version(features: Iterable[Feature]) -> dict[str, Feature]:
    """These features and their versions from before an upgrade, by key."""
    return {version.key: version for feature in features for version in feature.with_earlier}
