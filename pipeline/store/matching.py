"""Which stored clip each row of a source is, so that an id stays with its recording or text."""

# ruff: noqa: PTH110 - a Path for each of 100,000 clips is too slow

import os
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, count

from ...data_manifests import Clip, Source
from ...data_manifests.clip import COLUMNS
from ..graph.keys import Digests
from .clip_tables import Member

CHOICES = ("face", "channel", "audio_track")
TURN = ("dialogue", "turn")

Key = Callable[[Clip, str | None], Hashable]
"""From a clip and the digest of its file, which is None if unknown, to what must be equal."""


def match_ids(
    source: Source, digests: Sequence[Digests | None], stored: Sequence[Member]
) -> list[str]:
    """The lasting id of each of a source's rows. A row with an id of its own keeps that id.

    Any other row is the stored clip that the first of these rules finds, and else a new clip:

    1. The same segment of the same file with the same bytes, or the same text.
    2. The same segment of the same bytes, in a file that has been moved, renamed or copied.
    3. The same segment of the same file, which now has other bytes or cannot be read.
    4. A clip of this same manifest whose row was edited, so that it would get the same id.

    The face, channel and track must agree too, and for text the dialogue and turn. If the source
    has no such column, any value agrees, provided that this leaves exactly one stored clip.
    """
    matching = _Matching(source, digests, stored)
    matching.match(lambda clip, digest: (_whole_row(clip), digest), only_text=True)
    matching.match(lambda clip, digest: (clip.path, digest))
    if matching.rows:
        matching.match_moved_files()
        matching.match(lambda clip, digest: clip.path)
        matching.match_edited_rows()
        matching.name_new_clips()
    return matching.ids


def _whole_row(clip: Clip) -> Hashable:
    """Tells apart the rows that have the same text, such as two people's "Yeah."."""
    return *(getattr(clip, name) for name in COLUMNS[1:]), frozenset(clip.extra.items())


def _segment_or_text(clip: Clip) -> Hashable:
    return (clip.start or 0, clip.end) if clip.path else clip.text


def _choices(clip: Clip, columns: Iterable[str]) -> Hashable:
    if clip.path:
        return tuple(getattr(clip, name) for name in CHOICES if name in columns)
    return tuple(clip.extra.get(name) for name in TURN if name in columns)


class _Matching:
    def __init__(
        self, source: Source, digests: Sequence[Digests | None], stored: Sequence[Member]
    ) -> None:
        self.source, self.digests = source, [found and found.video for found in digests]
        pairs = zip(source.clips, source.own_ids, strict=True)
        self.ids = [clip.id if own else "" for clip, own in pairs]
        self.rows = [row for row, id in enumerate(self.ids) if not id]
        """The rows that have no id yet."""
        self.used = {member.clip.id for member in stored}.union(self.ids) if self.rows else set()
        given = set(self.ids)
        self.free = {m.clip.id: m for m in stored if m.clip.id not in given} if self.rows else {}
        """The stored clips that no row has taken yet."""

    def _take(self, row: int, member: Member) -> None:
        self.ids[row] = member.clip.id
        del self.free[member.clip.id]

    def match(
        self, key: Key, among: Callable[[Member], bool] | None = None, only_text: bool = False
    ) -> None:
        """Give each row a stored clip with an equal key, segment or text, and choices."""
        clips, every = self.source.clips, frozenset(CHOICES + TURN)
        rows = [row for row in self.rows if not (only_text and clips[row].path)]
        members = list(filter(among, self.free.values())) if rows else []
        for columns in dict.fromkeys([every, *(every & self.source.columns[row] for row in rows)]):
            if not (rows := [row for row in rows if not self.ids[row]]):
                break

            def full_key(clip: Clip, digest: str | None, columns: frozenset = columns) -> Hashable:
                return key(clip, digest), _segment_or_text(clip), _choices(clip, columns)

            candidates: dict[Hashable, deque[Member]] = defaultdict(deque)
            for member in members:
                if member.clip.id in self.free:
                    candidates[full_key(member.clip, member.digests.video)].append(member)
            for row in rows:
                found = candidates.get(full_key(clips[row], self.digests[row]))
                is_only_one = found and len(found) == 1
                has_these_columns = every & self.source.columns[row] == columns
                if found and (columns == every or (has_these_columns and is_only_one)):
                    self._take(row, found.popleft())
        self.rows = [row for row in self.rows if not self.ids[row]]

    def match_moved_files(self) -> None:
        """Match files by their bytes. A renamed file matches only if the old one is gone."""
        listed = dict(zip((clip.path for clip in self.source.clips), self.digests, strict=True))
        wanted = {self.digests[row] for row in self.rows} - {None, ""}
        self.rows.sort(key=lambda row: self.source.clips[row].path)

        def is_unlisted(member: Member) -> bool:
            path, digest = member.clip.path, member.digests.video
            return digest in wanted and listed.get(path) != digest

        def is_gone(member: Member) -> bool:
            path = member.clip.path
            return is_unlisted(member) and (bool(listed.get(path)) or not os.path.exists(path))

        for depth in (3, 2, 1):  # identical files are told apart by their folders' names
            self.match(
                lambda clip, digest, depth=depth: (*clip.path.split("/")[-depth:], digest),
                is_unlisted,
            )
        self.match(lambda clip, digest: digest, is_gone)

    def match_edited_rows(self) -> None:
        """The row has another segment, face, channel or track, or a path that cannot be read."""
        for row in self.rows:
            clip, origin = self.source.clips[row], self.source.origins[row]
            member = self.free.get(clip.id)
            if member and origin in member.origins and origin in self.source.manifests:
                is_mistyped = self.digests[row] is None
                if clip.path and (member.clip.path == clip.path or is_mistyped):
                    self._take(row, member)

    def name_new_clips(self) -> None:
        """Each gets its usual id, with as many of its folders before it as make that id new."""
        rows = (row for row in self.rows if not self.ids[row])
        for row in sorted(rows, key=lambda row: self.source.clips[row].id):
            clip = self.source.clips[row]
            folders = clip.path.strip("/").split("/")[: -1 - clip.id.count("/")]
            longer = ("/".join([*folders[n:], clip.id]) for n in reversed(range(len(folders))))
            numbered = (f"{clip.id}~{number}" for number in count(2))
            self.ids[row] = next(
                id for id in chain([clip.id], longer, numbered) if id not in self.used
            )
            self.used.add(self.ids[row])
