"""The sets of options that `--search` chooses among."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ...data_manifests import InputError
from ..data.inputs import Input
from ..fitting import ModelOptions
from .catalogue import choose

MOST_CANDIDATES = 100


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
