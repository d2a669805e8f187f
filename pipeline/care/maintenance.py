"""What the commands that delete from a store share: its lock, dry runs, and a full disk."""

import errno
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from ...data_manifests import InputError
from ..store.backends import Backend
from ..store.folder import writing
from ..store.leases import claim
from .rewriting import size

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
RECEIPT_MB = 2  # room for the receipt of the largest shard


@dataclass
class Maintenance:
    """One command's work on a store."""

    store: Backend
    dry_run: bool
    check: Callable[[], None] = lambda: None
    """Call this before each deletion. It raises if the command has lost the store's lock."""
    postponed: list[tuple[int, Callable[[], None]]] = field(default_factory=list)

    def attempt(self, rewrite: Callable[[], None], needed_bytes: int) -> None:
        """Taking rows out of a shard needs room for a copy of the rest.

        If the disk is full, the rewrite is postponed so that deletions can free room for it.
        """
        try:
            rewrite()
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            self.postponed.append((needed_bytes, rewrite))

    def finish(self) -> None:
        """Do the postponed rewrites, smallest first. Raises OSError if there is still no room."""
        for _, rewrite in sorted(self.postponed, key=lambda pair: pair[0]):
            rewrite()
        self.postponed.clear()


@contextmanager
def maintenance(store: Backend, dry_run: bool) -> Iterator[Maintenance]:
    """Take the store's lock, unless this is a dry run. Explain a full disk in this block."""
    work = Maintenance(store, dry_run)
    with writing(store.root):
        try:
            with nullcontext() if dry_run else claim(store) as check:
                work.check = check or work.check
                yield work
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            # Shards and pins are replaced one at a time, and a dataset's tables all together.
            pins = (size([pin]) for pin in store.layout.pins.glob("*.json"))
            tables = size(store.layout.datasets.rglob("*.json"))
            needed = max(tables, *pins, *(needed for needed, _ in work.postponed), 0)
            raise InputError(
                f"The disk that holds {store.root} is full, and this command is not finished. "
                "It deleted what it could without writing, and nothing else is lost. Free "
                f"{math.ceil(needed / 1e6) + RECEIPT_MB} MB there, and run it again."
            ) from error
