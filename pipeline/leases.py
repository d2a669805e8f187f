"""How a running extraction tells `store gc` which features it is using."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from .files import read_json, unique_name, write_json
from .store import Store

RENEW_SECONDS = 30
# A killed run leaves its lease behind. This also allows for clocks that differ between machines.
EXPIRY_SECONDS = 600


@contextmanager
def lease(store: Store, keys: Iterable[str]) -> Iterator[None]:
    path, over = store.root / "leases" / f"{unique_name()}.json", threading.Event()

    def renew() -> None:
        while not over.wait(RENEW_SECONDS):
            with suppress(OSError):
                path.touch()

    with suppress(OSError):  # a store that cannot be written to cannot be cleaned either
        write_json(path, sorted(keys))
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        with suppress(OSError):
            path.unlink()


def leased_keys(store: Store) -> set[str]:
    keys: set[str] = set()
    for path in store.root.glob("leases/*.json"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime < EXPIRY_SECONDS:
                keys.update(read_json(path))
    return keys
