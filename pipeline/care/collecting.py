"""`store gc`: delete what nothing refers to, and join small shards."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from ...data_manifests import InputError
from ..digests import DigestMemo, signature
from ..files import remove
from ..store.backends import Backend
from ..store.folder import Store
from ..store.leases import EXPIRY_SECONDS, expired, leased_keys, running
from ..store.versions import History
from .compacting import FeatureGarbage, compact
from .listing import PinEntry
from .maintenance import Maintenance, maintenance
from .references import Reference, find_references, referred, unreferenced_tables
from .rewriting import remove_if_empty, set_aside, size, trim_receipts

KEEP_DAYS = 30


@dataclass
class CollectReport:
    store: str
    deleted: bool
    """False in a dry run."""
    bytes: int = 0
    features: list[FeatureGarbage] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)
    """The paths to delete, under `version`, `table`, `temporary`, `lease`, `damaged` and `pin`."""
    memo_entries: int = 0
    in_use: list[str] = field(default_factory=list)
    """Features that were left alone because a run is using them."""
    orphaned_pins: list[PinEntry] = field(default_factory=list)
    """Pins that were kept, although their run folders were not found."""
    damaged: list[str] = field(default_factory=list)
    """Shards that were left for `verify`."""


def collect_garbage(
    store: str | Path,
    *,
    yes: bool = False,
    release_pins: bool = False,
    keep_days: float = KEEP_DAYS,
) -> CollectReport:
    """Report what no recent version, pin or running extraction needs. With `yes`, delete it.

    A version is recent if it was the newest at some time in the last `keep_days`. `release_pins`
    also frees the pins whose run folders are not found.
    """
    if not keep_days >= 0:
        raise InputError(f"--keep-days is 0 or more, not {keep_days}.")
    with maintenance(opened := Backend(store).require(), dry_run=not yes) as work:
        report = CollectReport(str(opened.root), yes)
        # A run publishes before it ends its lease, so in this order one of the two is seen.
        busy, leased = running(opened), leased_keys(opened)
        # A running command may be about to publish on top of a version, or to restore one.
        histories = [] if busy else [History(opened, name) for name in opened.dataset_names()]
        versions = [path for history in histories for path in _expired_versions(history, keep_days)]
        references = find_references(opened, expired=set(versions))
        orphans = [r for r in references if r.kind == "pin" and not PinEntry.of(r).run_found]
        if release_pins:
            references = [ref for ref in references if ref not in orphans]
        else:
            report.orphaned_pins = [PinEntry.of(pin) for pin in orphans]
        files = {
            "version": [path.parent for path in versions],
            "table": [p for h in histories for p in unreferenced_tables(h, set(versions))],
            "pin": [pin.path for pin in orphans if release_pins],
            "temporary": [p for p in opened.layout.temporaries() if _is_stale(opened, p, leased)],
            "lease": expired(opened),
            "damaged": set_aside(opened),
        }
        report.files = {kind: list(map(str, paths)) for kind, paths in files.items() if paths}
        report.bytes = size(chain(*files.values()))
        if yes:
            for path in chain(*files.values()):
                remove(path)
        used = referred(references)
        for key in opened.feature_keys():
            if key in leased:
                report.in_use.append(key)
            else:
                _collect_values(work, key, used.get(key), report)
        if not busy:  # a run's new files are in the memo before they are in a dataset
            report.memo_entries = _prune_memo(opened, references, yes)
        work.finish()
    return report


def _expired_versions(history: History, keep_days: float) -> list[Path]:
    """The versions that were replaced at least `keep_days` ago, oldest first."""
    numbers, now = history.numbers(), datetime.now(UTC)
    for newer in reversed(range(1, len(numbers))):
        with suppress(FileNotFoundError):
            age = now - datetime.fromisoformat(history.version(numbers[newer]).time)
            if age.total_seconds() >= keep_days * 86_400:
                return [history.path(number) for number in numbers[:newer]]
    return []


def _collect_values(
    work: Maintenance, key: str, wanted: set[str] | None, report: CollectReport
) -> None:
    shards = Store(work.store.root).shards(key)  # its index is freed before the next is read
    lost = (wanted or set()) - shards.index.keys()
    found = compact(work, shards, wanted, report.damaged)
    if not work.dry_run:
        work.check()
        trim_receipts(work.store, key, lost.__contains__)
        remove_if_empty(work.store, key)
    if found.clips or found.shards_after < found.shards_before:
        report.features.append(found)
        report.bytes += found.bytes


def _is_stale(store: Store, path: Path, leased: set[str]) -> bool:
    if path == store.layout.reserve:
        return True
    with suppress(FileNotFoundError):
        age = time.time() - path.stat().st_mtime
        return path.parent.name not in leased and age > EXPIRY_SECONDS
    return False


def _prune_memo(store: Store, references: list[Reference], yes: bool) -> int:
    memo = DigestMemo(store.layout.digests)
    tables = {ref.table for ref in references if ref.features}
    used = {path for table in tables for path in table.files}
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
