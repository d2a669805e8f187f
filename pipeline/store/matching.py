"""Which clip of a dataset each listed clip is, so that an id stays with its recording."""

# ruff: noqa: PTH110 - a Path for each of 100,000 clips is too slow

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import attrgetter

from ...data_manifests import Clip, InputError, Source
from ..graph.keys import Digests
from .clip_tables import Member

_file = attrgetter("path", "selection")


def _content(clip: Clip, digests: Digests) -> tuple[object, ...]:
    return digests.video, digests.audio, clip.selection


class Matching:
    """`ids` has the lasting id of each of a source's clips."""

    def __init__(
        self, source: Source, digests: Sequence[Digests | None], known: Sequence[Member]
    ) -> None:
        self.source, self.digests = source, digests
        self.known = {member.clip.id: member for member in known}
        self.copied = self._copied_origins()
        self.moved = {origin for origin in self.copied if not os.path.exists(origin)}
        pairs = zip(source.clips, source.own_ids, strict=True)
        self.ids = [clip.id if own else "" for clip, own in pairs]
        self._taken = set(self.ids)
        self._match_unnamed()
        self._check_own_ids()

    def _copied_origins(self) -> set[str]:
        """Other manifests and folders, most of whose recordings this source lists."""
        given, listed = {"", *self.source.origins}, {d.video for d in self.digests if d}
        balance: Counter[str] = Counter()
        for member in self.known.values():
            if member.origin not in given:
                balance[member.origin] += 1 if member.digests.video in listed else -1
        return set(+balance)

    def _take(self, row: int, candidates: Iterable[Member]) -> None:
        for member in candidates:
            if member.clip.id not in self._taken:
                self.ids[row] = member.clip.id
                self._taken.add(member.clip.id)
                return

    def _unnamed(self) -> Iterator[tuple[int, Clip, Digests | None]]:
        return (
            (n, self.source.clips[n], self.digests[n]) for n, id in enumerate(self.ids) if not id
        )

    def _match_unnamed(self) -> None:
        by_file = {_file(member.clip): member for member in self.known.values()}
        for row, clip, digests in self._unnamed():  # the same bytes in the same file
            member = by_file.get(_file(clip))
            if member and (digests is None or digests.video == member.digests.video):
                self._take(row, [member])
        if all(self.ids):
            return
        rows = zip(self.source.clips, self.digests, strict=True)
        now_at = {clip.path: digests.video for clip, digests in rows if digests}
        by_content = defaultdict(list)
        for member in (m for m in self.known.values() if m.clip.id not in self._taken):
            by_content[_content(member.clip, member.digests)].append(member)

        def has_left(member: Member) -> bool:
            path = member.clip.path
            replaced = now_at.get(path, member.digests.video) != member.digests.video
            return replaced or member.origin in self.copied or not os.path.exists(path)

        for row, clip, digests in self._unnamed():  # a file that was moved or renamed
            twins = by_content.get(_content(clip, digests), []) if digests else []
            self._take(row, filter(has_left, sorted(twins, key=lambda m: m.clip.id != clip.id)))
        for row, clip, digests in self._unnamed():  # a file written anew, cut anew, or mistyped
            namesake = self.known.get(clip.id)
            mistyped = namesake and digests is None and namesake.origin == self.source.origins[row]
            is_same = namesake and (namesake.clip.path == clip.path or mistyped)
            self._take(row, filter(None, [by_file.get(_file(clip)), namesake if is_same else None]))
        for row, clip, _ in self._unnamed():
            self.ids[row] = self._free_id(clip)
            self._taken.add(self.ids[row])

    def _free_id(self, clip: Clip) -> str:
        """The clip's usual id, with as many of its folders before it as make it new."""
        folders = clip.path.strip("/").split("/")[: -1 - clip.id.count("/")]
        longer = ("/".join([*folders[-depth:], clip.id]) for depth in range(1, len(folders) + 1))
        candidates = chain([clip.id], longer, (f"{clip.id}~{number}" for number in count(2)))
        return next(id for id in candidates if id not in self._taken and id not in self.known)

    def _check_own_ids(self) -> None:
        """A manifest may give its own clip a new file, as after a conversion, but no other's."""
        source = self.source
        listed = {clip.path for clip in source.clips}
        rows = zip(source.clips, self.digests, source.origins, strict=True)
        for clip, digests, origin in compress(rows, source.own_ids):
            member = self.known.get(clip.id)
            if not member or not digests or member.clip.path == clip.path:
                continue
            is_own = member.origin in (origin, *self.copied) and member.clip.path not in listed
            if member.digests.video not in (digests.video, "") and not is_own:
                raise InputError(
                    f"The id '{clip.id}' belongs to the recording {member.clip.path}, and cannot "
                    f"pass to {clip.path}. Give that another id, or another --dataset."
                )
