"""A dataset's next version: how it differs from the last, and making it visible to readers."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ..graph.feature import Feature
from ..graph.identity import same_meaning
from ..graph.keys import content_of
from .clip_tables import Member
from .folder import Store
from .versions import Contents, History, migrate

LABELS = ("label", "valence", "arousal", "speaker", "split", "extra")


@dataclass(kw_only=True)
class ClipChanges:
    """The changes to a dataset's clips that users are told about. The lists hold ids."""

    removed: list[str] = field(default_factory=list)
    """Clips that left the dataset. `store restore` brings them back."""
    missing: list[str] = field(default_factory=list)
    """Clips whose files have vanished from a folder. They stay until they are pruned."""
    replaced: list[str] = field(default_factory=list)
    """Clips with other bytes than before, or another segment, face, channel, track or text."""
    relabelled: list[str] = field(default_factory=list)
    """Clips with another label, speaker or other column, or with that cell erased."""
    listed_elsewhere: list[str] = field(default_factory=list)
    """Clips that their manifest has dropped. They stay, because another source lists them."""
    lost_imports: dict[str, list[str]] = field(default_factory=dict)
    """By the name of each import, the replaced clips whose new content it has no values for."""
    stranded: dict[str, list[str]] = field(default_factory=dict)
    """Features that kept their earlier settings, with the clips that would have lost them."""


@dataclass
class Outcome(ClipChanges):
    """A dataset's next version, and how it differs."""

    contents: Contents
    added: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    """Clips whose files have another path."""

    def clip_changes(self) -> dict[str, Any]:
        return {change.name: getattr(self, change.name) for change in fields(ClipChanges)}

    def compare(self, old: Mapping[str, Member], new: Mapping[str, Member]) -> None:
        """Note which of the `new` clips are added or changed."""
        for id, (clip, digests, _) in new.items():
            if id not in old:
                self.added.append(id)
                continue
            before, digests_before, _ = old[id]
            if (before, digests_before) == (clip, digests):
                continue
            if content_of(before, digests_before) != content_of(clip, digests):
                self.replaced.append(id)
            elif before.files != clip.files:
                self.moved.append(id)
            labels = [(getattr(before, name), getattr(clip, name)) for name in LABELS]
            labels.append((digests_before.frame_labels, digests.frame_labels))
            if any(one != other for one, other in labels):
                self.relabelled.append(id)

    def counts(self) -> dict[str, int]:
        """The numbers of clips that `store log` shows."""
        names = ("added", "removed", "moved", "relabelled", "replaced")
        counts = {name: len(ids) for name in names if (ids := getattr(self, name))}
        return counts | {f"lost {name}": len(ids) for name, ids in self.lost_imports.items()}


def is_stored(store: Store, feature: Feature, member: Member) -> bool:
    return any(member.key(f.reads) in store.shards(f.key) for f in feature.with_earlier)


def name_features(
    store: Store, outcome: Outcome, features: Mapping[str, Feature], promised: Container[str] = ()
) -> None:
    """Update each feature's key, unless a clip would lose its values.

    The clips with the `promised` ids are about to get values under the new keys.
    """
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


def note_lost_imports(store: Store, before: Contents, outcome: Outcome) -> None:
    """An import stays with the content that it was made for, so a replaced clip may lose it."""
    if not outcome.replaced:
        return
    old, new = ({m.clip.id: m for m in side.members} for side in (before, outcome.contents))
    for name, feature in outcome.contents.features.items():
        if feature.kind == "imported":
            had = (id for id in outcome.replaced if is_stored(store, feature, old[id]))
            if lost := [id for id in had if not is_stored(store, feature, new[id])]:
                outcome.lost_imports[name] = lost


def newest_contents(history: History) -> tuple[int | None, Contents]:
    """The newest version's number and contents. A new dataset gives None and empty contents."""
    found = history.newest(lambda version: (version.number, history.contents(version)))
    return found or (None, Contents())


def publish[Changed: Outcome](
    history: History,
    command: str,
    change: Callable[[Contents], Changed],
    seen: tuple[int | None, Contents] | None = None,
) -> Changed:
    """Apply a change to the newest version, and again whenever another run gets there first.

    The caller holds a lease. `seen` is a version that it has read, and need not read again.
    """
    while True:
        is_current = seen and [seen[0]] == (history.numbers()[-1:] or [None])
        number, before = seen if seen and is_current else newest_contents(history)
        outcome = change(before)
        after = outcome.contents
        if _same(before, after, number) or (number is None and not after.members):
            return outcome
        migrate(history.store)
        following = 1 if number is None else max(number, 1) + 1  # a migration makes 0 into 1
        if history.append(following, after, command, outcome.counts()):
            return outcome


def _same(before: Contents, after: Contents, number: int | None) -> bool:
    def essentials(side: Contents) -> object:
        keys = {name: feature.key for name, feature in side.features.items()}
        return [member[:2] for member in side.members], keys, side.failed

    # What format 1 does not record is no reason to migrate a store, which may be read-only.
    if number == 0:
        return essentials(before) == essentials(after)
    return before == replace(after, source=before.source)
