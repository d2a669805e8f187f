"""Making a change visible to readers, as a dataset's next version."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from .changes import Outcome
from .versions import Contents, History, migrate

Changed = TypeVar("Changed", bound=Outcome)


def newest_contents(history: History) -> tuple[int | None, Contents]:
    """The newest version's number and contents. A new dataset gives None and empty contents."""
    found = history.newest(lambda version: (version.number, history.contents(version)))
    return found or (None, Contents())


def publish(
    history: History,
    command: str,
    change: Callable[[Contents], Changed],
    seen: tuple[int | None, Contents] | None = None,
) -> Changed:
    """Apply a change to the newest version, and again whenever another run gets there first.

    The caller holds a lease. `seen` is a version that it has read, and need not read again.
    """
    while True:
        is_current = seen and [seen[0]] == (history.numbers()[-1:] or [None])
        number, before = seen if seen and is_current else newest_contents(history)
        outcome = change(before)
        after = outcome.contents
        if _same(before, after, number) or (number is None and not after.members):
            return outcome
        migrate(history.store)
        following = 1 if number is None else max(number, 1) + 1  # a migration makes 0 into 1
        if history.append(following, after, command, outcome.counts()):
            return outcome


def _same(before: Contents, after: Contents, number: int | None) -> bool:
    def essentials(side: Contents) -> object:
        keys = {name: feature.key for name, feature in side.features.items()}
        return [member[:2] for member in side.members], keys, side.failed

    # What format 1 does not record is no reason to migrate a store, which may be read-only.
    if number == 0:
        return essentials(before) == essentials(after)
    return before == replace(after, source=before.source)
