"""Everything that can be extracted, by name. Users' packages add to it through an entry point."""

from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from ..data_manifests import InputError, suggest
from ..pipeline import Spec

ENTRY_POINTS = "emofeat.features"


@dataclass(frozen=True)
class Entry:
    target: str
    """The spec class as `module:Class`, imported only when it is used."""
    shape: str = ""
    """Of one row, with default options."""
    rate: str = ""
    weights: str = "none"
    licence: str = ""
    """Of the weights or the tool, as its publisher states it."""
    options: dict[str, Any] = field(default_factory=dict)

    def spec_class(self) -> type[Spec]:
        module, _, name = self.target.partition(":")
        return getattr(import_module(module, __package__), name)


_ENTRIES = yaml.load(Path(__file__).with_name("catalogue.yaml").read_bytes(), yaml.CSafeLoader)
BUILT_IN = {name: Entry(**entry) for name, entry in _ENTRIES.items()}


@cache
def _installed() -> dict[str, Entry]:
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINTS)
    return {point.name: Entry(point.value, weights=f"see {point.module}") for point in found}


def catalogue() -> dict[str, Entry]:
    """The built-in features, then those of other packages, which cannot replace them."""
    return BUILT_IN | {name: entry for name, entry in _installed().items() if name not in BUILT_IN}


def find(name: str, where: str) -> tuple[type[Spec], dict[str, Any]]:
    """The spec class behind a name, and the options that the name sets."""
    if (entry := BUILT_IN.get(name) or _installed().get(name)) is None:
        raise InputError(f"{where}: there is no feature '{name}'. {suggest(name, catalogue())}")
    if name in BUILT_IN:
        return entry.spec_class(), entry.options
    try:
        found = entry.spec_class()
    except Exception as error:
        raise InputError(f"{where}: {entry.target} cannot be imported ({error!r}).") from error
    if (
        not (isinstance(found, type) and issubclass(found, Spec))
        or getattr(found, "kind", "") != name
    ):
        raise InputError(f"{where}: {entry.target} must be a Spec whose `kind` is '{name}'.")
    return found, {}
