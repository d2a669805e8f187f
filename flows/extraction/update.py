"""One extraction's update of a dataset: what it would change, what to compute, and publishing."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...data_manifests import Clip, InputError, Source, counted, paused_gc, read_sources, some
from ...data_manifests.clip import COLUMNS
from ...data_manifests.media_files import absolute
from ...features.recipes.reading import load_recipe
from ...pipeline import Graph, Spec, Store
from ...pipeline.digests import DigestMemo, digest_clips
from ...pipeline.importing.storing import migrate_imports
from ...pipeline.running.devices import check_device
from ...pipeline.running.planner import Plan, make_plan
from ...pipeline.store.changes import (
    Outcome,
    is_stored,
    name_features,
    newest_contents,
    note_lost_imports,
    publish,
)
from ...pipeline.store.clip_tables import GIVEN_DIRECTLY, Member
from ...pipeline.store.datasets import check_name
from ...pipeline.store.updating import SourceOutcome, SourceUpdate
from ...pipeline.store.versions import Contents, History, Version
from .request import Recipe, Request, Sources


class Update:
    """A request with its clips, specs and store opened. Only `publish` writes a dataset."""

    def __init__(self, request: Request, specs: dict[str, Spec] | None = None) -> None:
        check_device(request.device)
        if specs is None and (request.recipe, request.features) != (None, None):
            specs = load_recipe(request.recipe, request.features)
        self.request, self.store = request, Store(request.store)
        self.source = _source(request.sources)
        name = self.source.name if request.dataset is None else request.dataset
        self.name = check_name(name, "dataset")
        self.history = History(self.store, self.name)
        self.specs = specs or load_recipe(self.history.newest(_own_recipe))
        if any(clip.frame_labels for clip in self.source.clips):
            self.specs |= load_recipe(features=["frame_labels"])
        self.graph, self.memo = Graph(self.specs.values()), DigestMemo(self.store.layout.digests)
        self.features = {n: self.graph.feature(self.graph.add(s)) for n, s in self.specs.items()}

    @paused_gc()
    def plan(self) -> Plan:
        """Work out `preview`, refuse what would lose something, and find what to compute."""
        request, self.seen = self.request, newest_contents(self.history)
        self.before = self.seen[1]
        for name, feature in self.before.features.items():
            if name in self.specs and feature.kind == "imported":
                raise InputError(
                    f"'{name}' is an imported feature of dataset '{self.name}'. Give the "
                    "extracted one another name in a recipe."
                )
        digest = partial(digest_clips, memo=self.memo, settle=request.settle)
        self.change = SourceUpdate(
            self.source, digest, request.dataset is not None, request.prune, request.face
        )
        self.preview = self.change.apply(self.before, {}, lambda member: False)
        self.unread, self.waiting = self.preview.unread, self.preview.waiting
        readable = set(self.preview.ids).difference(self.unread, self.waiting)
        members = self.preview.contents.members
        self._refuse_stranding(readable)
        wanted = [member for member in members if member.clip.id in readable]
        wanted += self._outdated([member for member in members if member.clip.id not in readable])
        clips = [(member.clip, member.digests) for member in wanted]
        return make_plan(clips, self.specs, self.graph, self.store, self.memo.signatures)

    def _refuse_stranding(self, readable: set[str]) -> None:
        trial = Outcome(self.preview.contents)
        name_features(self.store, trial, self.features, readable)
        named = trial.contents.features
        self._upgraded = {n: f for n, f in named.items() if f.earlier and n in self.specs}
        if trial.stranded:
            name, ids = next(iter(trial.stranded.items()))
            raise InputError(
                f"Dataset '{self.name}' has '{name}' with other settings, and these would take it "
                f"from {counted(len(ids), 'clip')} that this run does not reach ({some(ids)}). "
                "Leave out --features and --recipe to keep the dataset's settings; or list all of "
                "its clips with their media at hand; or give the new settings another name in a "
                "recipe."
            )

    def _outdated(self, others: list[Member]) -> list[Member]:
        """Find the other clips that have values from before an upgrade, and unchanged media."""

        def is_outdated(member: Member) -> bool:
            had = (name for name, f in self._upgraded.items() if is_stored(self.store, f, member))
            return any(not is_stored(self.store, self.features[name], member) for name in had)

        outdated = list(filter(is_outdated, others))
        now, _ = digest_clips([member.clip for member in outdated], self.memo, self.request.settle)
        return [m for m, digests in zip(outdated, now, strict=True) if digests == m.digests]

    @paused_gc()
    def publish(self, failed: Mapping[str, str]) -> SourceOutcome:
        """Publish the next version. `failed` has the clips that failed while they were computed."""
        rows = {row: failed[id] for row, id in enumerate(self.preview.ids) if id in failed}
        if self.preview.added or self.preview.replaced:
            migrate_imports(self.history, self.before)

        def apply(before: Contents) -> SourceOutcome:
            store, known = self.store, (before.features | self.features).values()
            if before is not self.before:
                store.refresh()
            if before is self.before and not rows:
                outcome = self.preview
            else:
                outcome = self.change.apply(
                    before, rows, lambda member: any(is_stored(store, f, member) for f in known)
                )
            # If another run has changed a feature's key and this run has not, that change stays.
            ours = {
                name: feature
                for name, feature in self.features.items()
                if name not in before.features
                or before.features[name].key == feature.key
                or self.before.features.get(name, before.features[name]).key != feature.key
            }
            name_features(store, outcome, ours)
            note_lost_imports(store, before, outcome)
            return outcome

        return publish(self.history, f"extract {self.source.location}".strip(), apply, self.seen)


def _own_recipe(version: Version) -> Recipe:
    """Make a recipe of the features that a dataset has, with their settings."""
    entries = {name: f.recipe for name, f in version.features.items() if f.kind != "imported"}
    return {"features": entries} if entries else None


def _source(sources: Sources) -> Source:
    given = [sources] if isinstance(sources, str | Path) else list(sources)
    clips = [item for item in given if isinstance(item, Clip)]
    if not clips:
        return read_sources([item for item in given if not isinstance(item, Clip)])
    if len(clips) < len(given) or len({clip.id for clip in clips} - {""}) < len(clips):
        raise InputError("Give either paths, or clips that each have their own id.")

    def located(clip: Clip) -> Clip:
        paths = {name: getattr(clip, name) for name in ("path", "audio_path", "frame_labels")}
        return replace(clip, **{name: absolute(path) for name, path in paths.items() if path})

    origins, own_ids = [GIVEN_DIRECTLY] * len(clips), [True] * len(clips)
    columns = [frozenset(COLUMNS).union(*(clip.extra for clip in clips))] * len(clips)
    return Source(list(map(located, clips)), "clips", "", origins, own_ids, columns)
