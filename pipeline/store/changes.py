"""What a run asks of a dataset, in a form that can be applied to whichever version is newest."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from ...data_manifests import InputError, Source, counted, parts, paused_gc
from ...data_manifests.tables.reading import TABLE_SUFFIXES
from ..graph.feature import Feature
from ..graph.identity import same_meaning
from ..graph.keys import Digests, clip_key
from .clip_tables import Member
from .folder import Store
from .matching import Matching
from .versions import Contents

_media = attrgetter("path", "audio_path", "selection", "fps", "frame_labels", "text")


@dataclass
class Outcome:
    """A dataset's next version, and how it differs. The lists hold ids."""

    contents: Contents
    ids: list[str] = field(default_factory=list)
    """Of each of the source's clips."""
    added: list[str] = field(default_factory=list)
    relabelled: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Clips whose recording has other bytes than before."""
    removed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Clips that stay, though their files have vanished from a folder."""
    stranded: dict[str, list[str]] = field(default_factory=dict)
    """By the name of each feature that keeps its settings, the clips that would have lost it."""

    def compare(self, old: Mapping[str, Member], new: Mapping[str, Member]) -> None:
        """Note which of the `new` clips are added or changed."""
        for id, member in new.items():
            if id not in old:
                self.added.append(id)
            elif member.digests != old[id].digests:
                self.replaced.append(id)
            elif member.clip != old[id].clip:
                self.relabelled.append(id)

    def counts(self) -> dict[str, int]:
        names = ("added", "removed", "relabelled", "replaced")
        return {name: len(ids) for name in names if (ids := getattr(self, name))}


def is_stored(store: Store, feature: Feature, member: Member) -> bool:
    keys = ((f.key, clip_key(f.reads, member.clip, member.digests)) for f in feature.with_earlier)
    return any(key in store.shards(feature_key) for feature_key, key in keys)


def name_features(
    store: Store, outcome: Outcome, features: Mapping[str, Feature], promised: Container[str] = ()
) -> None:
    """Point names at features, unless that takes one from a clip. `promised` ids will get them."""
    named = dict(outcome.contents.features)
    for name, feature in features.items():
        before = named.get(name, feature)
        if before.key == feature.key and not before.earlier:
            named[name] = feature  # whose recipe may name another path for the same weights
            continue
        lacking = [
            member
            for member in outcome.contents.members
            if member.clip.id not in promised and not is_stored(store, feature, member)
        ]
        needed = {}
        for old in (replace(version, earlier=()) for version in before.with_earlier):
            if holding := [m.clip.id for m in lacking if is_stored(store, old, m)]:
                needed[old.key] = old, holding
        if not needed or same_meaning(before.identity, feature.identity):
            named[name] = replace(feature, earlier=tuple(old for old, _ in needed.values()))
        else:
            outcome.stranded[name] = [id for _, holding in needed.values() for id in holding]
    outcome.contents = replace(outcome.contents, features=named)


@dataclass
class ClipsChange:
    """Add or update a source's clips, and remove those that it says have left."""

    source: Source
    digests: Sequence[Digests | None]
    """Of each clip; None where its files cannot be read, or are still being written."""
    failed: Mapping[int, str]
    """Reasons, by the clip's row in the source."""
    dataset: str | None
    """As the user named it. A name that was only derived from the source may be another's."""
    prune: bool = False

    @paused_gc()
    def apply(self, before: Contents, has_values: Callable[[Member], bool]) -> Outcome:
        matching = Matching(self.source, self.digests, [*before.former, *before.members])
        self._refuse_namesake(before, matching)
        outcome, old = Outcome(before, matching.ids), {m.clip.id: m for m in before.members}
        listed, unstored = {}, []
        for row, id in enumerate(matching.ids):
            clip, digests, earlier = self.source.clips[row], self.digests[row], old.get(id)
            origin = self.source.origins[row] or (earlier.origin if earlier else "")
            member = Member(
                clip if clip.id == id else replace(clip, id=id), digests or Digests("", ""), origin
            )
            if digests and (row not in self.failed or has_values(member)):
                listed[id] = member
            elif earlier:  # a file that is out of reach or broken does not cost a clip what it has
                same = _media(earlier.clip) == _media(clip)
                listed[id] = Member(member.clip if same else earlier.clip, earlier.digests, origin)
            elif row in self.failed:
                unstored.append(member)
        outcome.compare(old, listed)
        staying = self._unlisted(
            [m for id, m in old.items() if id not in listed], matching, outcome
        )
        if outcome.removed and not any(self.digests):
            raise InputError(
                f"No clip of {self.source.location} can be read, and it would take "
                f"{counted(len(outcome.removed), 'clip')} out of the dataset. Correct its paths."
            )
        order = [id for id in old if id in listed or id in staying] if staying else []
        members = dict.fromkeys(order) | listed | staying
        former = {
            m.clip.id: m
            for m in (*unstored, *before.former, *map(old.__getitem__, outcome.removed))
        }
        elsewhere = (
            {id for id, m in (former | old).items() if m.origin not in self._origins}
            if before.failed
            else set()
        )
        failed = {
            id: why for id, why in before.failed.items() if id in elsewhere and id not in listed
        }
        outcome.contents = Contents(
            list(filter(None, members.values())),
            before.features,
            failed | {matching.ids[row]: reason for row, reason in self.failed.items()},
            [member for id, member in former.items() if id not in members],
            self.source.location or before.source,
        )
        return outcome

    @property
    def _origins(self) -> list[str]:
        return [*self.source.manifests, *self.source.folders]

    def _unlisted(
        self, members: list[Member], matching: Matching, outcome: Outcome
    ) -> dict[str, Member]:
        """Of the clips that the source does not list, those that stay."""
        source, staying = self.source, {}
        folders = tuple(f"{folder}/" for folder in source.folders)
        for member in members:
            is_row = parts(member.origin)[2] in TABLE_SUFFIXES
            if member.origin in matching.moved and (
                homes := source.manifests if is_row else source.folders
            ):
                member = member._replace(origin=homes[0])
            in_folder = member.origin in source.folders or member.clip.path.startswith(folders)
            vanished = in_folder and not os.path.exists(member.clip.path)  # noqa: PTH110
            if member.origin in source.manifests or (self.prune and (vanished or source.manifests)):
                outcome.removed.append(member.clip.id)
                continue
            staying[member.clip.id] = member
            if vanished:
                outcome.missing.append(member.clip.id)
        return staying

    def _refuse_namesake(self, before: Contents, matching: Matching) -> None:
        """Two corpora that each have a `clips.csv`, or a folder `clips`, are not one dataset."""
        if self.dataset or not before.members or before.source == self.source.location:
            return
        known = {member.origin for member in before.members}
        recordings = {member.digests.video for member in before.members}
        all_known = all(digests and digests.video in recordings for digests in self.digests)
        if not (matching.copied or all_known or known.intersection(self._origins)):
            name = self.source.name
            raise InputError(
                f"The store's dataset '{name}' holds other recordings, from {before.source}. "
                f"Name these with --dataset, or give --dataset {name} to add them to that one."
            )
