"""`store copy`: datasets from one store into another, each in a folder or in object storage."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from ...data_manifests import InputError, atomic_write, counted, some, suggest
from ...data_manifests.manifests import PATH_COLUMNS
from ..files import write_json
from ..graph.identity import digest_of
from ..graph.keys import clip_key
from ..store.changes import Outcome, name_features
from ..store.datasets import check_name
from ..store.folder import writing
from ..store.layout import receipt_path, spec_path
from ..store.leases import lease
from ..store.places import Place, open_place
from ..store.publishing import newest_contents, publish
from ..store.shards import Result, Shard, file_checksum, write_shard
from ..store.versions import Contents, History
from .rewriting import examine

AT_ONCE = 4


@dataclass
class CopyReport:
    source: str
    destination: str
    datasets: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each, its `clips` in the destination, and how many were added, relabelled or replaced."""
    shards: int = 0
    bytes: int = 0
    """What was sent."""


def copy(
    source: str | Path,
    destination: str | Path,
    datasets: Sequence[str] | None = None,
    progress: Callable[[str, int, int], None] = lambda step, done, total: None,
) -> CopyReport:
    """Merge the newest version of some datasets, or of all, into another store.

    Only values that it lacks are sent. A dataset changes there once all of them have arrived.
    """
    report = CopyReport(str(source), str(destination))
    with open_place(source) as origin, open_place(destination) as target:
        known = origin.require().dataset_names()
        if target.root.resolve().is_relative_to(origin.root.resolve()):
            raise InputError(f"{destination} is the store {source}, or lies in it.")
        for name in (name for name in datasets or () if name not in known):
            raise InputError(f"{source} has no dataset '{name}'. {suggest(name, known)}")
        with writing(destination):
            target.create()
            for name in dict.fromkeys(datasets or known):
                _copy_dataset(origin, target, check_name(name, "dataset"), report, progress)
    return report


def _copy_dataset(
    origin: Place,
    target: Place,
    name: str,
    report: CopyReport,
    progress: Callable[[str, int, int], None],
) -> None:
    _, theirs = newest_contents(History(origin, name))
    wanted, history = _clip_keys(theirs), History(target, name)
    with lease(origin, wanted), lease(target, wanted):
        merge = partial(_merged, target, name, theirs)
        merge(newest_contents(history)[1], promised=True)  # refuses before anything is sent
        parts = [part for key in wanted for part in _lacking(origin, target, key, wanted[key])]
        for feature in (f for named in theirs.features.values() for f in named.with_earlier):
            if any(shard.path.parent.name == feature.key for shard, _ in parts):
                write_json(
                    path := spec_path(target.layout.features / feature.key),
                    asdict(feature),
                    indent=2,
                )
                target.send([path])
        with ThreadPoolExecutor(AT_ONCE) as threads:
            for done, size in enumerate(threads.map(lambda p: _send(origin, target, *p), parts), 1):
                report.shards, report.bytes = report.shards + 1, report.bytes + size
                progress(name, done, len(parts))
        target.refresh()
        while True:
            before = history.numbers()
            outcome = publish(history, f"copy from {report.source}", merge)
            if history.numbers() == before or target.send_version(history):
                break
    report.datasets[name] = {"clips": len(outcome.contents.members), **outcome.counts()}


def _clip_keys(contents: Contents) -> dict[str, set[str]]:
    """By feature key. Face tracks and the like come too, so that nothing is detected again."""
    features = [version for named in contents.features.values() for version in named.with_earlier]
    uses = {f.key: f.reads for f in features} | {
        k: tuple(r) for f in features for k, r in f.kept.items()
    }
    keys = {
        reads: {clip_key(reads, member.clip, member.digests) for member in contents.members}
        for reads in set(uses.values())
    }
    return {check_name(key, "feature"): keys[reads] for key, reads in uses.items()}


def _lacking(
    origin: Place, target: Place, key: str, clips: set[str]
) -> list[tuple[Shard, set[str]]]:
    """The source's shards that hold values which the destination lacks, and those clips."""
    shards, found = origin.shards(key), defaultdict(set)
    for clip in clips - target.shards(key).index.keys():
        if clip in shards:
            found[shards.index[clip][0]].add(clip)
        else:
            shards.check_absent(clip)
    return list(found.items())


def _send(origin: Place, target: Place, shard: Shard, clips: set[str]) -> int:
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
    origin.forget(shard.path)
    target.forget(path)
    return size


def _merged(
    target: Place, name: str, theirs: Contents, ours: Contents, promised: bool = False
) -> Outcome:
    """Our clips and theirs. Where both have a clip, their labels are taken."""
    old, new = ({m.clip.id: m for m in side.members} for side in (ours, theirs))
    for member in (*ours.members, *ours.former):
        if (other := new.get(member.clip.id)) and other.clip.path != member.clip.path:
            if member.digests.video not in (other.digests.video, ""):
                raise InputError(
                    f"In dataset '{name}', the id '{other.clip.id}' is {other.clip.path} in the "
                    f"source and {member.clip.path} in the destination. Copy to another store."
                )
            if other.clip.id in old and other.digests == member.digests:  # our paths stay
                paths = {field: getattr(member.clip, field) for field in PATH_COLUMNS}
                new[other.clip.id] = member._replace(clip=replace(other.clip, **paths))
    members = old | new
    former = {m.clip.id: m for m in (*theirs.former, *ours.former) if m.clip.id not in members}
    failed = {id: why for id, why in ours.failed.items() if id not in new} | theirs.failed
    source = ours.source or theirs.source
    outcome = Outcome(
        Contents([*members.values()], ours.features, failed, [*former.values()], source)
    )
    outcome.compare(old, new)
    name_features(target, outcome, theirs.features, new if promised else ())
    for feature, ids in outcome.stranded.items():
        raise InputError(
            f"Dataset '{name}' has '{feature}' with other settings in the destination, and the "
            f"copy would take it from {counted(len(ids), 'clip')} ({some(ids)}). Copy to another "
            "store, or extract it alike in both."
        )
    return outcome
