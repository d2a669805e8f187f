"""Specs joined into one graph, in which equal specs are one node."""

from collections.abc import Iterable
from dataclasses import dataclass

from .keys import Part
from .specs import Spec, feature_key
from .store import Feature


@dataclass
class Node:
    key: str
    spec: Spec
    inputs: tuple[str, ...]
    reads: tuple[Part, ...]
    """The parts of a clip that this node or anything upstream looks at."""


class Graph(dict[str, Node]):
    """Nodes by key, each after its inputs."""

    def __init__(self, specs: Iterable[Spec] = ()) -> None:
        super().__init__()
        for spec in specs:
            self.add(spec)

    def add(self, spec: Spec) -> str:
        inputs = tuple(self.add(upstream) for upstream in spec.inputs())
        key = feature_key(spec)
        if key in self:
            self[key].spec = self[key].spec.merged(spec)
        else:
            reads: set[Part] = {
                *spec.reads,
                *(part for upstream in inputs for part in self[upstream].reads),
            }
            self[key] = Node(key, spec, inputs, tuple(sorted(reads)))
        return key

    def ancestors(self, key: str) -> set[str]:
        return {found for near in self[key].inputs for found in (near, *self.ancestors(near))}

    def feature(self, key: str) -> Feature:
        node = self[key]
        modalities = [name for name in ("text", "video", "audio") if name in node.reads]
        upstream = sorted(self.ancestors(key))
        return Feature(
            key=key,
            reads=node.reads,
            modality=modalities[0] if modalities and "frame_labels" not in node.reads else None,
            columns=node.spec.columns(),
            recipe=node.spec.recipe(),
            identity=node.spec.identity(),
            kept={found: list(self[found].reads) for found in upstream if self[found].spec.keep},
        )
