"""From an extraction's arguments to its clips, specs and plan."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from ...data_manifests import Clip, InputError, Source, absolute, read_sources
from ...features import load_recipe
from ...pipeline import Graph, Spec, Store, StoredDataset
from ...pipeline.digests import DigestMemo
from ...pipeline.running.devices import check_device
from ...pipeline.running.planner import Plan, make_plan
from ...pipeline.store.publishing import earlier_dataset, refuse_namesake

Sources = str | Path | Sequence[str | Path] | Sequence[Clip]
Recipe = str | Path | Mapping[str, Any] | None


Progress = Callable[[int, int], None]
"""Called with the number of clips done, and the number to compute."""
Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")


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
    device: str = "auto"
    settle: float = 0
    """Files that changed in the last so many seconds are left for the next run."""
    progress: Progress | None = None


def with_arguments_of(
    record: Callable[Arguments, Request],
) -> Callable[[Callable[[Request], Outcome]], Callable[Arguments, Outcome]]:
    """Let a function of one `Request` be called with that record's arguments."""

    def decorate(function: Callable[[Request], Outcome]) -> Callable[Arguments, Outcome]:
        @wraps(function)
        def call(*given: Arguments.args, **named: Arguments.kwargs) -> Outcome:
            return function(record(*given, **named))

        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(record).replace(return_annotation=returned)
        return call

    return decorate


class Extraction:
    """A request with its clips, specs and store opened. Nothing is written until it is run."""

    def __init__(self, request: Request, specs: dict[str, Spec] | None = None) -> None:
        check_device(request.device)
        if specs is None and (request.recipe, request.features) != (None, None):
            specs = load_recipe(request.recipe, request.features)
        self.request, self.store = request, Store(request.store)
        self.source = _source(request.sources)
        self.name = self.source.name if request.dataset is None else request.dataset
        self.specs = specs or load_recipe(_own_recipe(self.earlier()))
        if any(clip.frame_labels for clip in self.source.clips):
            self.specs |= load_recipe(features=["frame_labels"])
        self.graph, self.memo = Graph(self.specs.values()), DigestMemo(self.store.layout.digests)

    def earlier(self) -> StoredDataset | None:
        return earlier_dataset(self.store, self.source, self.request.dataset)

    def plan(self, earlier: StoredDataset | None) -> Plan:
        settle = self.request.settle
        plan = make_plan(self.source.clips, self.specs, self.graph, self.store, self.memo, settle)
        if earlier is not None:
            if self.request.dataset is None:
                refuse_namesake(plan, self.source, earlier)
            for name in self.specs.keys() & earlier.features.keys():
                if earlier.features[name].kind == "imported":
                    raise InputError(
                        f"'{name}' is an imported feature of dataset '{self.name}'. Give the "
                        "extracted one another name in a recipe."
                    )
        return plan


def _own_recipe(dataset: StoredDataset | None) -> Recipe:
    """The features that a dataset has, with their settings. A new one gets the default recipe."""
    features = {} if dataset is None else dataset.features
    entries = {name: f.recipe for name, f in features.items() if f.kind != "imported"}
    return {"features": entries} if entries else None


def _source(sources: Sources) -> Source:
    given = [sources] if isinstance(sources, str | Path) else list(sources)
    clips = [item for item in given if isinstance(item, Clip)]
    if not clips:
        return read_sources([item for item in given if not isinstance(item, Clip)])
    if len(clips) < len(given) or len({clip.id for clip in clips}) < len(clips):
        raise InputError("Give either paths, or clips that each have their own id.")

    def located(clip: Clip) -> Clip:
        paths = {name: getattr(clip, name) for name in ("path", "audio_path", "frame_labels")}
        return replace(clip, **{name: absolute(path) for name, path in paths.items() if path})

    return Source([located(clip) for clip in clips], "clips", "", complete=False)
