"""`store log` and `store restore`: a dataset's versions, and bringing one back."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...data_manifests import InputError
from ..store.changes import Outcome, newest_contents, publish
from ..store.datasets import open_history
from ..store.folder import writing
from ..store.leases import lease
from ..store.versions import Contents


@dataclass
class LogEntry:
    version: int
    time: str
    command: str
    changes: dict[str, int]
    """How many clips were added, removed, relabelled, replaced by other bytes, or erased."""
    features: list[str]
    """The names that this version added or pointed at other values."""


def log(store: str | Path, dataset: str | None = None) -> list[LogEntry]:
    """A dataset's versions, oldest first. `store gc` removes those older than 30 days."""
    history, entries, before = open_history(store, dataset), [], {}
    for number in history.numbers():
        try:
            version = history.version(number)
        except FileNotFoundError:
            continue
        except InputError:
            entries.append(LogEntry(number, "", "damaged", {}, []))
            continue
        keys = {name: feature.key for name, feature in version.features.items()}
        changed = [name for name, key in keys.items() if before.get(name) != key]
        entries.append(LogEntry(number, version.time, version.command, version.changes, changed))
        before = keys
    return entries


def restore(store: str | Path, version: int, dataset: str | None = None) -> LogEntry:
    """Make a new version that holds what an earlier one did."""
    history = open_history(store, dataset)
    with lease(history.store, ()), writing(history.store.root):
        if version not in history.numbers() or not history.path(version).exists():
            raise InputError(
                f"Dataset '{history.name}' has no version {version}. See `emofeat store log`."
            )
        wanted = history.contents(history.version(version))
        try:
            seen = newest_contents(history)
        except InputError:  # the newest version is damaged, and is what this replaces
            seen = history.numbers()[-1], Contents()
        publish(history, f"restore {version}", partial(_restored, wanted), seen)
    return log(store, dataset)[-1]


def _restored(wanted: Contents, before: Contents) -> Outcome:
    old, new = ({member.clip.id: member for member in side.members} for side in (before, wanted))
    former = {m.clip.id: m for m in (*wanted.former, *before.former, *before.members)}
    outcome = Outcome(replace(wanted, former=[m for id, m in former.items() if id not in new]))
    outcome.removed = [id for id in old if id not in new]
    outcome.compare(old, new)
    return outcome
