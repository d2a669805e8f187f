"""A feature's identity: all that its values depend on, as JSON. Its key is the digest of that."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .specs import Spec, as_json

Identity = dict[str, Any]


def identity_of(spec: Spec, of_nested: Callable[[Spec], Identity] | None = None) -> Identity:
    """`of_nested` gives the identity of each input, and of any other spec in a field."""
    of_nested, inputs = of_nested or identity_of, spec.inputs()
    prerequisites = list(map(of_nested, spec.prerequisites()))

    def is_hashed(name: str, value: Any) -> bool:
        unset = name in spec.hashed_if_set and value is None
        return not (name in spec.unhashed or unset or any(value is given for given in inputs))

    return {
        "kind": spec.kind,
        "version": spec.version,
        **({"meaning": spec.meaning} if spec.meaning > 1 else {}),
        "fields": {n: as_json(value, of_nested) for n, value in spec if is_hashed(n, value)},
        "weights": spec.weight_digests(),
        "inputs": list(map(of_nested, inputs)),
        **({"prerequisites": prerequisites} if prerequisites else {}),
    }


def digest_of(value: Any) -> str:
    """128 bits of the SHA-256 of a value's canonical JSON."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def key_of(identity: Mapping[str, Any]) -> str:
    return f"{identity['kind']}-{digest_of(identity)}"


def same_meaning(one: Identity, other: Identity) -> bool:
    """Whether two features differ only by fault fixes, so that a model can use either.

    Prerequisites only choose what a feature looks at, so a change in them counts as a fix.
    """
    return _without_versions(one) == _without_versions(other)


def _without_versions(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_versions, value))
    if not isinstance(value, dict):
        return value
    if {"kind", "version", "inputs"} <= value.keys() and isinstance(value.get("weights"), list):
        # Stores of format 1 list the digests of freshly downloaded weights in any order.
        weights = sorted(value["weights"], key=str)
        value = value | {"version": None, "prerequisites": None, "weights": weights}
    return {name: _without_versions(item) for name, item in value.items()}


def differences(old: Identity, new: Identity) -> Iterator[str]:
    """The settings in which two identities differ, upstream ones included."""
    old_kind, kind = (identity.get("kind", "imported") for identity in (old, new))
    if old_kind != kind:
        yield f"{old_kind} to {kind}"
        return
    for name in old["fields"] | new["fields"]:
        before, value = old["fields"].get(name), new["fields"].get(name)
        are_options = isinstance(before, dict) and isinstance(value, dict)
        if are_options and before.get("method") == value.get("method"):
            differing = (key for key in value if before.get(key) != value[key])
            for key in differing:
                yield f"{kind}.{name}.{key} from {before.get(key)} to {value[key]}"
        elif before != value:
            yield f"{kind}.{name} from {before} to {value}"
    parts = ("weights", "version", "prerequisites")
    yield from (f"{kind}'s {part}" for part in parts if old.get(part) != new.get(part))
    for pair in zip(old["inputs"], new["inputs"], strict=False):
        yield from differences(*pair)
