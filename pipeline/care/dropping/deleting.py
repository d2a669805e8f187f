"""Deleting values, versions and digests in an order that can be resumed, and the report of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import get_args

from ....data_manifests import UNFINISHED, unique_name
from ...digests import DigestMemo
from ...files import remove
from ...graph.keys import Part
from ...store.folder import Store
from ...store.shards import Shard
from ...store.versions import History, Version, migrate
from ..maintenance import Maintenance
from ..records import run_records
from ..references import Reference, saved_feature, unreferenced_tables
from ..rewriting import examine, remove_if_empty, salvage, size, trim_receipts

PARTS: tuple[Part, ...] = get_args(Part)
EVERY_READS = [reads for n in range(len(PARTS) + 1) for reads in combinations(PARTS, n)]


@dataclass
class DropReport:
    store: str
    deleted: bool
    """False in a dry run."""
    clips: dict[str, list[str]] = field(default_factory=dict)
    """The dropped ids by dataset, including other ids of the same recordings."""
    features: list[str] = field(default_factory=list)
    """The dropped features, as `dataset/name`."""
    datasets: list[str] = field(default_factory=list)
    values: dict[str, int] = field(default_factory=dict)
    """How many clips' values are deleted, by feature key."""
    untraced: int = 0
    """How many of those values belong to no known clip, and so may be the dropped people's."""
    overlapping: dict[str, list[str]] = field(default_factory=dict)
    """Clips that stay, though they share seconds of a recording with those dropped."""
    runs: list[str] = field(default_factory=list)
    """The run folders that were trained on any of it."""
    out_of_reach: list[str] = field(default_factory=list)


def purge(
    work: Maintenance, key: str, should_delete: Callable[[str], bool], erase: bool = False
) -> set[str]:
    """Delete clips from a feature's shards and receipts, and return the deleted clip keys.

    An unreadable shard might hold anybody's values, so with `erase` only its intact rows are kept.
    """
    store = work.store
    store.fetch_values(key, should_delete)
    shards = Store(store.root).shards(key)
    index, unreadable = shards.index, {error.path for error in shards.unreadable}
    contents = {shard.path: shard.clips for shard in shards.readable}
    for path in unreadable:
        contents[path] = written.clips if (written := Shard.from_receipt(path)) else []
    to_delete = {clip for clips in contents.values() for clip in clips if should_delete(clip)}
    if not work.dry_run:
        for path, clips in contents.items():
            if (erase and path in unreadable) or not to_delete.isdisjoint(clips):
                work.attempt(partial(salvage, examine(path), to_delete, work.check), size([path]))
        index = Store(store.root).shards(key).index if to_delete else index
        trim_receipts(store, key, lambda clip: clip not in index and not should_delete(clip))
        remove_if_empty(store, key)
    return to_delete


def possible_reads(store: Store, key: str, references: list[Reference]) -> list[tuple[Part, ...]]:
    if saved := saved_feature(store, key):
        return [saved.reads]
    known = {tuple(reads) for ref in references for used, reads in ref.uses() if used == key}
    return list(known) or EVERY_READS


def forget_files(store: Store, is_kept: Callable[[str, str], bool]) -> None:
    """Remove files from the digest memo. `is_kept` gets each file's path and digest."""
    memo = DigestMemo(store.layout.digests)
    if memo.file.exists():
        memo.replace({p: entry for p, entry in memo.known.items() if is_kept(p, entry[1])})


def remove_dataset(store: Store, name: str) -> None:
    """Delete the newest version last, so that an interrupted drop can be run again."""
    history = History(store, name)
    for path in (path for path, run in run_records(store).items() if run.get("dataset") == name):
        path.unlink()
    for number in history.numbers()[:-1]:
        remove(history.path(number).parent)
    for path in unreferenced_tables(history):
        path.unlink()
    # One rename takes the rest away. If the deletion is killed, `gc` and `drop` finish it.
    hidden = store.root / f".{unique_name()}{UNFINISHED}"
    remove((store.layout.datasets / name).rename(hidden))


def rewrite_versions(store: Store, name: str, change: Callable[[Version], Version]) -> None:
    """Change every version in place. The newest is last, so that a killed drop can resume."""
    migrate(store)
    history = History(store, name)
    for version in history.versions():
        if (changed := change(version)) != version:
            history.write(changed, history.path(version.number))


def log_drop(store: Store, name: str, command: str, changes: dict[str, int]) -> None:
    """Add a version that equals the newest one, so that `store log` shows the drop."""
    history = History(store, name)
    if contents := history.newest(history.contents):
        history.append(history.numbers()[-1] + 1, contents, command, changes)
