"""Specs: frozen descriptions of features, in the operator shapes that the engine runs."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from ..data_manifests import Clip
from .keys import Part
from .rows import Row, Rows


class Empty(Exception):
    """Raised by an operator when a clip has nothing for it. The message is stored as the reason."""


class ClipError(Exception):
    """This clip cannot be processed. Nothing of it is stored, and other clips go on."""


@dataclass(frozen=True)
class Runtime:
    """How to compute. Nothing here changes a value beyond rounding, so nothing here is hashed."""

    device: str = "cpu"
    batch_size: int = 8
    threads: int = 1


class Options(BaseModel):
    """Settings that cannot change once made, and that refuse unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Spec(Options):
    """All that defines a feature. Fields that hold specs are its inputs."""

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise this whenever the same settings would give other values."""
    dtype: ClassVar[str | None] = "float32"
    """The stored type: numpy's name, "any" to keep what is given, or None if it is never stored."""
    reads: ClassVar[tuple[Part, ...]] = ()
    """The parts of the clip record that it looks at, beside what its inputs do."""
    keep: ClassVar[bool] = False
    """Store it whenever it is computed, because it is small and costly."""
    empty: ClassVar[str] = "too short"
    """The reason given when no valid row comes out."""
    unhashed: ClassVar[tuple[str, ...]] = ("weights",)
    """Fields that do not define values. Where weights lie is one: their digest stands for them."""

    def inputs(self) -> tuple["Spec", ...]:
        return tuple(value for _, value in self if isinstance(value, Spec))

    def columns(self) -> tuple[str, ...] | None:
        return None

    def weight_digests(self) -> list[str]:
        """Digests of the files that values depend on. Fetches them, or raises InputError."""
        return []

    def memory(self) -> int:
        """Roughly how many MB a worker needs for this, to decide how many workers fit."""
        return 0

    def merged(self, other: Any) -> Self:
        """One spec that does the work of two with the same key."""
        return self

    def recipe(self) -> dict[str, Any]:
        """A recipe entry that builds this spec."""
        nested = {name: value.recipe() for name, value in self if isinstance(value, Spec)}
        return {"kind": self.kind, **self.model_dump(mode="json", exclude=set(nested)), **nested}

    def identity(self) -> dict[str, Any]:
        left_out = {name for name, value in self if isinstance(value, Spec)} | set(self.unhashed)
        return {
            "kind": self.kind,
            "version": self.version,
            "fields": self.model_dump(mode="json", exclude=left_out),
            "weights": self.weight_digests(),
            "inputs": [spec.identity() for spec in self.inputs()],
        }

    def load(self, runtime: Runtime) -> Callable[..., Any]:
        """Do the heavy imports and return the operator. Called once in each worker process."""
        raise NotImplementedError


class Scanner(Spec):
    """Keeps state within one clip. With no inputs it is a source, such as a decoder.

    Its operator takes the clip and one iterator of rows for each input, and yields a `Row` or a
    block of `Rows` at a time. An input that is empty raises `Empty` when it is read.
    """

    def load(self, runtime: Runtime) -> Callable[..., Iterable[Row | Rows]]:
        return self.scan

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterable[Row | Rows]:
        """The operator of a scanner that has nothing to load."""
        raise NotImplementedError


class Mapper(Spec):
    """Turns each row's value into another, with no state. A batch may span several clips."""

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], Iterable[Any]]:
        raise NotImplementedError


def digest_of(value: Any) -> str:
    """128 bits of the SHA-256 of a value's canonical JSON."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def feature_key(spec: Spec) -> str:
    return f"{spec.kind}-{digest_of(spec.identity())}"
