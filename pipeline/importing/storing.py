"""Storing imported values under the content of their clips."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from ...data_manifests import InputError
from ..graph.feature import Feature
from ..graph.keys import Part
from ..graph.rows import Rows
from ..store.changes import Outcome, is_stored, publish
from ..store.clip_tables import Member
from ..store.folder import Store
from ..store.leases import lease
from ..store.shards import Result
from ..store.versions import Contents, History

KIND = "imported"
HELD_BYTES = 256 << 20
"""How many bytes of values stay in memory, and fill a shard. The rest are read a second time."""
NO_MATCH = "not in the imported source"


class ImportedValues:
    """Each clip's imported rows. All are read first, because their digest is the feature's key."""

    def __init__(
        self,
        members: Sequence[Member],
        rows_of: Callable[[Member], Rows],
        count: Callable[[Member, Rows], None] = lambda member, rows: None,
    ) -> None:
        """`count` is called once for each clip, whereas `rows_of` may be called twice."""
        self.members, self.rows_of = members, rows_of
        self.digests, self.held, room = [], {}, HELD_BYTES
        for number, member in enumerate(members):
            count(member, rows := rows_of(member))
            self.digests.append(rows_digest(rows))
            if (room := room - rows.values.nbytes) >= 0:
                self.held[number] = rows

    @contextmanager
    def stored(self, store: Store, like: Feature) -> Iterator[Feature]:
        """Store a feature with the modality, columns and recipe of `like`, under a lease."""
        reads = _parts_read(like.modality, self.members, self.digests)
        numbers = {member.key(reads): number for number, member in enumerate(self.members)}
        pairs = sorted(key.encode() + self.digests[number] for key, number in numbers.items())
        content = hashlib.sha256(b"".join(pairs)).hexdigest()
        identity = {"content": content, "columns": like.columns, "modality": like.modality}
        key = f"{KIND}-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}"
        feature = Feature(key, reads, like.modality, like.columns, like.recipe, identity)
        with lease(store, [key]):
            shards = Store(store.root).shards(key)
            absent = [clip for clip in numbers if clip not in shards]
            results, room = {}, HELD_BYTES
            for clip in absent:
                if (rows := self.held.pop(number := numbers[clip], None)) is None:
                    rows = self.rows_of(self.members[number])
                    if rows_digest(rows) != self.digests[number]:
                        raise InputError("The source changed during the import. Import it again.")
                results[clip] = Result(rows)
                if (room := room - rows.values.nbytes) < 0 or clip == absent[-1]:
                    shards.write(feature, results)
                    results, room = {}, HELD_BYTES
            yield feature


def rows_digest(rows: Rows) -> bytes:
    digest = hashlib.sha256(f"{rows.reason}".encode())
    if len(rows):
        digest.update(f"{rows.values.shape}".encode())
        for array in (rows.values, rows.start, rows.end, rows.valid):
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _parts_read(
    modality: str | None, members: Sequence[Member], digests: Sequence[bytes]
) -> tuple[Part, ...]:
    """The parts of a clip that find its imported values. Usually that is its whole content.

    Values that describe a recording's video or sound do not depend on its transcript. Where two
    clips with the same content have different values, the id must match as well as the content.
    """
    reads: list[Part] = ["audio", "face", "video"]
    if modality not in ("video", "audio") or not all(member.clip.path for member in members):
        reads.append("text")
    keys = [member.key(reads) for member in members]
    if len(set(keys)) < len(set(zip(keys, digests, strict=True))):
        reads.append("id")
    return tuple(sorted(reads))


def _stored_rows(store: Store, feature: Feature, member: Member) -> Rows:
    return store.shards(feature.key).read(member.key(feature.reads))


def migrate_imports(history: History, contents: Contents) -> None:
    """Store again, by content, the imports that an earlier emofeat stored by id and video alone.

    Call this before clips change, or an old import would stay attached to other sound or text.
    """
    store = history.store
    old = {n: f for n, f in contents.features.items() if f.kind == KIND and "audio" not in f.reads}
    if not old:
        return
    with ExitStack() as leases:
        leases.enter_context(lease(store, [feature.key for feature in old.values()]))
        new = {}
        for name, feature in old.items():
            rows_of = partial(_stored_rows, store, feature)
            members = [member for member in contents.members if is_stored(store, feature, member)]
            new[name] = leases.enter_context(
                ImportedValues(members, rows_of).stored(store, feature)
            )

        def migrated(before: Contents) -> Outcome:
            features = {n: new[n] if f == old.get(n) else f for n, f in before.features.items()}
            return Outcome(replace(before, features=features))

        publish(history, "migration of imports", migrated)
