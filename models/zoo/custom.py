"""A user's `nn.Module`, named by its import path."""

import inspect
import sys
from collections.abc import Sequence
from importlib import import_module, util
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from ...data_manifests import InputError, expanded
from ..data.batches import Batch, Reading
from ..data.inputs import Input
from ..fitting.loop import Output
from ..fitting.model import Model
from ..fitting.options import StoppingOptions


class CustomOptions(StoppingOptions):
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Passed to the class by name."""
    max_rows: int | None = Field(default=2000, ge=1)


class CustomModel(Model[CustomOptions]):
    """Calls `Class(shapes, outputs, **arguments)`, then `module(batch)` for (clips, outputs)."""

    Settings = CustomOptions
    module_class: ClassVar[type[nn.Module]]

    @classmethod
    def readings_of(cls, inputs: Sequence[Input], options: CustomOptions) -> dict[Input, Reading]:
        return dict.fromkeys(inputs, Reading(rows=options.max_rows))

    def build(self) -> None:
        try:
            inspect.signature(self.module_class).bind({}, 0, **self.options.arguments)
        except TypeError as error:
            raise InputError(
                f"{self.module_class.__name__} should take (shapes, outputs) and any "
                f"`arguments` of its options: {error}."
            ) from None
        self.module = self.module_class(dict(self.shapes), self.width, **self.options.arguments)

    def score(self, batch: Batch) -> Output:
        # The targets are removed, so that a module cannot read them by mistake.
        scores = self.module(Batch(batch.features, batch.span, batch.target[:, :0]))
        if not isinstance(scores, Tensor) or scores.shape != (len(batch), self.width):
            found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(
                f"{self.module_class.__name__}.forward returned {found}. It should return a "
                f"tensor of (clips, outputs), here {(len(batch), self.width)}."
            )
        return Output(scores)


def wrap(path: str, folder: Path) -> tuple[str, type[CustomModel]]:
    """The path as a bundle should keep it, and a model around that class."""
    home, _, title = path.rpartition(":")
    beside = folder / f"{home}.py"
    file = folder / expanded(home) if home.endswith(".py") else beside
    try:
        if home.endswith(".py") or beside.is_file():
            home = str(file.resolve())
            spec = util.spec_from_file_location(f"emofeat_own_{file.stem}", home)
            assert spec and spec.loader
            module = sys.modules[spec.name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = import_module(home)
    except (ImportError, FileNotFoundError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(
            f"The model {path} cannot be imported ({error}). Name it as package.module:Class "
            "or as file.py:Class."
        ) from error
    found = getattr(module, title, None)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"{home} has no torch.nn.Module class named '{title}'.")
    return f"{home}:{title}", type(title, (CustomModel,), {"module_class": found})
