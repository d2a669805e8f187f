"""A dataset's clips as JSON, by column, which loads several times faster than by row."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cache
from itertools import chain, pairwise, repeat
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

from ...data_manifests import Clip, paused_gc
from ..graph.keys import Digests, Part, clip_key

CLIP_FIELDS = [field.name for field in fields(Clip)]
ROWS_IN_A_PART = 1024  # on average
GIVEN_DIRECTLY = ""
"""The origin of a clip that was added as a single file, or as a `Clip`."""
SEPARATOR = "\0"  # between a clip's origins, since no path can contain it

Columns = dict[str, Any]
"""`clips` and `digests` map names to columns, and `origins` is a column."""


class Member(NamedTuple):
    """A clip of a dataset."""

    clip: Clip
    digests: Digests
    origins: tuple[str, ...] = (GIVEN_DIRECTLY,)
    """The manifests and folders that list it, sorted."""

    def key(self, reads: Iterable[Part]) -> str:
        """Its clip key in a feature that reads these parts."""
        return clip_key(reads, self.clip, self.digests)


@paused_gc()
def to_columns(members: Sequence[Member]) -> Columns:
    records = [member.clip for member in members]
    columns = {name: list(map(attrgetter(name), records)) for name in CLIP_FIELDS}
    found = [member.digests for member in members]
    return {
        "clips": {
            name: column
            for name, column in columns.items()
            if name == "id" or column.count({} if name == "extra" else None) < len(column)
        },
        "digests": {
            "video": [digests.video for digests in found],
            "audio": [None if d.audio == d.video else d.audio for d in found],
            "frame_labels": [digests.frame_labels for digests in found],
        },
        "origins": [SEPARATOR.join(member.origins) for member in members],
    }


@cache
def split_origins(joined: str) -> tuple[str, ...]:
    return tuple(joined.split(SEPARATOR))


def _column(table: Columns, name: str) -> list[Any]:
    count = len(table["clips"]["id"])
    return table["clips"].get(name) or [{} if name == "extra" else None] * count


@paused_gc()
def to_members(table: Columns) -> list[Member]:
    clips = map(Clip, *(_column(table, name) for name in CLIP_FIELDS), strict=True)
    found = zip(*(table["digests"][name] for name in Digests._fields), strict=True)
    digests = (Digests(video, audio or video, labels) for video, audio, labels in found)
    origins = map(split_origins, table.get("origins") or repeat(GIVEN_DIRECTLY))
    return list(map(Member, clips, digests, origins, strict=False))


def joined(tables: Sequence[Columns]) -> Columns:
    """Concatenate the rows of several tables."""
    names = dict.fromkeys(["id", *(name for table in tables for name in table["clips"])])
    return {
        "clips": {name: list(chain(*(_column(t, name) for t in tables))) for name in names},
        "digests": {n: list(chain(*(t["digests"][n] for t in tables))) for n in Digests._fields},
        "origins": list(chain(*(table["origins"] for table in tables))),
    }


def in_parts(members: Sequence[Member]) -> list[Columns]:
    """Split a table by the hashes of its ids, so that a changed clip affects only one part."""
    ids = (member.clip.id.encode(errors="surrogateescape") for member in members)
    cuts = [row for row, id in enumerate(ids) if row and crc32(id) % ROWS_IN_A_PART == 0]
    edges = pairwise([0, *cuts, len(members)])
    return [to_columns(members[first:last]) for first, last in edges if first < last]
