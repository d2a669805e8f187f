"""`store copy`: datasets from one store into another, each in a folder or in object storage."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...data_manifests import InputError, atomic_write, check_among
from ..files import write_json
from ..graph.feature import every_version
from ..graph.identity import digest_of
from ..importing.storing import ImportedValues
from ..store.backends import Backend, open_backend
from ..store.changes import Outcome, newest_contents, publish
from ..store.datasets import check_name
from ..store.erasures import erased_among, erasures_of, remember_erasure
from ..store.folder import writing
from ..store.layout import receipt_path, spec_path
from ..store.leases import lease
from ..store.shards import Result, Shard, file_checksum, write_shard
from ..store.versions import Contents, History
from .merging import Merge, Side
from .rewriting import examine

AT_ONCE = 4
Progress = Callable[[str, int, int], None]


@dataclass
class CopyReport:
    source: str
    destination: str
    datasets: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each dataset's number of `clips` in the destination, `added` and `relabelled`."""
    relabelled: dict[str, list[str]] = field(default_factory=dict)
    """By dataset, the clips whose labels in the destination were replaced by the source's."""
    updated: list[str] = field(default_factory=list)
    """The features that got a newer version or more imported values, as `dataset/name`."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many erased clips were not copied, by the file in `erased/` that lists them."""
    still_held: dict[str, list[str]] = field(default_factory=dict)
    """The clips that were erased elsewhere and are still in the destination, by dataset."""
    shards: int = 0
    bytes: int = 0
    """The total size of the shards that were sent."""


def copy(
    source: str | Path,
    destination: str | Path,
    datasets: Sequence[str] | None = None,
    progress: Progress = lambda step, done, total: None,
) -> CopyReport:
    """Add the newest version of some datasets, or of all, to another store.

    If the stores disagree about any of these datasets, nothing is written. Only values that the
    destination lacks are sent, and a dataset changes there once all of them have arrived.
    """
    report = CopyReport(str(source), str(destination))
    with open_backend(source) as origin, open_backend(destination) as target, ExitStack() as stack:
        if target.root.resolve().is_relative_to(origin.require().root.resolve()):
            raise InputError(f"{destination} is the store {source}, or lies in it.")
        # A lease waits for a running `drop`, so nothing is read before the leases are held.
        stack.enter_context(lease(origin, origin.feature_keys()))
        known = origin.dataset_names()
        for name in datasets or ():
            check_among(name, known, f"{source} has no dataset")
        stack.enter_context(writing(destination))
        stack.enter_context(lease(target.create(), target.feature_keys()))
        names = [check_name(name, "dataset") for name in dict.fromkeys(datasets or known)]
        copies = [_DatasetCopy(origin, target, name, report, progress) for name in names]
        for dataset in copies:
            dataset.merge(newest_contents(dataset.history)[1])  # this raises if they disagree
        for digests in erasures_of(origin).values():
            remember_erasure(target, digests)
        for dataset in copies:
            dataset.run()
        target.commit()  # the erasures, if the source has no dataset left
        report.still_held = _erased_but_held(target)
    return report


