"""Reading users' YAML, within limits that no real settings come near."""

from pathlib import Path
from typing import Any

import yaml

from ..data_manifests.errors import damage_refused

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1 << 20, 30, 20_000


def load_yaml(text: bytes | str, where: object) -> Any:
    with damage_refused(f"{where} is not valid YAML", "Correct it."):
        _check(text)
        return yaml.load(text, _NoRepeats)


def read_yaml(path: Path) -> Any:
    with path.open("rb") as file:
        return load_yaml(file.read(MAX_BYTES + 1), path)


def _check(text: bytes | str) -> None:
    """Count what aliases would expand to, without expanding them."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
    values, sizes = 0, {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in open_nodes):
                raise ValueError(f"'{event.anchor}' refers to itself")
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, values))
            values += 1
        if len(open_nodes) > MAX_DEPTH or values > MAX_VALUES:
            raise ValueError(f"it has over {MAX_DEPTH} levels or {MAX_VALUES:,} values, the limits")


class _NoRepeats(yaml.SafeLoader):
    """YAML keeps only the last of two equal keys, which would drop a feature or an option."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{name}' is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)
