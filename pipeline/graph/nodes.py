"""Specs joined into one graph, in which equal specs are one node."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from ...data_manifests import Clip, InputError
from .feature import Feature
from .identity import Identity, identity_of, key_of
from .keys import Part
from .specs import Spec


@dataclass
class Node:
    key: str
    identity: Identity
    spec: Spec
    inputs: tuple[str, ...]
    reads: tuple[Part, ...]
    """The parts of a clip that this node or anything upstream looks at."""
    prerequisites: tuple[str, ...] = ()

    def needs(self, clip: Clip) -> tuple[str, ...]:
        """The prerequisites that this clip has."""
        return self.prerequisites[: self.spec.prerequisites_used(clip)]


class Graph(dict[str, Node]):
    """Nodes by key, each after its inputs. A spec's identity is worked out only once."""

    def __init__(self, specs: Iterable[Spec] = ()) -> None:
        super().__init__()
        self._identities: list[tuple[Spec, Identity]] = []  # not all specs can be hashed
        for spec in specs:
            self.add(spec)

    def _identity(self, spec: Spec) -> Identity:
        for known, identity in self._identities:
            if known == spec:
                return identity
        identity = identity_of(spec, self._identity)
        self._identities.append((spec, identity))
        return identity

    def add(self, spec: Spec) -> str:
        inputs = tuple(self.add(upstream) for upstream in spec.inputs())
        prerequisites = tuple(map(self.add, spec.prerequisites()))
        identity = self._identity(spec)
        key = key_of(identity)
        if key in self:
            self[key].spec = self[key].spec.merged(spec)
            return key
        reads: set[Part] = {*spec.reads, *(part for near in inputs for part in self[near].reads)}
        if not reads:
            raise InputError(f"{spec.kind} has no inputs, and declares no `reads`. Give it either.")
        self[key] = Node(key, identity, spec, inputs, tuple(sorted(reads)), prerequisites)
        return key

    def subgraph(self, specs: Iterable[Spec]) -> Graph:
        """The graph of some of these specs, with the same keys."""
        graph = Graph()
        graph._identities = self._identities
        for spec in specs:
            graph.add(spec)
        return graph

    def as_read_by(self, key: str, readers: Iterable[str]) -> Spec:
        """The spec of a node that does no more work than these nodes ask of it."""
        asked = [
            spec
            for node in map(self.__getitem__, readers)
            for near, spec in zip(node.inputs, node.spec.inputs(), strict=True)
            if near == key
        ]
        return reduce(lambda one, other: one.merged(other), asked) if asked else self[key].spec

    def ancestors(self, key: str) -> set[str]:
        nearest = self[key].inputs + self[key].prerequisites
        return {found for near in nearest for found in (near, *self.ancestors(near))}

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
            identity=node.identity,
            kept={found: list(self[found].reads) for found in upstream if self[found].spec.keep},
            default_input=node.spec.default_input,
            keeps_cells=node.spec.keeps_cells(),
            measured_where=node.spec.measured_where,
        )
