"""`store gc`: delete what nothing refers to, and join small shards."""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from ...data_manifests import InputError
from ..digests import DigestMemo, signature
from ..files import remove
from ..store.folder import Store
from ..store.leases import EXPIRY_SECONDS, claim, expired, leased_keys, running
from ..store.versions import History
from .compacting import FeatureGarbage, compact
from .full_disk import Rewrites, rewriting
from .listing import PinEntry
from .references import Reference, find_references, referred, unreferenced_tables
from .rewriting import remove_if_empty, set_aside, size, tidy

KEEP_DAYS = 30


@dataclass
class CollectReport:
    store: str
    deleted: bool
    """False in a dry run."""
    bytes: int = 0
    features: list[FeatureGarbage] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    """Under `version`, `table`, `temporary`, `lease`, `damaged` and `pin`."""
    memo_entries: int = 0
    in_use: list[str] = field(default_factory=list)
    """Features that were left alone because a run is using them."""
    orphaned_pins: list[PinEntry] = field(default_factory=list)
    """Pins that were kept though their runs are not where they were."""
    damaged: list[str] = field(default_factory=list)
    """Shards that were left for `verify`."""


def collect_garbage(
    store: str | Path,
    *,
    yes: bool = False,
    release_pins: bool = False,
    keep_days: float = KEEP_DAYS,
) -> CollectReport:
    """Say what no recent version, pin or running extraction refers to. With `yes`, delete it.

    A version is recent if it was the newest at some time in the last `keep_days`. `release_pins`
    also frees the pins whose run folders are not found.
    """
    if not keep_days >= 0:
        raise InputError(f"--keep-days is 0 or more, not {keep_days}.")
    opened = Store(store).require()
    with rewriting(opened) as rewrites:
        return _collect(opened, yes, release_pins, keep_days, rewrites)


def _expired_versions(history: History, keep_days: float) -> list[Path]:
    """Oldest first."""
    numbers, now = history.numbers(), datetime.now(UTC)
    for newer in reversed(range(1, len(numbers))):
        with suppress(FileNotFoundError):
            age = now - datetime.fromisoformat(history.version(numbers[newer]).time)
            if age.total_seconds() >= keep_days * 86_400:
                return [history.path(number) for number in numbers[:newer]]
    return []


def _collect(
    opened: Store, yes: bool, release_pins: bool, keep_days: float, rewrites: Rewrites
) -> CollectReport:
    report = CollectReport(str(opened.root), yes)
    with claim(opened) if yes else nullcontext() as check:
        # A run publishes before it ends its lease, so in this order one of the two is seen.
        busy, leased = running(opened), leased_keys(opened)
        # A running command may be about to publish on top of a version, or to restore one.
        histories = [] if busy else [History(opened, name) for name in opened.dataset_names()]
        versions = [path for history in histories for path in _expired_versions(history, keep_days)]
        references = find_references(opened, expired=set(versions))
        orphans = [
            ref for ref in references if ref.kind == "pin" and not PinEntry.of(ref).run_found
        ]
        if release_pins:
            references = [ref for ref in references if ref not in orphans]
        else:
            report.orphaned_pins = [PinEntry.of(pin) for pin in orphans]
        files = {
            "version": [path.parent for path in versions],
            "table": [
                p for history in histories for p in unreferenced_tables(history, set(versions))
            ],
            "pin": [pin.path for pin in orphans if release_pins],
            "temporary": [
                path
                for path in opened.layout.temporaries()
                if path == opened.layout.reserve or _is_stale(path, leased)
            ],
            "lease": expired(opened),
            "damaged": set_aside(opened),
        }
        for kind, paths in files.items():
            if paths:
                report.files[kind] = list(map(str, paths))
                report.bytes += size(paths)
            for path in paths if check else ():
                remove(path)
        used = referred(references)
        for key in opened.feature_keys():
            if key in leased:
                report.in_use.append(key)
                continue
            store, wanted = Store(opened.root), used.get(key)
            index, keep = store.shards(key).index, wanted or set()
            found = compact(store, key, wanted, report.damaged, check, rewrites)
            if check:
                check()
                tidy(store, key, (keep - index.keys()).__contains__)
                remove_if_empty(store, key)
            if found.clips or found.shards_after < found.shards_before:
                report.features.append(found)
                report.bytes += found.bytes
        if not busy:  # a run's new files are in the memo before they are in a dataset
            report.memo_entries = _prune_memo(opened, references, yes)
        rewrites.finish()
    return report


def _is_stale(path: Path, leased: set[str]) -> bool:
    with suppress(FileNotFoundError):
        age = time.time() - path.stat().st_mtime
        return path.parent.name not in leased and age > EXPIRY_SECONDS
    return False


def _prune_memo(store: Store, references: list[Reference], yes: bool) -> int:
    memo = DigestMemo(store.layout.digests)
    used = set().union(*{ref.table: ref.table.files for ref in references if ref.features}.values())
    alive = {p: entry for p, entry in memo.known.items() if p in used and _may_match(p, entry[0])}
    if (dead := len(memo.known) - len(alive)) and yes:
        memo.replace(alive)
    return dead


def _may_match(path: str, before: str) -> bool:
    try:
        return signature(path)[0] == before
    except OSError:
        # Where the folder is gone too, the media are on another machine or an unmounted disk.
        return not Path(path).parent.is_dir()