class _DatasetCopy:
    def __init__(
        self, origin: Backend, target: Backend, name: str, report: CopyReport, progress: Progress
    ) -> None:
        self.origin, self.target, self.report, self.progress = origin, target, report, progress
        self.name, self.history = name, History(target, name)
        _, self.theirs = newest_contents(History(origin, name))
        self.ours, self.left_out = Contents(), {}
        self._repair_tables()

    def _repair_tables(self) -> None:
        """A table is named by its checksum, so the source's can replace a damaged one."""
        for path in self.origin.layout.tables(self.name).glob("[!.]*.json"):
            ours = self.target.layout.tables(self.name) / path.name
            if ours.exists() and ours.stat().st_size < path.stat().st_size:
                with atomic_write(ours) as temporary:
                    shutil.copyfile(path, temporary)

    def merge(self, ours: Contents) -> Merge:
        erasures = erasures_of(self.origin) | erasures_of(self.target)
        self.ours, self.left_out = ours, erased_among(self.theirs.members, erasures)
        offered = [member for member in self.theirs.members if member.clip.id not in self.left_out]
        source = Side(self.origin, replace(self.theirs, members=offered))
        return Merge(self.name, source, Side(self.target, ours))

    def run(self) -> None:
        features = every_version(self.theirs.features.values()).values()
        keys = {check_name(key, "feature") for f in features for key in (f.key, *f.kept)}
        command = f"copy from {self.report.source}"
        with lease(self.target, keys), ExitStack() as leases:
            outcome = publish(self.history, command, send := partial(self._send, leases))
            while not self.target.commit():
                outcome = publish(self.history, command, send)
        self._report(outcome)

    def _send(self, leases: ExitStack, ours: Contents) -> Outcome:
        """Send the values that the destination's next version needs, and give that version."""
        self.target.refresh()
        merge = self.merge(ours)
        features = merge.outcome.contents.features
        for feature in every_version(features.values()).values():
            if merge.lacking.get(feature.key):
                path = spec_path(self.target.layout.features / feature.key)
                write_json(path, feature.to_json(), indent=2)
                self.target.send([path])
        parts: dict[Shard, set[str]] = defaultdict(set)
        for key, clips in merge.lacking.items():
            for clip in clips:
                parts[self.origin.shards(key).index[clip][0]].add(clip)
        with ThreadPoolExecutor(AT_ONCE) as threads:
            send = partial(_send_shard, self.origin, self.target)
            for done, size in enumerate(threads.map(send, parts, parts.values()), 1):
                self.report.shards += 1
                self.report.bytes += size
                self.progress(self.name, done, len(parts))
        for name in merge.imports:
            values = ImportedValues(merge.members, partial(merge.imported_rows, name))
            features[name] = leases.enter_context(values.stored(self.target, features[name]))
        return merge.outcome

    def _report(self, outcome: Outcome) -> None:
        report, name, after = self.report, self.name, outcome.contents
        report.datasets[name] = {"clips": len(after.members), **outcome.counts()}
        if outcome.relabelled:
            report.relabelled[name] = outcome.relabelled
        changed = (n for n, f in self.ours.features.items() if f.key != after.features[n].key)
        report.updated += [f"{name}/{feature}" for feature in changed]
        for file in self.left_out.values():
            report.left_out[file] = report.left_out.get(file, 0) + 1


def _erased_but_held(store: Backend) -> dict[str, list[str]]:
    if not (erasures := erasures_of(store)):
        return {}
    contents = ((name, newest_contents(History(store, name))[1]) for name in store.dataset_names())
    found = {name: list(erased_among(newest.members, erasures)) for name, newest in contents}
    return {name: ids for name, ids in found.items() if ids}


def _send_shard(origin: Backend, target: Backend, shard: Shard, clips: set[str]) -> int:
    """Send these clips' values and no others, since a shard may also hold other people's."""
    origin.fetch([shard.path])
    found, folder = examine(shard.path), target.layout.features / shard.path.parent.name
    if found.cause:
        raise InputError(
            f"The source's shard {shard.path.relative_to(origin.root)} is damaged ({found.cause}), "
            "so its dataset was not copied. Run `emofeat store verify` where it was made."
        )
    own = Shard(shard.path)
    if clips == set(own.clips):
        with atomic_write(path := folder / shard.path.name) as temporary:
            shutil.copyfile(shard.path, temporary)
            if file_checksum(temporary) != found.checksum:
                raise InputError(f"{path} did not arrive as it was sent. Copy again.")
        Shard(path).write_receipt(found.checksum)
    else:
        results = {c: Result(own.read(n)) for n, c in enumerate(own.clips) if c in clips}
        name = f"{shard.path.stem[:40]}-{digest_of(sorted(clips))[:12]}"
        path = write_shard(folder, results, found.provenance, name)
    size = path.stat().st_size
    target.send([path, receipt_path(path)])
    origin.evict(shard.path)
    target.evict(path)
    return size
