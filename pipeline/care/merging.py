"""How `store copy` merges two versions of a dataset. It only adds, and refuses a disagreement."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ...data_manifests import InputError, counted, paused_gc, some
from ..graph.feature import Feature, every_version
from ..graph.identity import differences, same_meaning
from ..graph.keys import Part, content_of
from ..graph.rows import Rows
from ..importing.storing import KIND as IMPORTED
from ..importing.storing import NO_MATCH, rows_digest
from ..store.changes import Outcome
from ..store.clip_tables import Member
from ..store.folder import Store
from ..store.versions import Contents

LABELS = ("label", "valence", "arousal", "speaker", "split", "frame_labels")


@dataclass
class Side:
    """One end of a copy, and what it holds of one dataset."""

    store: Store
    contents: Contents

    def rows(self, name: str, member: Member) -> Rows:
        """A clip's rows of an imported feature. They are empty if this end has none."""
        feature = self.contents.features[name]
        rows = self.store.shards(feature.key).get(member.key(feature.reads))
        return Rows.empty(NO_MATCH) if rows is None else rows


class Merge:
    """The destination's next version, and the values that it needs. Making one writes nothing."""

    @paused_gc()
    def __init__(self, dataset: str, source: Side, destination: Side) -> None:
        self.dataset, self.source, self.destination = dataset, source, destination
        self.lacking: dict[str, set[str]] = defaultdict(set)
        """By feature key, the clip keys whose values the source must send."""
        self.imports: list[str] = []
        """The imported features that must be written anew, with the values of both ends."""
        ours, theirs = destination.contents, source.contents
        old = {member.clip.id: member for member in ours.members}
        self._check_ids(old)
        new = {m.clip.id: _with_labels(old.get(m.clip.id, m), m) for m in theirs.members}
        self.offered = set(new)
        self.members = list((old | new).values())
        self._keys = cache(self._clip_keys)
        features = {name: self._feature(name) for name in theirs.features}
        failed = {id: why for id, why in theirs.failed.items() if id in new}
        self.outcome = Outcome(
            Contents(
                self.members,
                ours.features | features,
                {id: why for id, why in ours.failed.items() if id not in new} | failed,
                [member for member in ours.former if member.clip.id not in new],
                ours.source or theirs.source,
            ),
            added=[id for id in new if id not in old],
            relabelled=[id for id, member in new.items() if member != old.get(id, member)],
        )

    def _check_ids(self, old: dict[str, Member]) -> None:
        reserved = {m.clip.id: m.digests.video for m in self.destination.contents.former}

        def differs(member: Member) -> bool:
            if ours := old.get(member.clip.id):
                return content_of(*ours[:2]) != content_of(*member[:2])
            return reserved.get(member.clip.id, "") not in ("", member.digests.video)

        if ids := [member.clip.id for member in self.source.contents.members if differs(member)]:
            raise self._refusal(
                f"the two stores have different content under {counted(len(ids), 'id')} "
                f"({some(ids)}): another recording, segment, channel, track, face or text. Give "
                "different clips different ids, or copy to another store. To replace the "
                "destination's dataset, first remove it with `emofeat store drop --whole-dataset`"
            )

    def _clip_keys(self, reads: tuple[Part, ...]) -> dict[str, str]:
        return {m.clip.id: m.key(reads) for m in self.members}

    def _feature(self, name: str) -> Feature:
        theirs = self.source.contents.features[name]
        ours = self.destination.contents.features.get(name, theirs)
        if ours.key != theirs.key and ours.kind == theirs.kind == IMPORTED:
            self._compare_imports(name, ours, theirs)
            return ours
        if ours.key != theirs.key and not same_meaning(ours.identity, theirs.identity):
            changes = ", ".join(differences(ours.identity, theirs.identity)) or "its definition"
            raise self._refusal(
                f"'{name}' has other settings in the destination: the source changes {changes}. "
                "Extract it with the same settings in both stores, or remove it from one with "
                f"`emofeat store drop --feature {name}`"
            )
        versions = every_version([theirs, ours]).values()
        # Where the version numbers are equal, the destination keeps the key that it has.
        ranked = sorted(versions, key=lambda f: (-_version_sum(f.identity), f.key != ours.key))
        newest, *earlier = self._needed([replace(version, earlier=()) for version in ranked])
        return replace(newest, earlier=tuple(earlier))

    def _needed(self, versions: Sequence[Feature]) -> list[Feature]:
        """The newest version of a feature, and each older one that is some clip's newest."""
        needed, waiting = [], {member.clip.id for member in self.members}
        for feature in versions:
            served = self._request(feature.key, feature.reads, waiting)
            for key, reads in feature.kept.items():  # face tracks, say, which are slow to compute
                self._request(key, tuple(reads), served)
            if served or not needed:
                needed.append(feature)
            waiting -= served
        for feature in versions:
            for id in waiting & self.offered:
                self.source.store.shards(feature.key).check_absent(self._keys(feature.reads)[id])
        return needed

    def _request(self, key: str, reads: tuple[Part, ...], ids: set[str]) -> set[str]:
        """Note the values that only the source has. Gives the ids that will then have values."""
        keys = self._keys(reads)
        ours, theirs = (side.store.shards(key).index for side in (self.destination, self.source))
        held = {id for id in ids if keys[id] in ours}
        offered = {id for id in (ids - held) & self.offered if keys[id] in theirs}
        self.lacking[key].update(keys[id] for id in offered)
        return held | offered

    def _compare_imports(self, name: str, ours: Feature, theirs: Feature) -> None:
        layouts = {(ours.columns, ours.modality), (theirs.columns, theirs.modality)}
        shapes, conflicts, gains = set(), [], False
        for member in self.members:
            here, there = self.destination.rows(name, member), self.source.rows(name, member)
            shapes.update(rows.values.shape[1:] for rows in (here, there) if len(rows))
            gains |= len(here) == 0 and len(there) > 0
            if len(here) and len(there) and rows_digest(here) != rows_digest(there):
                conflicts.append(member.clip.id)
        way_out = (
            "Import the same values into both stores, or remove the feature from the store that "
            f"is wrong with `emofeat store drop --feature {name}`"
        )
        if len(layouts) > 1 or len(shapes) > 1:
            cause = f"the two imports of '{name}' differ in their columns, width or modality"
            raise self._refusal(f"{cause}. {way_out}")
        if conflicts:
            clips = f"{counted(len(conflicts), 'clip')} ({some(conflicts)})"
            raise self._refusal(f"the two imports of '{name}' differ for {clips}. {way_out}")
        if gains:
            self.imports.append(name)

    def imported_rows(self, name: str, member: Member) -> Rows:
        rows = self.destination.rows(name, member)
        return rows if len(rows) else self.source.rows(name, member)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Dataset '{self.dataset}' cannot be copied, because {cause}.")


def _with_labels(ours: Member, theirs: Member) -> Member:
    """Take the labels that the source has. Our paths stay, and so does a label that it lacks."""
    if ours is theirs or ours[:2] == theirs[:2]:
        return ours
    labels = {name: value for name in LABELS if (value := getattr(theirs.clip, name)) is not None}
    if theirs.digests.frame_labels == ours.digests.frame_labels:
        labels.pop("frame_labels", None)  # the same file, at the source's path
    extra = ours.clip.extra | {name: cell for name, cell in theirs.clip.extra.items() if cell}
    digests = theirs.digests if "frame_labels" in labels else ours.digests
    return ours._replace(clip=replace(ours.clip, **labels, extra=extra), digests=digests)


def _version_sum(identity: Any) -> int:
    """The sum of the version numbers of a feature and of all that it is computed from."""
    if isinstance(identity, list):
        return sum(map(_version_sum, identity))
    if not isinstance(identity, dict):
        return 0
    own = identity["version"] if {"kind", "version", "inputs"} <= identity.keys() else 0
    return own + _version_sum(list(identity.values()))
