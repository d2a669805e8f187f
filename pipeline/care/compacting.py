"""Removing unwanted rows from one feature's shards, and joining its small shards."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ...data_manifests import InputError
from ..store.backends import Backend
from ..store.feature_shards import FeatureShards
from ..store.folder import Store
from ..store.leases import leased_keys
from ..store.shards import DamagedError, Shard
from .maintenance import Maintenance, maintenance
from .rewriting import RowLocations, copy_rows, remove_shard, size

MOST_SMALL_SHARDS = 8
# Joined shards stay under both, because `drop` and `verify` rewrite a shard for one clip's sake.
SHARD_BYTES = 64 << 20
SHARD_CLIPS = 16_384
SMALL = 1 / 8
"""A shard below this share of the limits is joined to others."""


@dataclass
class FeatureGarbage:
    key: str
    whole: bool
    """True if nothing refers to the feature at all."""
    clips: int = 0
    """How many stored values are unreferenced, or are second copies."""
    bytes: int = 0
    """Roughly their size on disk."""
    shards_before: int = 0
    shards_after: int = 0


@dataclass
class _Remainder:
    """A shard, and the rows of it that are kept."""

    shard: Shard
    rows: RowLocations
    share: float
    """Their size, as a share of a full shard."""


def compact(
    work: Maintenance, shards: FeatureShards, wanted: set[str] | None, damaged: list[str]
) -> FeatureGarbage:
    """Remove all but the `wanted` clip keys of a feature, and join its small shards."""
    keep = wanted or set()
    index = shards.index
    count = len(shards.readable) + len(shards.unreadable)
    found = FeatureGarbage(shards.folder.name, wanted is None, shards_before=count)
    dead = [error.path for error in shards.unreadable if found.whole]
    found.bytes += size(dead)
    damaged += [str(error.path) for error in shards.unreadable if not found.whole]
    alike: dict[str, list[_Remainder]] = defaultdict(list)
    for shard in shards.readable:
        try:
            rows = _staying(index, shard, keep)
            lengths, stored = shard.index["length"] + 1, size([shard.path])
            staying = int(stored * (lengths[[at for _, at in rows.values()]].sum() / lengths.sum()))
            share = max(staying / SHARD_BYTES, len(rows) / SHARD_CLIPS)
            if not rows:
                dead.append(shard.path)
            elif len(rows) < len(shard.clips) or share < SMALL:
                alike[_kind(shard)].append(_Remainder(shard, rows, share))
            found.clips += len(shard.clips) - len(rows)
            found.bytes += stored - staying
        except DamagedError as error:
            damaged.append(str(error.path))
        except FileNotFoundError:  # only where this is a preview beside another command
            continue

    groups = [group for parts in alike.values() for group in _groups(parts)]
    found.shards_after = count - len(dead) - sum(len(group) - 1 for group in groups)
    if work.dry_run:
        return found

    def join(group: list[_Remainder]) -> None:
        first = group[0].shard
        rows = {clip: at for part in group for clip, at in part.rows.items()}
        try:
            copy_rows(rows, first.path, first.provenance())
        except DamagedError as error:
            damaged.append(str(error.path))
            found.shards_after += len(group) - 1
            return
        for part in group:
            remove_shard(part.shard.path, work.check)

    for path in dead:
        remove_shard(path, work.check)
    for group in groups:
        if len(group) > 1 or len(group[0].rows) < len(group[0].shard.clips):
            work.attempt(partial(join, group), size(part.shard.path for part in group))
    return found


def _staying(index: RowLocations, shard: Shard, keep: set[str]) -> RowLocations:
    """The wanted rows that readers take from this shard."""
    rows = {}
    for clip in filter(keep.__contains__, shard.clips):
        if index[clip][0] is shard:
            rows[clip] = index[clip]
        else:
            Shard.read(*index[clip])  # a second copy goes only if the first is good
    return rows


def _kind(shard: Shard) -> str:
    """Equal for shards that can be joined with no change to their values or their provenance."""
    _, dtype, shape = shard.layout()[0]
    row = "text" if dtype.kind == "S" else f"{dtype.str}{shape[1:]}"
    return json.dumps([row, shard.provenance()], sort_keys=True)


def _groups(parts: list[_Remainder]) -> Iterator[list[_Remainder]]:
    group, share = [], 0.0
    for part in parts:
        if part.share >= SMALL:
            yield [part]
            continue
        if share + part.share > 1:
            yield group
            group, share = [], 0.0
        group.append(part)
        share += part.share
    if group:
        yield group


def after_extraction(store: Store, keys: Iterable[str]) -> None:
    """Join small shards so that nightly runs do not slow down."""
    shards = {key: store.shards(key).readable for key in keys if store.shards(key).index}

    def is_small(shard: Shard) -> bool:
        return max(size([shard.path]) / SHARD_BYTES, len(shard.clips) / SHARD_CLIPS) < SMALL

    crowded = [key for key, own in shards.items() if sum(map(is_small, own)) > MOST_SMALL_SHARDS]
    if crowded:
        # If this fails, the next run tries again.
        with suppress(InputError), maintenance(Backend(store.root), dry_run=False) as work:
            for key in set(crowded) - leased_keys(store):
                current = work.store.shards(key)
                compact(work, current, set(current.index), [])
