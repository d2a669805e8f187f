"""Deleting on a full disk, where taking rows out of a shard needs room for a copy of the rest."""

import errno
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...data_manifests import InputError
from ..store.folder import Store, writing
from .rewriting import size

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
RECEIPT_MB = 2  # room for the receipt of the largest shard


class Rewrites:
    """Postpones the rewrites that find the disk full, so that deletions can free room for them."""

    def __init__(self) -> None:
        self.postponed: list[tuple[int, Callable[[], None]]] = []

    def attempt(self, rewrite: Callable[[], None], needed_bytes: int) -> None:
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
def rewriting(store: Store) -> Iterator[Rewrites]:
    """If the disk is full in this block, say how much room the command needs."""
    rewrites = Rewrites()
    with writing(store.root):
        try:
            yield rewrites
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            # Shards and pins are replaced one at a time, and a dataset's tables all together.
            pins = (size([pin]) for pin in store.layout.pins.glob("*.json"))
            tables = size(store.layout.datasets.rglob("*.json"))
            needed = max(tables, *pins, *(needed for needed, _ in rewrites.postponed), 0)
            raise InputError(
                f"The disk that holds {store.root} is full, and this command is not finished. "
                "It deleted what it could without writing, and nothing else is lost. Free "
                f"{math.ceil(needed / 1e6) + RECEIPT_MB} MB there, and run it again."
            ) from error
