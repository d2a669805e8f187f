"""Applying a source's rows to a dataset: which clips it adds, changes and removes."""

# ruff: noqa: PTH110 - a Path for each of 100,000 clips is too slow

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter

from ...data_manifests import Clip, InputError, Source, counted, parts, paused_gc
from ...data_manifests.clip import check_face, updated
from ...data_manifests.tables.reading import TABLE_SUFFIXES
from ..graph.keys import Digests
from .changes import Outcome
from .clip_tables import GIVEN_DIRECTLY, Member
from .matching import match_ids
from .versions import Contents

Digested = tuple[list[Digests | None], dict[int, str]]
"""Each clip's digests or None, and why files cannot be read, by row (see `digest_clips`)."""

_media = attrgetter("path", "audio_path", "selection", "fps", "frame_labels", "text")
_files = attrgetter("path", "audio_path", "frame_labels")


@dataclass
class SourceOutcome(Outcome):
    """A dataset's next version, with what became of each row of the source."""

    ids: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    """Why the files of some clips cannot be read, by id."""
    waiting: list[str] = field(default_factory=list)
    """Clips whose files are still being written."""


class SourceUpdate:
    """What a source asks of a dataset. It can be applied to whichever version is the newest."""

    def __init__(
        self,
        source: Source,
        digest: Callable[[Sequence[Clip]], Digested],
        is_dataset_named: bool,
        prune: bool,
        face: str | None,
    ) -> None:
        """`face` is the option `--face`, for the rows that name no face."""
        self.source, self.digest, self.prune = source, digest, prune
        self.is_dataset_named = is_dataset_named
        self.face = {"face": check_face(face)} if face else {}
        self.origins = {*source.manifests, *source.folders}
        self.digested = digest(source.clips)

    @paused_gc()
    def apply(
        self, before: Contents, failed: Mapping[int, str], has_values: Callable[[Member], bool]
    ) -> SourceOutcome:
        """`failed` has the reasons of the rows that failed while they were computed."""
        ids = match_ids(self.source, self.digested[0], [*before.members, *before.former])
        old = {member.clip.id: member for member in before.members}
        known = {member.clip.id: member for member in before.former} | old
        clips = [self._clip(row, id, old.get(id)) for row, id in enumerate(ids)]
        digests, unread = self._digests(clips)
        moved = self._moved_origins(before.members, dict(zip(ids, digests, strict=True)))
        if not (self.is_dataset_named or moved):
            self._refuse_namesake(before, clips, digests)
        self._refuse_taken_ids(clips, digests, known, moved)

        @cache
        def origins_now(origins: tuple[str, ...], listing: str = GIVEN_DIRECTLY) -> tuple[str, ...]:
            """This source's manifests list a clip only if one of their rows does now."""
            others = {moved.get(origin, origin) for origin in origins} - {*self.source.manifests}
            return tuple(sorted(others | {listing} if listing else others))

        outcome = SourceOutcome(before, ids=ids, unread={ids[r]: why for r, why in unread.items()})
        failed = {**unread, **failed}
        listed, unstored = {}, []
        rows = zip(clips, digests, self.source.origins, strict=True)
        for row, (clip, found, origin) in enumerate(rows):
            earlier = old.get(clip.id)
            origins = (earlier and origins_now(earlier.origins, origin)) or (origin,)
            member = Member(clip, found or Digests("", ""), origins)
            if found and (row not in failed or has_values(member)):
                listed[clip.id] = member
            elif earlier:  # a file that is out of reach or broken does not cost a clip what it has
                same = _media(earlier.clip) == _media(clip)
                listed[clip.id] = Member(clip if same else earlier.clip, earlier.digests, origins)
            elif row in failed:
                unstored.append(member)
            if not found and row not in failed:
                outcome.waiting.append(clip.id)
        outcome.compare(old, listed)
        staying = {}
        for id, member in old.items():
            if id not in listed and self._stays(member, origins_now(member.origins), outcome):
                staying[id] = member._replace(origins=origins_now(member.origins))
        if outcome.removed and not any(digests):
            raise InputError(
                f"No clip of {self.source.location} can be read, and it would take "
                f"{counted(len(outcome.removed), 'clip')} out of the dataset. Correct its paths."
            )

        order = [id for id in old if id in listed or id in staying] if staying else []
        members = dict.fromkeys(order) | listed | staying
        left = (*unstored, *before.former, *(old[id] for id in outcome.removed))
        former = {member.clip.id: member for member in left if member.clip.id not in members}
        failed_elsewhere = {
            id: reason
            for id, reason in before.failed.items()
            if id in known and id not in listed and self.origins.isdisjoint(known[id].origins)
        }
        outcome.contents = Contents(
            list(filter(None, members.values())),
            before.features,
            failed_elsewhere | {ids[row]: reason for row, reason in failed.items()},
            list(former.values()),
            self.source.location or before.source,
        )
        return outcome

    def _clip(self, row: int, id: str, earlier: Member | None) -> Clip:
        """A row changes only the fields that its source has.

        A folder's labels and splits come from the names of its subfolders, so they never replace
        what a manifest has said.
        """
        clip, columns = self.source.clips[row], self.source.columns[row]
        is_face_given = bool(clip.face)
        if clip.id != id:
            clip = replace(clip, id=id)
        if earlier and earlier.clip == clip:
            clip = earlier.clip  # later comparisons of one and the same object cost nothing
        elif earlier:
            is_in_folder = self.source.origins[row] in self.source.folders
            if is_in_folder and any(parts(o)[2] in TABLE_SUFFIXES for o in earlier.origins):
                columns = {"path"}
            clip = updated(earlier.clip, clip, columns)
        return replace(clip, **self.face) if self.face and not is_face_given else clip

    def _digests(self, clips: list[Clip]) -> Digested:
        """A clip may keep a file that its row does not name, such as its `audio_path`."""
        pairs = enumerate(zip(clips, self.source.clips, strict=True))
        rows = [row for row, (clip, given) in pairs if _files(clip) != _files(given)]
        digests, unread = list(self.digested[0]), dict(self.digested[1])
        again, unread_again = self.digest([clips[row] for row in rows])
        for row, found in zip(rows, again, strict=True):
            digests[row] = found
        return digests, unread | {rows[n]: reason for n, reason in unread_again.items()}

    def _moved_origins(
        self, members: list[Member], digests: Mapping[str, Digests | None]
    ) -> dict[str, str]:
        """The new path of each manifest or folder that has moved, by its old path.

        It has moved if it is gone, and a source of the same name lists one of its clips.
        """
        by_name = {origin.rpartition("/")[2]: origin for origin in sorted(self.origins)}
        elsewhere = (m for m in members if not self.origins.issuperset(m.origins))
        shared = {m.origins for m in elsewhere if digests.get(m.clip.id) == m.digests}
        return {
            origin: by_name[name]
            for origin in set().union(*shared) - self.origins
            if (name := origin.rpartition("/")[2]) in by_name and not os.path.exists(origin)
        }

    def _stays(self, member: Member, origins: tuple[str, ...], outcome: SourceOutcome) -> bool:
        """Whether to keep a clip that the source omits. `origins` are the sources that list it."""
        source, path = self.source, member.clip.path
        in_folder = any(f in origins or path.startswith(f"{f}/") for f in source.folders)
        vanished = in_folder and not os.path.exists(path)
        if not origins or (self.prune and (vanished or source.manifests)):
            outcome.removed.append(member.clip.id)
            return False
        if vanished:
            outcome.missing.append(member.clip.id)
        elif len(origins) < len(member.origins):
            outcome.listed_elsewhere.append(member.clip.id)
        return True

    def _refuse_namesake(
        self, before: Contents, clips: list[Clip], digests: list[Digests | None]
    ) -> None:
        """Two corpora that each have a `clips.csv`, or a folder `clips`, are not one dataset.

        A source belongs to the dataset of its name if it has been extracted into it before, if it
        lists one of its very files, or if one of the two holds all the recordings of the other.
        """
        if not before.members or before.source == self.source.location:
            return
        if any(not self.origins.isdisjoint(member.origins) for member in before.members):
            return
        files = {member.clip.path for member in before.members} - {""}
        ours = {member.digests.video or member.clip.text for member in before.members}
        pairs = zip(clips, digests, strict=True)
        theirs = {found and (found.video or clip.text) for clip, found in pairs}
        if not (ours <= theirs or theirs <= ours or any(clip.path in files for clip in clips)):
            name = self.source.name
            raise InputError(
                f"The store's dataset '{name}' holds other recordings, from {before.source}. "
                f"Name these with --dataset, or give --dataset {name} to add them to that one."
            )

    def _refuse_taken_ids(
        self,
        clips: list[Clip],
        digests: list[Digests | None],
        known: Mapping[str, Member],
        moved: Mapping[str, str],
    ) -> None:
        """A manifest may give its own clip a new file or text, but not another source's clip.

        Nor may it give an id to another recording while it still lists the id's own recording.
        """
        files = {clip.path for clip in clips} - {""}
        for clip, found, origin in zip(clips, digests, self.source.origins, strict=True):
            if not found or not (member := known.get(clip.id)) or member.clip is clip:
                continue
            stored = member.clip
            if stored.path:
                is_same = stored.path == clip.path or member.digests.video in (found.video, "")
            else:
                is_same = stored.text == clip.text
            is_own = origin in (moved.get(listing, listing) for listing in member.origins)
            if not is_same and not (is_own and stored.path not in files):
                raise InputError(
                    f"The id '{clip.id}' belongs to {_described(stored)}, and cannot pass to "
                    f"{_described(clip)}. Give that another id, or another --dataset."
                )


def _described(clip: Clip) -> str:
    return f"the recording {clip.path}" if clip.path else f"the text '{(clip.text or '')[:60]}'"
