"""Models by name, by file and by import path, and their options."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...data_manifests import InputError, expanded, suggest
from ...pipeline.option_errors import explain
from ...pipeline.yaml_settings import read_yaml
from ..fitting import Model, ModelOptions

MODELS = {
    "default": "default.model:Default",
    "hmatn": "hmatn:Hmatn",
    "multi-feature": "multi_feature:MultiFeature",
    "gwo-fusion": "gwo_fusion.model:GwoFusion",
    "trimodal": "trimodal.model:Trimodal",
    "alnn-emr": "alnn_emr.model:AlnnEmr",
    "majority": "baselines:Majority",
    "linear": "baselines:LinearProbe",
    "svm": "baselines:Svm",
    "knn": "baselines:NearestNeighbours",
    "tree": "baselines:DecisionTree",
    "forest": "baselines:RandomForest",
    "concat": "baselines:Concatenation",
    "late": "baselines:LateFusion",
}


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


def choose(
    model: str | Path, options: Mapping[str, Any] | None = None, lenient: bool = False
) -> ModelChoice:
    """A model from its name, a YAML file, `package.module:Class` or `file.py:Class`.

    With `lenient`, those of `options` that the model does not have are passed over.
    """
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
    known = kind.Settings.model_fields
    given = {k: v for k, v in (options or {}).items() if not lenient or k.split(".")[0] in known}
    try:
        settings = kind.Settings.model_validate(_merged(_merged({}, entries), given))
    except ValidationError as error:
        raise InputError(explain(error, kind.Settings, name)) from None
    return ModelChoice(name, kind, settings, features)
