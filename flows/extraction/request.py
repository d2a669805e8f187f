"""From an extraction's arguments to its clips, specs and plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...data_manifests import Clip, InputError, Source, read_sources
from ...data_manifests.media_files import absolute
from ...features import load_recipe
from ...pipeline import Spec, Store, StoredDataset
from ...pipeline.digests import DigestMemo
from ...pipeline.graph.nodes import Graph
from ...pipeline.running.planner import Plan, make_plan
from ...pipeline.store.publishing import earlier_dataset, refuse_namesake

Sources = str | Path | Sequence[str | Path] | Sequence[Clip]
Recipe = str | Path | Mapping[str, Any] | None


@dataclass
class Request:
    source: Source
    specs: dict[str, Spec]
    store: Store
    dataset: str | None
    """As it was given, if it was."""

    def __post_init__(self) -> None:
        self.name = self.source.name if self.dataset is None else self.dataset
        self.graph = Graph(self.specs.values())
        self.memo = DigestMemo(self.store.root / "digests.json")

    @classmethod
    def of(
        cls,
        sources: Sources,
        store: str | Path,
        features: Sequence[str] | None,
        recipe: Recipe,
        dataset: str | None,
    ) -> "Request":
        names = features.split(",") if isinstance(features, str) else features
        specs = None if recipe is None and names is None else load_recipe(recipe, names)
        opened, source = Store(store), _source(sources)
        specs = specs or load_recipe(_own_recipe(earlier_dataset(opened, source, dataset)))
        if any(clip.frame_labels for clip in source.clips):
            specs = specs | load_recipe(features=["frame_labels"])
        return cls(source, specs, opened, dataset)

    def earlier(self) -> StoredDataset | None:
        return earlier_dataset(self.store, self.source, self.dataset)

    def plan(self, earlier: StoredDataset | None, settle: float = 0) -> Plan:
        plan = make_plan(self.source.clips, self.specs, self.graph, self.store, self.memo, settle)
        if earlier is not None:
            if self.dataset is None:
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

    return Source([located(clip) for clip in clips], "clips", "", whole=False)
