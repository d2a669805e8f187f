"""Specs: frozen descriptions of features, in the operator shapes that the engine runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from ...data_manifests import Clip
from .keys import Part
from .rows import Row, Rows


class Empty(Exception):
    """Raised by an operator when a clip has nothing for it. The message is stored as the reason."""


class ClipError(Exception):
    """This clip cannot be processed. Nothing of it is stored, and other clips go on."""


@dataclass(frozen=True)
class Remark:
    """Yielded by a scanner among its rows. The run's summary counts the clips with each text."""

    text: str


@dataclass(frozen=True)
class Runtime:
    """How to compute. Nothing here changes a value beyond rounding, so nothing here is hashed."""

    device: str = "cpu"
    batch_size: int = 8
    threads: int = 1
    gpu_address: str | None = None
    """The socket of the process that runs networks on a GPU, for all workers."""
    late_gpu: bool = False
    """Whether that process starts only once the run proves long. Until it is ready, a worker
    whose `device` is `cpu` runs the networks itself, and any other worker is not started."""


class Options(BaseModel):
    """Settings that cannot change once made, and that refuse unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Spec(Options):
    """All that defines a feature. Fields that hold specs, or tuples of them, are its inputs."""

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise this whenever the same settings would give other values, as after a fault fix."""
    meaning: ClassVar[int] = 1
    """Raise this too if a model trained on the earlier values cannot use the new ones."""
    dtype: ClassVar[str | None] = "float32"
    """The stored type: numpy's name, "any" to keep what is given, or None if it is never stored."""
    reads: ClassVar[tuple[Part, ...]] = ()
    """The parts of a clip that its operator sees, beside those that its inputs read."""
    keep: ClassVar[bool] = False
    """Store it whenever it is computed, because it is small and costly."""
    empty: ClassVar[str] = "too short"
    """The reason given when no valid row comes out."""
    unhashed: ClassVar[tuple[str, ...]] = ()
    """Fields left out of the key, such as the path of weights whose digest stands for them."""
    hashed_if_set: ClassVar[tuple[str, ...]] = ()
    """Fields left out of the key while they are None, so that a new option recomputes nothing."""
    default_input: ClassVar[bool] = True
    """Whether training reads it when no features are named. Positions in the picture are not."""
    measured_where: ClassVar[dict[str, str]] = {}
    """Columns that flat tables count only where another column, named here, is not zero."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        parts = get_args(Part)
        if isinstance(cls.reads, str) or not set(cls.reads) <= set(parts):
            raise TypeError(f"{cls.__name__}.reads must be a tuple of these: {', '.join(parts)}.")
        has_inputs = cls.inputs is not Spec.inputs or any(
            classes_in(field.annotation, Spec) for field in cls.model_fields.values()
        )
        if hasattr(cls, "kind") and not (has_inputs or cls.reads):
            raise TypeError(
                f"{cls.__name__} has no inputs, so it must declare the parts of a clip that it "
                f'depends on, as in reads = ("video",). The parts are: {", ".join(parts)}.'
            )

    def inputs(self) -> tuple[Spec, ...]:
        held = (value if isinstance(value, tuple | list) else [value] for _, value in self)
        return tuple(item for items in held for item in items if isinstance(item, Spec))

    def prerequisites(self) -> tuple[Spec, ...]:
        """Scanners with `keep` that some clips need. They finish in a pass of their own, so the
        operator can read them to their end without holding frames. They follow its inputs.

        They count in the feature's key. The parts of a clip that it `reads` must cover what they
        read, for the clips that use them.
        """
        return ()

    def prerequisites_used(self, clip: Clip) -> int:
        """How many of them this clip needs, from the first."""
        return 0

    def columns(self) -> tuple[str, ...] | None:
        return None

    def keeps_cells(self) -> bool:
        """Whether each cell of a row is one part of the face, so that models never average them."""
        return False

    def weight_digests(self) -> list[str]:
        """Digests of the files that values depend on, in a fixed order."""
        return []

    def prepare(self, clips: Sequence[Clip]) -> bool:
        """Before any work, fetch what these clips need, or raise InputError.

        False says that none of them has a row for this spec, which is then never loaded.
        """
        return True

    def memory(self) -> int:
        """Roughly how many MB a worker needs for this, to decide how many workers fit."""
        return 0

    def uses_gpu(self) -> bool:
        """Whether its network runs on a GPU where there is one."""
        return False

    def memory_beside_gpu(self) -> int:
        """How much of `memory` a worker still needs when the networks are on a GPU."""
        return 0 if self.uses_gpu() else self.memory()

    def merged(self, other: Any) -> Self:
        """One spec that does the work of two with the same key."""
        return self

    def recipe(self) -> dict[str, Any]:
        """A recipe entry that builds this spec."""
        return {"kind": self.kind, **{name: as_json(value, Spec.recipe) for name, value in self}}

    def load(self, runtime: Runtime) -> Callable[..., Any]:
        """Do the heavy imports and return the operator. Called once in each worker process."""
        raise NotImplementedError


class Scanner(Spec):
    """Keeps state within one clip. With no inputs it is a source, such as a decoder.

    Its operator takes the clip and one iterator of rows for each input, and yields a `Row` or a
    block of `Rows` at a time. An input that is empty raises `Empty` when it is read.
    """

    def load(self, runtime: Runtime) -> Callable[..., Iterable[Row | Rows | Remark]]:
        return self.scan

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterable[Row | Rows | Remark]:
        """The operator of a scanner that has nothing to load."""
        raise NotImplementedError


class Mapper(Spec):
    """Turns each row's value into another, or into None to drop the row. Batches span clips."""

    batch_factor: ClassVar[int] = 1
    """Its batches are so many times the usual size."""

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], Iterable[Any]]:
        raise NotImplementedError


def classes_in(annotation: Any, base: type) -> list[Any]:
    """The subclasses of `base` that a field holds: alone, in a union, or in a tuple."""
    if isinstance(annotation, type) and issubclass(annotation, base):
        return [annotation]
    return [found for argument in get_args(annotation) for found in classes_in(argument, base)]


def as_json(value: Any, of_spec: Callable[[Spec], Any]) -> Any:
    """A field's whole value as JSON. `of_spec` converts the specs within it.

    pydantic's own dump follows the annotation, and so drops the fields that a subclass adds.
    """
    if isinstance(value, Spec):
        return of_spec(value)
    if isinstance(value, BaseModel | Mapping):
        return {str(name): as_json(item, of_spec) for name, item in dict(value).items()}
    if isinstance(value, tuple | list):
        return [as_json(item, of_spec) for item in value]
    if isinstance(value, Set):
        return sorted((as_json(item, of_spec) for item in value), key=repr)
    return to_jsonable_python(value)
