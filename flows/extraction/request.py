"""The arguments that every way of running an extraction takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from ...data_manifests import Clip

Sources = str | Path | Sequence[str | Path] | Sequence[Clip]
Recipe = str | Path | Mapping[str, Any] | None


Progress = Callable[[int, int], None]
"""Called with the number of clips done, and the number to compute."""


@dataclass
class Request:
    """The arguments of `extract`, `extract_here` and `forecast`."""

    sources: Sources
    """Manifests, folders and media files, or `Clip`s."""
    store: str | Path
    _: KW_ONLY
    features: Sequence[str] | None = None
    recipe: Recipe = None
    """Without either, a dataset keeps its own features, and a new one gets the default recipe."""
    dataset: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    """The address of a Dask cluster to use in place of a local one."""
    ui: bool = False
    """Run as a Prefect flow, on a server that keeps its history and shows it in a UI."""
    device: str = "auto"
    settle: float = 0
    """Files that changed in the last so many seconds are left for the next run."""
    prune: bool = False
    """Remove clips that have vanished from these folders, or that these manifests do not list."""
    face: str | None = None
    """`speaker`, `left` or `right`: whom to follow in clips that do not say."""
    progress: Progress | None = None


def with_arguments_of[**Arguments, Returned](
    record: Callable[Arguments, Request],
) -> Callable[[Callable[[Request], Returned]], Callable[Arguments, Returned]]:
    """Let a function of one `Request` be called with that record's arguments."""

    def decorate(function: Callable[[Request], Returned]) -> Callable[Arguments, Returned]:
        @wraps(function)
        def call(*given: Arguments.args, **named: Arguments.kwargs) -> Returned:
            return function(record(*given, **named))

        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(record).replace(return_annotation=returned)
        return call

    return decorate
