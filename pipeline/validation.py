"""Checking the types in a JSON file as it is read."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

_adapter = cache(TypeAdapter)


def validated(expected: Any, value: Any, strict: bool = False) -> Any:
    """`value` as the `expected` type. Raises a ValueError that names the first wrong entry."""
    try:
        return _adapter(expected).validate_python(value, strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top level"
        raise ValueError(f"at {where}: {first['msg']}") from None
