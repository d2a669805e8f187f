"""Checking the types in a JSON file, and explaining a mistake in a feature's or model's options."""

import re
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from ..data_manifests import suggest
from .graph.specs import classes_in

_adapter = cache(TypeAdapter)


def validated(expected: Any, value: Any, strict: bool = False) -> Any:
    """`value` as the `expected` type. Raises a ValueError that names the first wrong entry."""
    try:
        return _adapter(expected).validate_python(value, strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top level"
        raise ValueError(f"at {where}: {first['msg']}") from None


def explain(error: ValidationError, model: type[BaseModel], where: str) -> str:
    fault = error.errors()[0]
    path, candidates = [where], [model]
    for part in fault["loc"]:
        # pydantic also lists which member of a union it tried, which is nothing that users typed.
        tagged = [
            m for m in candidates if getattr(m.model_fields.get("method"), "default", 0) == part
        ]
        if tagged:
            candidates = tagged
        elif isinstance(part, int):
            path.append(str(part))
        elif candidates:
            model = candidates[0]
            path.append(part)
            field = model.model_fields.get(part)
            candidates = classes_in(field.annotation, BaseModel) if field else []
    field, context = ".".join(path), fault.get("ctx", {})
    if fault["type"] == "extra_forbidden":
        return f"{field}: there is no such option. {suggest(path[-1], model.model_fields)}"
    if choices := context.get("expected_tags") or context.get("expected"):
        given = str(context.get("tag", fault["input"]))
        nearest = suggest(given, re.findall(r"'(.*?)'", choices))
        return f"{field}: '{given}' is not a choice. {nearest}"
    if fault["type"] in ("missing", "union_tag_not_found"):
        return f"{field} is needed." if fault["type"] == "missing" else f"{field}.method is needed."
    if fault["type"] == "value_error":
        return f"{field}: {context['error']}."
    return f"{field}: {fault['msg']}, and got {fault['input']!r}."
