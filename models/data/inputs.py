"""The stored features that a model reads, and the role of each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...data_manifests import InputError, some, suggest
from ...pipeline import Feature, Rows, StoredClip, StoredDataset, same_meaning
from .labels import FRAME_LABELS

COARSE_CELLS = 16


@dataclass(frozen=True)
class Input:
    """A stored feature as a model sees it."""

    name: str
    shape: tuple[int, ...]
    """Of one row."""
    single: bool
    """One row describes the whole clip."""
    image: bool
    kind: str
    modality: str | None
    role: str = ""
    cells: bool = False
    """A coarse grid in which each cell is one part of the face, so its cells are never averaged."""

    @property
    def width(self) -> int:
        """Values in a row once any other spatial grid is averaged."""
        return self.shape[-1] if len(self.shape) > 2 and not self.cells else math.prod(self.shape)


@dataclass(frozen=True)
class Role:
    """An input of a published model, and the features that its recipe gives it."""

    modality: str | None
    features: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    """If given, only features of these kinds are assigned to this role automatically."""
    optional: tuple[str, ...] = ()
    """More of the recipe's features, which are read if the dataset has them."""


def length(clip: StoredClip, name: str) -> int:
    """Rows stored; none for a clip that was not extracted. A damaged shard is an error."""
    return clip.extent(name)[0] if name in clip else len(clip.get(name) or ())


def why_absent(clip: StoredClip, name: str) -> str:
    return (name in clip and clip.extent(name)[1]) or "not extracted"


def check_extracted(name: str, clips: Sequence[StoredClip]) -> None:
    """An empty result is a fact about a clip. A feature that was never computed is a mistake."""
    if absent := [clip.record.id for clip in clips if name not in clip and clip.get(name) is None]:
        step = "Import" if clips[0].dataset.feature(name).kind == "imported" else "Extract"
        raise InputError(
            f"{name} was never stored for {len(absent):,} of {len(clips):,} clips: {some(absent)}. "
            f"{step} it for them, leave it out of --features, or leave them out with --manifest."
        )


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


def _describe(name: str, clips: Sequence[StoredClip]) -> Input | str:
    """The feature as an input, or why it cannot be one."""
    feature = clips[0].dataset.feature(name)
    if FRAME_LABELS in (name, *feature.reads):
        return "holds the labels, or is computed from them"
    example: Rows | None = next((clip[name] for clip in clips if length(clip, name)), None)
    if example is None:
        stored = next((clip for clip in clips if name in clip), None)
        return f"is empty for every clip ({stored.extent(name)[1] if stored else 'not extracted'})"
    if example.values.dtype.kind == "U":
        return "is text, and a model needs numbers, such as those of a text embedding"
    shape = example.values.shape[1:] or (1,)
    single = all(length(clip, name) <= 1 for clip in clips)
    image = example.values.dtype == "uint8" and len(shape) == 3
    is_grid = len(shape) == 3 and not image
    cells = feature.keeps_cells or (is_grid and math.prod(shape[:2]) <= COARSE_CELLS)
    return Input(name, shape, single, image, feature.kind, feature.modality, cells=cells)


def find_inputs(
    dataset: StoredDataset, clips: Sequence[StoredClip], names: Sequence[str] | None
) -> list[Input]:
    """The named features, or else every one that is fit to learn from."""
    if names is None:
        usual = [name for name, feature in dataset.features.items() if feature.default_input]
        found = [_describe(name, clips) for name in usual]
        inputs = [item for item in found if isinstance(item, Input) and not item.image]
    else:
        inputs = []
        for name in dict.fromkeys(names):
            if isinstance(item := _describe(name, clips), str):
                raise InputError(f"Feature '{name}' {item}. Leave it out of --features.")
            inputs.append(item)
    if not inputs:
        raise InputError(
            f"There is no feature to train on. Dataset '{dataset.name}' holds: "
            f"{', '.join(dataset.features) or 'none'}. Extract some, or name them in --features."
        )
    return inputs


def assign_roles(
    inputs: Sequence[Input], roles: Mapping[str, Role], asked: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """Each feature's role: as asked, else by its name in the recipe, its kind, or its modality."""
    for role in asked:
        if role not in roles:
            raise InputError(f"This model has no role '{role}'. {suggest(role, roles)}")
    if not roles:
        return {item.name: item.modality or item.name for item in inputs}
    general = [name for name, role in roles.items() if not role.kinds]
    given: dict[str, str] = {}
    for item in inputs:
        fitting = [
            *(name for name, features in asked.items() if item.name in features),
            *(name for name, role in roles.items() if item.name in role.features),
            *(name for name, role in roles.items() if item.kind in role.kinds),
            *(name for name in general if roles[name].modality in (item.modality, None)),
        ]
        if fitting:
            given[item.name] = fitting[0]
    for item in inputs:
        if item.name not in given:
            taken = {roles[name].modality for name in given.values()}
            free = [name for name in general if roles[name].modality not in taken]
            if item.modality or not free:
                raise InputError(
                    f"It is not clear where '{item.name}' goes in this model. Say so with --set "
                    f"roles.{general[0]}=[{item.name}]; the roles are {', '.join(roles)}."
                )
            given[item.name] = free[0]
    return given
