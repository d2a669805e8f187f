"""`store gc`: delete what nothing refers to, and join small shards."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..digests import DigestMemo, signature
from ..files import write_json
from ..store.feature_shards import FeatureShards
from ..store.folder import Store, writing
from ..store.leases import EXPIRY_SECONDS, claim, expired, leased_keys, running
from ..store.shards import DamagedError, Shard
from .listing import PinEntry
from .references import Holder, holders, referred, run_records, unfinished_ids
from .rewriting import (
    RowLocations,
    copy_rows,
    remove_if_empty,
    remove_shard,
    set_aside,
    size,
    tidy,
)

# Joined shards stay under both, because `drop` and `verify` rewrite a shard for one clip's sake.
SHARD_BYTES = 64 << 20
SHARD_CLIPS = 16_384
SMALL = 1 / 8
"""A shard below this share of the limits is joined to others."""


@dataclass
class FeatureGarbage:
    key: str
    whole: bool
    """Nothing refers to the feature at all."""
    clips: int = 0
    """Stored values that nothing refers to, or that are second copies."""
    bytes: int = 0
    """Roughly their size on disk."""
    shards_before: int = 0
    shards_after: int = 0


@dataclass
class CollectReport:
    store: str
    deleted: bool
    """False in a dry run."""
    bytes: int = 0
    features: list[FeatureGarbage] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    """Under `temporary`, `lease`, `damaged` and `pin`."""
    memo_entries: int = 0
    former_clips: int = 0
    """Records of clips that datasets no longer have."""
    in_use: list[str] = field(default_factory=list)
    """Features that were left alone because a run is using them."""
    orphaned_pins: list[PinEntry] = field(default_factory=list)
    """Pins that were kept though their runs are not where they were."""
    damaged: list[str] = field(default_factory=list)
    """Shards that were left for `verify`."""


def collect_garbage(
    store: str | Path, *, yes: bool = False, release_pins: bool = False
) -> CollectReport:
    """Say what no dataset, pin or running extraction refers to. With `yes`, delete it.

    `release_pins` also lets go of the pins whose run folders are not found.
    """
    opened = Store(store).require()
    report = CollectReport(str(opened.root), yes)
    with claim(opened) if yes else nullcontext() as check, writing(opened.root):
        # A run publishes before it ends its lease, so in this order one of the two is seen.
        busy, leased = running(opened), leased_keys(opened)
        holding = holders(opened)
        orphans = [h for h in holding if h.kind == "pin" and not PinEntry.of(h).run_found]
        if release_pins:
            holding = [held for held in holding if held not in orphans]
        else:
            report.orphaned_pins = [PinEntry.of(pin) for pin in orphans]
        files = {
            "pin": [pin.path for pin in orphans if release_pins],
            "temporary": [path for path in opened.layout.temporaries() if _is_stale(path, leased)],
            "lease": expired(opened),
            "damaged": set_aside(opened),
        }
        for kind, paths in files.items():
            if paths:
                report.files[kind] = list(map(str, paths))
                report.bytes += size(paths)
            for path in paths if check else ():
                path.unlink(missing_ok=True)
        used = referred(holding)
        for key in opened.feature_keys():
            if key in leased:
                report.in_use.append(key)
            else:
                _collect(Store(opened.root), key, used.get(key), report, check)
        if not busy:  # a run's new files are in the memo before they are in a dataset
            report.memo_entries = _prune_memo(opened, holding, yes)
            report.former_clips = 0 if report.damaged else _prune_former(opened, holding, yes)
    return report


def _is_stale(path: Path, leased: set[str]) -> bool:
    with suppress(FileNotFoundError):
        age = time.time() - path.stat().st_mtime
        return path.parent.name not in leased and age > EXPIRY_SECONDS
    return False


@dataclass
class _Remainder:
    """The rows of a shard that stay."""

    shard: Shard
    rows: RowLocations
    share: float
    """Their size, as a share of a full shard."""


def _collect(
    store: Store,
    key: str,
    wanted: set[str] | None,
    report: CollectReport,
    check: Callable[[], None] | None,
) -> None:
    """Collect one feature's garbage. Without `check`, this is a dry run."""
    shards = store.shards(key)
    index, keep = shards.index, wanted or set()
    count = len(shards.readable) + len(shards.unreadable)
    found = FeatureGarbage(key, wanted is None, shards_before=count, shards_after=count)
    dead = [error.path for error in shards.unreadable if found.whole]
    found.bytes += size(dead)
    report.damaged += [str(error.path) for error in shards.unreadable if not found.whole]
    alike: dict[str, list[_Remainder]] = defaultdict(list)
    for shard in shards.readable:
        try:
            rows = _staying(shards, shard, keep)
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
            report.damaged.append(str(error.path))
        except FileNotFoundError:  # only where this is a preview beside another command
            continue

    found.shards_after -= len(dead)
    for path in dead:
        if check:
            remove_shard(path, check)
    for group in (group for parts in alike.values() for group in _groups(parts)):
        first = group[0].shard
        if len(group) == 1 and len(group[0].rows) == len(first.clips):
            continue
        if check:
            rows = {clip: index for part in group for clip, index in part.rows.items()}
            try:
                copy_rows(rows, first.path, first.provenance())
            except DamagedError as error:
                report.damaged.append(str(error.path))
                continue
            for part in group:
                remove_shard(part.shard.path, check)
        found.shards_after -= len(group) - 1
    if check:
        check()
        tidy(store, key, lambda clip: clip in keep and clip not in index)
        remove_if_empty(store, key)
    if found.clips or found.shards_after < count:
        report.features.append(found)
        report.bytes += found.bytes


def _staying(shards: FeatureShards, shard: Shard, keep: set[str]) -> RowLocations:
    """The wanted rows that readers take from this shard."""
    rows, index = {}, shards.index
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


def _prune_memo(store: Store, holding: list[Holder], yes: bool) -> int:
    memo = DigestMemo(store.layout.digests)
    used = set().union(
        *{held.table: held.table.files for held in holding if held.features}.values()
    )
    alive = {p: entry for p, entry in memo.known.items() if p in used and _may_match(p, entry[0])}
    if (dead := len(memo.known) - len(alive)) and yes:
        write_json(memo.file, alive)
    return dead


def _may_match(path: str, before: str) -> bool:
    try:
        return signature(path)[0] == before
    except OSError:
        # Where the folder is gone too, the media are on another machine or an unmounted disk.
        return not Path(path).parent.is_dir()


def _prune_former(store: Store, holding: list[Holder], yes: bool) -> int:
    """Once their values are gone, former clips matter only while a record has their ids."""
    named = {id for held in holding for id in held.table.failed}
    named.update(*map(unfinished_ids, run_records(store).values()))
    count = 0
    for held in (held for held in holding if held.kind == "former"):
        clips = [pair for pair in held.table.clips if pair[0].id in named]
        count += len(held.table.clips) - len(clips)
        if yes and not clips:
            held.path.unlink()
        elif yes and len(clips) < len(held.table.clips):
            held.save(clips, {})
    return count
