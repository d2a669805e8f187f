"""Choosing a model and its options, and the sets of options that `--search` tries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...data_manifests import InputError, expanded, suggest
from ...pipeline.validation import explain
from ...pipeline.yaml_settings import read_yaml
from ..data.inputs import Input
from ..fitting.model import Model
from ..fitting.options import ModelOptions
from . import MODELS

MOST_CANDIDATES = 100


@dataclass(frozen=True)
class ModelChoice:
    name: str
    kind: type[Model[Any]]
    options: ModelOptions
    features: list[str] | None = None
    """Those that the model's file names."""


def _read_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no model file {path}.")
    entries = read_yaml(path)
    if not isinstance(entries, dict) or not isinstance(entries.get("model"), str):
        raise InputError(f"{path} should name a model, as in `model: hmatn`, then its options.")
    return entries


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`roles.video` changes one entry of `roles`."""
    merged = dict(base)
    for key, value in changes.items():
        outer, _, inner = str(key).partition(".")
        held = merged[outer] if isinstance(merged.get(outer), dict) else {}
        merged[outer] = {**held, inner: value} if inner else value
    return merged


def choose(model: str | Path, options: Mapping[str, Any] | None = None) -> ModelChoice:
    """A model from its name, a YAML file, `package.module:Class` or `file.py:Class`."""
    name, entries, features, folder = str(model), {}, None, Path()
    if Path(name).suffix.lower() in (".yaml", ".yml", ".json"):
        folder, entries = expanded(name).parent, _read_file(expanded(name))
        name, features = entries.pop("model"), entries.pop("features", None)
        if isinstance(features, str):
            features = [part.strip() for part in features.split(",")]
        if not isinstance(features, list | None):
            raise InputError(f"`features` in {model} should be a list of names.")
        features = features and [str(feature) for feature in features]
    if (usual := name.lower().replace("_", "-")) in MODELS:
        module, _, title = MODELS[usual].partition(":")
        name, kind = usual, getattr(import_module(f".{module}", __package__), title)
    elif ":" in name:
        from .custom import wrap

        name, kind = wrap(name, folder)
    else:
        raise InputError(
            f"There is no model '{name}'. {suggest(name, MODELS)} A YAML file, or a class of your "
            "own as module:Class, also serves."
        )
    try:
        settings = kind.Settings.model_validate(_merged(_merged({}, entries), options or {}))
    except ValidationError as error:
        raise InputError(explain(error, kind.Settings, name)) from None
    return ModelChoice(name, kind, settings, features)


def candidates(
    model: str | Path,
    options: Mapping[str, Any],
    search: Mapping[str, Sequence[Any]],
    inputs: Sequence[Input],
) -> list[ModelOptions]:
    """Every combination of the searched values. The last option varies fastest."""
    for name, values in search.items():
        if name in options:
            raise InputError(f"`{name}` is both set and searched. Leave out one of the two.")
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"The search needs a list of values for `{name}`.")
    if (count := math.prod(map(len, search.values()))) > MOST_CANDIDATES:
        raise InputError(f"The search has {count:,} combinations; the limit is {MOST_CANDIDATES}.")
    usual = choose(model, options)

    def reads(of: ModelOptions) -> object:
        roles = usual.kind.roles(of), getattr(of, "roles", None)
        return usual.kind.readings_of(inputs, of), roles, of.window

    found = []
    for values in product(*search.values()):
        tried = dict(zip(search, values, strict=True))
        found.append(choose(model, {**options, **tried}).options)
        if reads(found[-1]) != reads(usual.options):
            raise InputError(
                f"Searching {', '.join(search)} would change how features are read, and they are "
                "read once. Give such an option with --set."
            )
    return found
