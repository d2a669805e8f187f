"""Removing rows from immutable shards, in an order that is safe if the command is killed.

The rows that stay are committed under a new name. Then the old receipt is deleted, and last the old
shard. A shard without a receipt is harmless, but a receipt without a shard means a loss.
"""

import secrets
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..files import sync_folder, visible
from ..store.folder import Store
from ..store.layout import receipt_path, receipts_folder, spec_path
from ..store.shards import DamagedError, Result, Shard, file_checksum, write_shard

RowLocations = dict[str, tuple[Shard, int]]
"""Each clip key's shard and its entry in that shard's index."""


def size(paths: Iterable[Path]) -> int:
    """The total size of these files in bytes. A file that has vanished counts as 0."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def set_aside(store: Store) -> list[Path]:
    return [path for folder in visible(store.layout.damaged, "") for path in visible(folder, ".h5")]


@dataclass
class Examined:
    """The result of checking a shard: its fault, and the rows that are still good."""

    path: Path
    cause: str | None = None
    """What is wrong with the shard, or None if it is intact."""
    good: RowLocations = field(default_factory=dict)
    written: Shard | None = None
    """The shard as it was written, according to its receipt or else to its own index."""
    provenance: dict[str, Any] = field(default_factory=dict)
    checksum: str = ""
    has_receipt: bool = False


def examine(path: Path) -> Examined:
    """Check every byte. The receipt finds the good rows of a file that HDF5 cannot open."""
    found, opened = Examined(path, checksum=file_checksum(path)), None
    receipt = Shard.from_receipt(path)
    try:
        opened = Shard(path)
        found.provenance = opened.provenance()
        opened.layout()
    except DamagedError as error:
        found.cause = error.cause
    if opened and receipt and not found.cause and found.checksum == receipt.checksum:
        found.written, found.has_receipt = opened, _described(receipt) == _described(opened)
        found.good = {clip: (opened, entry) for entry, clip in enumerate(opened.clips)}
        return found
    found.written = receipt or opened
    for shard in filter(None, (opened, receipt)):
        for entry, clip in enumerate(shard.clips):
            try:
                if clip not in found.good:
                    shard.read(entry)
                    found.good[clip] = shard, entry
            except DamagedError as error:
                found.cause = found.cause or error.cause
    if receipt:
        found.provenance = receipt.provenance()
        found.cause = found.cause or "its checksum is not that on its receipt"
    return found


def _described(shard: Shard) -> Any:
    return shard.index.tolist(), shard.layout(), shard.provenance()


def copy_rows(rows: RowLocations, beside: Path, provenance: Mapping[str, Any]) -> None:
    """Write these rows as a new shard that sorts next to `beside`, so the same duplicates win."""
    if results := {clip: Result(shard.read(entry)) for clip, (shard, entry) in rows.items()}:
        name = f"{beside.stem.partition('+')[0]}+{secrets.token_hex(4)}"
        write_shard(beside.parent, results, provenance, name)
        sync_folder(beside.parent)


def remove_shard(path: Path, check: Callable[[], None]) -> None:
    check()
    receipt_path(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def salvage(
    found: Examined, to_delete: Container[str], check: Callable[[], None], aside: Path | None = None
) -> None:
    """Rewrite a shard without its damaged rows and `to_delete`. The old receipt lists the loss."""
    path, written = found.path, found.written
    copy_rows({c: at for c, at in found.good.items() if c not in to_delete}, path, found.provenance)
    check()
    if written and (lost := {c for c in written.clips - found.good.keys() if c not in to_delete}):
        with suppress(DamagedError):  # with neither a receipt nor a layout, nothing can be noted
            written.write_receipt("", lost)
    else:
        receipt_path(path).unlink(missing_ok=True)
    if aside:
        aside.mkdir(parents=True, exist_ok=True)
        path.replace(aside / path.name)
    else:
        path.unlink()


def trim_receipts(store: Store, key: str, is_lost: Callable[[str], bool]) -> None:
    """Reduce the receipts of missing shards to the clips that are still lost."""
    folder = store.shards(key).folder
    for receipt in visible(receipts_folder(folder), ".json"):
        if not (path := folder / f"{receipt.stem}.h5").exists():
            written = Shard.from_receipt(path)
            if not written or not (lost := set(filter(is_lost, written.clips))):
                receipt.unlink()
            elif len(lost) < len(written.clips):
                written.write_receipt(written.checksum, lost)


def remove_if_empty(store: Store, key: str) -> None:
    """Remove a feature's empty folders. No run may have leased it, or be about to write here."""
    folder = store.shards(key).folder
    if not visible(folder, ".h5"):
        spec_path(folder).unlink(missing_ok=True)
    for empty in (folder, receipts_folder(folder), store.layout.damaged / key):
        with suppress(OSError):
            empty.rmdir()
