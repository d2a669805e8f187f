"""Turning a recipe, or a list of names, into specs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...data_manifests import InputError, check_among, expanded, suggest
from ...pipeline import Spec
from ...pipeline.graph.specs import classes_in
from ...pipeline.store.datasets import check_name
from ...pipeline.validation import explain
from ...pipeline.yaml_settings import MAX_DEPTH, read_yaml
from ..catalogue import find

FOLDER = Path(__file__).parent
SECTIONS = ("features", "parts")


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def load_recipe(
    recipe: str | Path | Mapping[str, Any] | None = None, features: Sequence[str] | None = None
) -> dict[str, Spec]:
    """The features to store, by name: a recipe's, or just those listed, or the default recipe's.

    With both, the names pick from the recipe and from the catalogue.
    """
    folder, features = Path.cwd(), features.split(",") if isinstance(features, str) else features
    if recipe is None and features is not None:
        content: Any = {}
    elif isinstance(recipe, Mapping):
        content = recipe
    else:
        name = "default" if recipe is None else str(recipe)
        path = FOLDER / f"{name}.yaml" if name in built_in_recipes() else expanded(name)
        if not path.is_file():
            raise InputError(
                f"There is no recipe or file '{name}'. {suggest(name, built_in_recipes())}"
            )
        content, folder = read_yaml(path), path.absolute().parent
    if not isinstance(content, Mapping):
        raise InputError("A recipe is a mapping with a `features` section.")
    for section in content:
        check_among(section, SECTIONS, "A recipe has no section")
    stored, parts = (_entries(content.get(section), section) for section in SECTIONS)
    if both := stored.keys() & parts.keys():
        raise InputError(f"'{both.pop()}' is under both `features` and `parts`. Keep one.")
    builder = _Builder(stored | parts, folder)
    for name in builder.entries:
        builder.named(name, name)
    specs = {name: builder.named(name, name) for name in (stored if features is None else features)}
    if not specs:
        raise InputError("No feature was named. `emofeat features` lists them.")
    for name, spec in specs.items():
        check_name(name, "feature")
        if spec.dtype is None:
            raise InputError(f"{name} only feeds other features, and cannot be stored.")
    return specs


def _entries(section: Any, where: str) -> dict[str, Any]:
    """A section is a mapping from names to options, or a list of names and such mappings."""
    entries: dict[str, Any] = {}
    for item in section if isinstance(section, list) else [section or {}]:
        if not isinstance(item, str | Mapping):
            raise InputError(f"{where}: expected names of features, and got {item!r}.")
        for name, options in ({item: None} if isinstance(item, str) else item).items():
            if str(name) in entries:
                raise InputError(f"{where}: '{name}' is given twice.")
            entries[str(name)] = options
    return entries


class _Builder:
    def __init__(self, entries: Mapping[str, Any], folder: Path) -> None:
        self.entries, self.folder = entries, folder
        self.built: dict[str, Spec] = {}
        self.building: list[str] = []

    def named(self, name: str, where: str) -> Spec:
        if name not in self.entries:
            return self.build({}, name, where)
        if name in self.building:
            raise InputError(f"{where}: '{name}' depends on itself.")
        if len(self.building) > MAX_DEPTH:
            raise InputError(f"{where}: features are chained over {MAX_DEPTH} deep, the limit.")
        if name not in self.built:
            self.building.append(name)
            entry = self.entries[name]
            options = {"kind": entry} if isinstance(entry, str) else entry
            self.built[name] = self.build(options, name, name)
            self.building.pop()
        return self.built[name]

    def build(self, given: Any, kind: str, where: str, default: Spec | None = None) -> Spec:
        if not isinstance(given, Mapping | None):
            raise InputError(f"{where}: expected options such as `name: value`, and got {given!r}.")
        options = dict(given or {})
        spec_class, preset = find(str(options.pop("kind", kind)), where)
        if isinstance(default, spec_class):
            preset = {name: getattr(default, name) for name in default.model_fields_set}
        if file := re.fullmatch("onnx:(.+)", str(options.get("model"))):
            options |= {"model": "onnx:", "weights": file[1]}  # its bytes count, and not its place
        for name, value in options.items():
            if name == "weights" and name in spec_class.unhashed and isinstance(value, str | Path):
                value = str(self.folder / expanded(value))
            usual = preset.get(name) or _default(spec_class, name)
            options[name] = self.setting(name, value, usual)
        for name, field in spec_class.model_fields.items():
            if not (allowed := classes_in(field.annotation, Spec)):
                continue
            given, default, path = options.get(name), _default(spec_class, name), f"{where}.{name}"
            if isinstance(given, list | tuple):
                options[name] = [self.upstream(item, None, allowed, path) for item in given]
            elif given is not None or isinstance(default, Spec):
                options[name] = self.upstream(given, default, allowed, path)
        try:
            return spec_class(**{**preset, **{str(name): value for name, value in options.items()}})
        except ValidationError as error:
            raise InputError(explain(error, spec_class, where)) from None

    def upstream(self, given: Any, default: Any, allowed: list[type], where: str) -> Spec:
        spec = self._input(given, default if isinstance(default, Spec) else None, where)
        if not isinstance(spec, tuple(allowed)):
            raise InputError(f"{where}: {spec.kind} cannot be used here.")
        return spec

    def _input(self, given: Any, default: Spec | None, where: str) -> Spec:
        if isinstance(given, Spec):
            return given
        if isinstance(given, str):
            return self.named(given, where)
        if default is None:
            return self.build(given, "", where)
        # What the recipe says of `faces` holds for everything that uses faces by default.
        if default.kind in self.entries and not default.model_fields_set:
            default = self.named(default.kind, where)
            if given is None:
                return default
        return self.build(given, default.kind, where, default)

    def setting(self, name: str, value: Any, default: Any) -> Any:
        if name == "steps":
            steps = value if isinstance(value, list | tuple) else [value]
            return [self.setting("select", step, None) for step in steps]
        if name == "select" and isinstance(value, str):
            return {"method": value}
        if name == "select" and isinstance(value, Mapping) and default and "method" not in value:
            return {**default.model_dump(), **value}
        return value


def _default(spec_class: type[Spec], name: str) -> Any:
    field = spec_class.model_fields.get(name)
    return None if field is None or field.is_required() else field.default
