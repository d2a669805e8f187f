"""`store verify`: find damage, and leave the store so that the next extraction repairs it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...data_manifests import InputError
from ..files import write_json
from ..store.folder import Store
from ..store.layout import spec_path
from ..store.leases import claim
from .references import Reference, find_references, names_of, saved_feature
from .rewriting import examine, salvage, size, trim_receipts


@dataclass
class Fault:
    path: str
    cause: str
    lost: int = 0
    """How many clips' values have no good copy."""


@dataclass
class Loss:
    """The clips of a dataset whose values of one feature were stored, and are gone."""

    dataset: str
    feature: str
    clips: list[str]
    imported: bool
    """`extract` cannot recompute an imported feature, so its source must be imported again."""


@dataclass
class VerifyReport:
    store: str
    shards: int = 0
    bytes: int = 0
    faults: list[Fault] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    never_extracted: dict[str, int] = field(default_factory=dict)
    """The number of such clips, by `dataset/feature`. They are not a fault."""
    notes: list[str] = field(default_factory=list)


def verify(store: str | Path, *, repair: bool = True) -> VerifyReport:
    """Check every shard against its checksums, and every receipt against the shards.

    With `repair`, the good rows of a damaged shard are copied to a new one and the file is set
    aside, so that the next extraction computes just what was lost.
    """
    opened, unread = Store(store).require(), {}
    report = VerifyReport(str(opened.root))
    references = find_references(opened, unread)
    report.faults += [Fault(str(path), message) for path, message in unread.items()]
    checks = {key: _Check(opened, key, references, report) for key in opened.feature_keys()}
    for ref in references:
        if ref.kind == "dataset":
            _report_losses(ref, checks, report)
        elif ref.kind == "pin":
            pinned = ((name, checks[f.key]) for name, f in ref.features.items() if f.key in checks)
            if any(check.lost.intersection(ref.keys(name)) for name, check in pinned):
                report.notes.append(f"The run {ref.run} was trained on values that are lost.")
    if repair and (to_repair := [check for check in checks.values() if check.needs_repair()]):
        try:
            with claim(opened) as check_claim:
                for check in to_repair:
                    check.repair(check_claim, forget=not unread)
        except (InputError, OSError) as error:
            if report.faults:
                report.notes.append(f"The damage could not be set aside for `extract`: {error}")
    return report


def _report_losses(dataset: Reference, checks: dict[str, _Check], report: VerifyReport) -> None:
    for name, feature in dataset.features.items():
        versions = [checks[f.key] for f in feature.with_earlier if f.key in checks]
        good = set().union(*(check.good for check in versions))
        lost = set().union(*(check.lost for check in versions)) - good
        keys, members = dataset.keys(name), dataset.table.members
        if ids := [m.clip.id for m, key in zip(members, keys, strict=True) if key in lost]:
            report.losses.append(Loss(dataset.dataset, name, ids, feature.kind == "imported"))
        if absent := sum(key not in good for key in keys) - len(ids):
            report.never_extracted[f"{dataset.dataset}/{name}"] = absent


class _Check:
    """Checks one feature. Reading takes no lock, so runs and `store gc` go on meanwhile."""

    def __init__(self, store: Store, key: str, refs: list[Reference], report: VerifyReport) -> None:
        self.store, self.key = store, key
        shards = store.shards(key)
        # Receipts come first, so that the shard that replaced a missing one is seen below.
        self.missing = shards.missing()
        examined = shards.open_each(examine)
        report.shards += len(examined)
        report.bytes += size(found.path for found in examined)
        self.good = {clip for found in examined for clip in found.good}
        self.to_repair = [found for found in examined if found.cause or not found.has_receipt]

        self.lost: set[str] = set()
        damaged = [(found.path, found.cause, found.written) for found in self.to_repair]
        for path, cause, written in damaged + [(s.path, "", s) for s in self.missing]:
            lost = set(written.clips if written else ()) - self.good
            self.lost |= lost
            if cause or lost:
                aside = (store.layout.damaged / key / path.name).exists()
                cause = cause or ("it was damaged, and set aside" if aside else "it is missing")
                report.faults.append(Fault(str(path), cause, len(lost)))

        self.spec = None
        if self.good and not saved_feature(store, key) and shards.paths():
            known = (f for ref in refs for f in ref.features.values() if f.key == key)
            if spec := next(known, None):
                report.faults.append(Fault(str(spec_path(shards.folder)), "it cannot be read"))
                self.spec = spec

    def needs_repair(self) -> bool:
        return bool(self.to_repair or self.missing or self.spec)

    def repair(self, check_claim: Callable[[], None], forget: bool) -> None:
        """With `forget`, a loss that no extraction would make up for is not reported again."""
        shards = self.store.shards(self.key)
        for found in self.to_repair:
            with suppress(FileNotFoundError):  # another command got there first
                if found.cause:
                    salvage(found, (), check_claim, self.store.layout.damaged / self.key)
                elif found.written and found.path.exists():
                    found.written.write_receipt(found.checksum)
        if self.spec and shards.paths():
            write_json(spec_path(shards.folder), self.spec.to_json(), indent=2)
        if forget:
            named = names_of(self.key, find_references(self.store))
            wanted = {k for ref, name in named for k in ref.keys(name)}
            index = Store(self.store.root).shards(self.key).index
            check_claim()
            trim_receipts(self.store, self.key, lambda clip: clip in wanted and clip not in index)
