"""Leases and claims: how runs and deleting commands avoid each other without file locks.

A run writes a lease and then looks for a claim. `store gc`, `drop` and `verify` write a claim and
then look for leases. Whichever is second sees the other: a run waits for the claim to end before
it plans, and a claimant leaves alone what is leased.
"""

import logging
import os
import platform
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ...data_manifests import InputError, unique_name
from ..files import read_json, visible, write_json
from ..graph.identity import digest_of
from .folder import Store

RENEW_SECONDS = 30
# For processes killed on another machine. This also allows for clocks that differ between machines.
EXPIRY_SECONDS = 600
POLL_SECONDS = 0.05
LEASE, CLAIM = ".json", ".claim"


@cache
def _machine() -> str:
    """Identifies a process-id namespace. Containers with one host name still differ."""
    parts = [platform.node()]
    with suppress(OSError):
        parts += [Path("/proc/self/ns/pid").readlink().name]
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text().strip()]
    return digest_of(parts)[:16]


class _LeaseFile:
    """A file in `leases/` that is renewed while its process lives."""

    def __init__(self, store: Store, suffix: str, keys: Iterable[str] = ()) -> None:
        self.path = store.layout.leases / f"{unique_name()}.{_machine()}.{os.getpid()}{suffix}"
        self.keys = sorted(keys)
        self.renewed, self.lapsed = time.time(), False
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> _LeaseFile:
        self._thread.start()
        return self

    def write(self) -> None:
        if self.keys:
            write_json(self.path, {"keys": self.keys})
        else:  # an empty file can be made on a full disk
            self.path.parent.mkdir(exist_ok=True)
            self.path.touch()

    def is_still_held(self) -> bool:
        """False once others may have seen this lease expire, as after a laptop slept."""
        self.lapsed |= time.time() - self.renewed > EXPIRY_SECONDS / 2
        return not self.lapsed

    def _renew(self) -> None:
        while not self._over.wait(RENEW_SECONDS):
            with suppress(OSError):
                self.is_still_held()
                self.write()
                self.renewed = time.time()

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        with suppress(OSError):
            self.path.unlink()


def _live(path: Path) -> dict[str, Any] | None:
    """A lease's content if its process may be alive, else None. An unreadable lease is empty."""
    import psutil

    try:
        if time.time() - path.stat().st_mtime >= EXPIRY_SECONDS:
            return None
        machine, _, pid = path.stem.partition(".")[2].partition(".")
        if machine == _machine() and psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE:
            return None
        return dict(read_json(path)) if path.stat().st_size else {"keys": []}
    except FileNotFoundError, psutil.NoSuchProcess:
        return None
    except ValueError, KeyError, TypeError, psutil.AccessDenied:
        return {}


def _held(store: Store, suffix: str) -> dict[Path, dict[str, Any]]:
    paths = visible(store.layout.leases, suffix)
    return {path: record for path in paths if (record := _live(path)) is not None}


def _wait_for_claims(store: Store) -> None:
    next_warning = time.monotonic() + 2
    while claims := _held(store, CLAIM):
        if time.monotonic() > next_warning:
            message = "Waiting for `emofeat store gc`, `drop` or `verify` to finish (%s)."
            logging.getLogger(__name__).warning(message, next(iter(claims)))
            next_warning += EXPIRY_SECONDS
        time.sleep(POLL_SECONDS * random.SystemRandom().uniform(0.5, 1.5))


@contextmanager
def lease(store: Store, keys: Iterable[str]) -> Iterator[None]:
    """Nothing of these features is deleted, and no clip is dropped, while this is held."""
    with _LeaseFile(store, LEASE, keys) as record:
        with suppress(OSError):  # a store that cannot be written to cannot be cleaned either
            record.write()
        _wait_for_claims(store)
        yield


@contextmanager
def claim(store: Store) -> Iterator[Callable[[], None]]:
    """The exclusive right to delete. Yields a function to call before each deletion."""

    def check() -> None:
        if not record.is_still_held():
            raise InputError(
                f"This command stood still for minutes, and {store.root} may have changed since. "
                "The store is intact; run it again."
            )

    while True:
        _wait_for_claims(store)
        with _LeaseFile(store, CLAIM) as record:
            record.write()
            if _held(store, CLAIM).keys() == {record.path}:
                yield check
                return
            if _live(record.path) is None:
                raise InputError(
                    f"The clock of the machine that holds {store.root} is more than "
                    f"{EXPIRY_SECONDS} s behind this one's, so running extractions cannot be told "
                    "from dead ones. Set the clocks."
                )
        time.sleep(POLL_SECONDS * random.SystemRandom().random())


def running(store: Store) -> list[Path]:
    """The leases of the runs that are using the store."""
    return list(_held(store, LEASE))


def leased_keys(store: Store) -> set[str]:
    records = _held(store, LEASE).values()
    return {key for record in records for key in record.get("keys", store.feature_keys())}


def expired(store: Store) -> list[Path]:
    """The leases and claims of processes that were killed."""
    paths = (path for suffix in (LEASE, CLAIM) for path in visible(store.layout.leases, suffix))
    return [path for path in paths if _live(path) is None]
