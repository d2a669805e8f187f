"""`store drop`: remove clips or speakers for good, or a feature's name, or a dataset."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import get_args

from ...data_manifests import UNFINISHED, InputError, suggest, unique_name
from ..digests import DigestMemo
from ..files import read_json, remove, visible, write_json
from ..graph.keys import Part, clip_key
from ..store.clip_tables import Columns, Member, to_columns, to_members
from ..store.datasets import open_history
from ..store.folder import Store
from ..store.leases import claim, running
from ..store.shards import Shard
from ..store.versions import History, Version, migrate
from .references import (
    ClipTable,
    Holder,
    holders,
    referred,
    run_records,
    saved_feature,
    unfinished_ids,
    unreferenced_tables,
)
from .rewriting import examine, remove_if_empty, salvage, set_aside, tidy, with_room
from .tracing import PersonTrace, Record, content_of, trace

Check = Callable[[], None] | None
"""Call before each deletion, to check that we still hold the lock. None in a dry run."""
PARTS: tuple[Part, ...] = get_args(Part)
EVERY_READS = [reads for n in range(len(PARTS) + 1) for reads in combinations(PARTS, n)]


@dataclass
class DropReport:
    store: str
    deleted: bool
    """False in a dry run."""
    clips: dict[str, list[str]] = field(default_factory=dict)
    """Ids by dataset, with those that are the same recording under another name."""
    features: list[str] = field(default_factory=list)
    """As `dataset/name`."""
    datasets: list[str] = field(default_factory=list)
    values: dict[str, int] = field(default_factory=dict)
    """How many clips' values go, by feature key."""
    untraced: int = 0
    """How many of those values belong to no known clip, and so may be the dropped people's."""
    overlapping: dict[str, list[str]] = field(default_factory=dict)
    """Clips that stay, though they share seconds of a recording with those dropped."""
    runs: list[str] = field(default_factory=list)
    """The run folders that were trained on any of it."""
    out_of_reach: list[str] = field(default_factory=list)


def drop(
    store: str | Path,
    *,
    clips: Sequence[str] = (),
    speakers: Sequence[str] = (),
    features: Sequence[str] = (),
    dataset: str | None = None,
    whole_dataset: bool = False,
    keep_untraced: bool = False,
    yes: bool = False,
) -> DropReport:
    """Say what dropping these would remove. With `yes`, remove it.

    Clips and speakers leave every dataset, pin and feature; `dataset` says where their names are
    looked up. Values that belong to no known clip go too, unless `keep_untraced`. Dropping
    `features` or the `whole_dataset` spares what other datasets and pins refer to.
    """
    clips, speakers, features = (
        [n] if isinstance(n, str) else n for n in (clips, speakers, features)
    )
    if bool(clips or speakers) + bool(features) + whole_dataset != 1:
        raise InputError(
            "Say what to drop: --clip and --speaker, or --feature, or --dataset NAME "
            "--whole-dataset."
        )
    if whole_dataset and dataset is None:
        raise InputError("Name the dataset to drop with --dataset.")
    opened = Store(store).require()
    return with_room(
        opened,
        lambda: _drop(Store(opened.root), clips, speakers, features, dataset, keep_untraced, yes),
    )


def _drop(
    opened: Store,
    clips: Sequence[str],
    speakers: Sequence[str],
    features: Sequence[str],
    dataset: str | None,
    keep_untraced: bool,
    yes: bool,
) -> DropReport:
    report = DropReport(str(opened.root), yes)
    with claim(opened) if yes else nullcontext() as check:
        if yes and (leases := running(opened)):
            raise InputError(
                f"Another command is running on {opened.root} ({leases[0].name}), and "
                "could keep what is dropped. Let it finish, or stop it, and run again."
            )
        for path in opened.layout.temporaries() if yes else ():
            remove(path)
        holding = holders(opened)
        for history in (
            History(opened, folder.name) for folder in visible(opened.layout.datasets, "")
        ):
            for path in unreferenced_tables(history):  # a killed command may have left them
                holding.append(Holder("former", path, history.name, ClipTable(read_json(path))))
        if clips or speakers:
            if dataset is not None and dataset not in (known := {h.dataset for h in holding}):
                raise InputError(
                    f"{opened.root} has no dataset '{dataset}'. {suggest(dataset, known)}"
                )
            named = {id for h in holding if dataset in (None, h.dataset) for id in h.table.failed}
            runs = (r for r in run_records(opened).values() if dataset in (None, r.get("dataset")))
            found = trace(
                holding, {*clips}, {*speakers}, dataset, named.union(*map(unfinished_ids, runs))
            )
            _Erasure(opened, holding, found, {*clips}, dataset, keep_untraced).run(report, check)
        else:
            name = open_history(opened.root, dataset).name
            _drop_names(opened, holding, name, features, report, check)
    return report


def _purge(
    store: Store, key: str, should_delete: Callable[[str], bool], check: Check, erase: bool = False
) -> set[str]:
    """Take clips out of a feature's shards and receipts. Gives the keys of those that it held.

    With `erase`, only the proven rows of an unreadable shard stay, since it might hold anything.
    """
    shards = Store(store.root).shards(key)
    index, unreadable = shards.index, {error.path for error in shards.unreadable}
    contents = {shard.path: shard.clips for shard in shards.readable}
    for path in unreadable:
        contents[path] = written[0].clips if (written := Shard.from_receipt(path)) else []
    to_delete = {clip for held in contents.values() for clip in held if should_delete(clip)}
    if check:
        for path, held in contents.items():
            if (erase and path in unreadable) or not to_delete.isdisjoint(held):
                salvage(examine(path), to_delete, check)
        index = Store(store.root).shards(key).index if to_delete else index
        tidy(store, key, lambda clip: clip not in index and not should_delete(clip))
        remove_if_empty(store, key)
    return to_delete


def _possible_reads(store: Store, key: str, holding: list[Holder]) -> list[tuple[Part, ...]]:
    if saved := saved_feature(store, key):
        return [saved.reads]
    known = {tuple(reads) for held in holding for used, reads in held.uses() if used == key}
    return list(known) or EVERY_READS


def _by_dataset(records: Iterable[Record]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for dataset, id in dict.fromkeys(record.name() for record in records):
        ids.setdefault(dataset, []).append(id)
    return ids


def _forget_files(store: Store, is_kept: Callable[[str, str], bool]) -> None:
    """`is_kept` is asked about each path in the digest memo, with its digest."""
    memo = DigestMemo(store.layout.digests)
    if memo.file.exists():
        write_json(memo.file, {p: entry for p, entry in memo.known.items() if is_kept(p, entry[1])})


def _remove_dataset(store: Store, name: str) -> None:
    """Its newest version goes last: until then, it can be dropped again."""
    history = History(store, name)
    for path in (path for path, run in run_records(store).items() if run.get("dataset") == name):
        path.unlink()
    for number in history.numbers()[:-1]:
        remove(history.path(number).parent)
    for path in unreferenced_tables(history):
        path.unlink()
    # One rename takes the rest away. If the deletion is killed, `gc` and `drop` finish it.
    hidden = store.root / f".{unique_name()}{UNFINISHED}"
    remove((store.layout.datasets / name).rename(hidden))


def _rewrite_versions(store: Store, name: str, change: Callable[[Version], Version]) -> None:
    """The one case in which versions change. The newest goes last, so this can be resumed."""
    migrate(store)
    history = History(store, name)
    for number in history.numbers():
        with suppress(FileNotFoundError):  # a killed `gc` leaves an empty folder
            if (changed := change(version := history.version(number))) != version:
                history.write(changed, history.path(number))


@dataclass
class _Erasure:
    """Erases people. Their records are deleted last, so that a killed command can be run again."""

    store: Store
    holding: list[Holder]
    found: PersonTrace
    ids: set[str]
    dataset: str | None
    keep_untraced: bool

    def __post_init__(self) -> None:
        self.names = {record.name() for record in self.found.theirs}
        self.spared_files = {p for record in self.found.others for p in record.clip.files}
        self.files = {p for r in self.found.theirs for p in r.clip.files} - self.spared_files

    def run(self, report: DropReport, check: Check) -> None:
        theirs = self.found.theirs
        report.clips, report.overlapping = _by_dataset(theirs), _by_dataset(self.found.overlapping)
        report.runs = sorted({run for record in theirs if (run := record.holder.run)})
        touched = {record.holder.dataset for record in theirs}
        spared = {
            record.holder.dataset for record in self.found.others if record.holder.kind != "pin"
        }
        report.datasets = sorted((touched - spared).intersection(self.store.dataset_names()))
        sources = sorted({record.holder.table.source for record in theirs} - {""})
        report.out_of_reach = [
            "Their recordings, and their rows in manifests and imported tables"
            + (f" ({', '.join(sources)})" if sources else "")
            + ": remove them, or the next `extract` stores them again.",
            "Run folders, whose snapshots and predictions name them and whose models learned from "
            "them" + (f": {', '.join(report.runs)}." if report.runs else "."),
            "Exports, pages, Prefect's history, and copies or backups of the store.",
        ]
        self._values(report, check)
        if check:
            for path in set_aside(self.store):
                remove(path)
            digests = {digest for record in theirs for digest in record.digests}
            _forget_files(
                self.store,
                lambda path, digest: (
                    path in self.spared_files
                    or (self.keep_untraced and path not in self.files and digest not in digests)
                ),
            )
            self._runs()
            self._tables(check, report.datasets)

    def _values(self, report: DropReport, check: Check) -> None:
        # Pins share their tables, and with them the very same clips.
        both = (self.found.theirs, self.found.others)
        sides = [{id(record.clip): record for record in side}.values() for side in both]

        @cache
        def keys(*every: tuple[Part, ...]) -> list[set[str]]:
            return [{clip_key(e, r.clip, r.digests) for e in every for r in side} for side in sides]

        for key in self.store.feature_keys():
            # Others may have the same key: what is computed from a sentence's text alone, say.
            theirs, spared = keys(*_possible_reads(self.store, key, self.holding))

            def should_delete(
                clip: str, theirs: set[str] = theirs, spared: set[str] = spared
            ) -> bool:
                return clip not in spared and (clip in theirs or not self.keep_untraced)

            if to_delete := _purge(self.store, key, should_delete, check, erase=True):
                report.values[key] = len(to_delete)
                report.untraced += len(to_delete - theirs)

    def _names_them(self, dataset: str, id: str) -> bool:
        return (dataset, id) in self.names or (id in self.ids and self.dataset in (None, dataset))

    def _runs(self) -> None:
        words = self.ids | {id for _, id in self.names} | {Path(path).name for path in self.files}
        for path, run in run_records(self.store).items():
            name = run.get("dataset", "")
            kept = {
                "failed": [f for f in run.get("failed", ()) if not self._names_them(name, f["id"])],
                "waiting": [id for id in run.get("waiting", ()) if not self._names_them(name, id)],
                "notes": [n for n in run.get("notes", ()) if not any(w in n for w in words)],
            }
            if not run:
                path.unlink()
            elif changed := {
                key: items for key, items in kept.items() if items != run.get(key, [])
            }:
                write_json(path, run | changed, indent=2)

    def _tables(self, check: Callable[[], None], emptied: list[str]) -> None:
        """Whatever bears the names that were given goes last."""
        theirs = {record.content() for record in self.found.theirs}
        asked = {record.holder.dataset for record in self.found.asked}

        def without_them(table: Columns) -> list[Member]:
            return [m for m in to_members(table) if content_of(m.clip, m.digests) not in theirs]

        for name in sorted({held.dataset for held in self.holding}, key=asked.__contains__):
            for pin in (
                held for held in self.holding if held.kind == "pin" and held.dataset == name
            ):
                check()
                self._erase_from_pin(pin, without_them(pin.table.saved))
            check()
            if name in emptied:
                _remove_dataset(self.store, name)
            else:
                self._erase_from_versions(name, without_them)

    def _failures_of_others(self, dataset: str, failed: dict[str, str]) -> dict[str, str]:
        return {id: why for id, why in failed.items() if not self._names_them(dataset, id)}

    def _erase_from_pin(self, pin: Holder, members: list[Member]) -> None:
        failed = self._failures_of_others(pin.dataset, pin.table.failed)
        if not members:
            pin.path.unlink(missing_ok=True)
        elif (len(members), failed) != (len(pin.table.clips), pin.table.failed):
            table = to_columns(members) | {"failed": failed, "source": pin.table.source}
            with suppress(FileNotFoundError):
                write_json(pin.path, read_json(pin.path) | {"table": table})

    def _erase_from_versions(
        self, name: str, without_them: Callable[[Columns], list[Member]]
    ) -> None:
        history = History(self.store, name)

        @cache
        def rewritten(part: str) -> list[str]:
            members = without_them(table := history.table(part))
            return (
                [part] if len(members) == len(table["origins"]) else history.write_tables(members)
            )

        def erased(version: Version) -> Version:
            tables, former = (
                [new for part in parts for new in rewritten(part)]
                for parts in (version.tables, version.former)
            )
            failed = self._failures_of_others(name, version.failed)
            return replace(version, tables=tables, former=former, failed=failed)

        _rewrite_versions(self.store, name, erased)
        named = {record.holder.path for record in self.found.asked}
        for path in sorted(unreferenced_tables(history), key=named.__contains__):
            path.unlink()


def _drop_names(
    store: Store,
    holding: list[Holder],
    dataset: str,
    names: Sequence[str],
    report: DropReport,
    check: Check,
) -> None:
    """Some features of a dataset or, with no names, all of it. `store gc` ends a killed call."""
    own = [held for held in holding if held.dataset == dataset and held.kind != "pin"]
    current, rest = own[0], [held for held in holding if held not in own]
    for name in names:
        if name not in current.features:
            known = suggest(name, current.features)
            raise InputError(f"Dataset '{dataset}' has no feature '{name}'. {known}")
    going = {name: current.features[name] for name in names or current.features}
    history = History(store, dataset)
    versions = [history.version(n) for n in history.numbers() if history.path(n).exists()]
    named = [(name, feature) for version in versions for name, feature in version.features.items()]
    keys = {f.key for name, feature in named if name in going for f in feature.with_earlier}
    staying = {
        f.key: f
        for name, feature in named
        if names and name not in going
        for f in feature.with_earlier
    }
    used = referred([*rest, *(replace(held, features=staying) for held in own)])
    report.features = [f"{dataset}/{name}" for name in going]
    if not names:
        report.datasets = [dataset]
        report.clips = {dataset: [clip.id for clip, _ in current.table.clips]}
    pins = [h for h in rest if h.dataset == dataset and any(key in keys for key, _ in h.uses())]
    report.runs = sorted({str(pin.run) for pin in pins})
    if pins:
        report.out_of_reach = [f"The values that these runs pin: {', '.join(report.runs)}."]
    reads = {key: _possible_reads(store, key, holding) for key in store.feature_keys()}
    if check and names:

        def without_names(version: Version) -> Version:
            return replace(
                version, features={n: f for n, f in version.features.items() if n not in going}
            )

        _rewrite_versions(store, dataset, without_names)
    elif check:
        files = set().union(*(held.table.files for held in own))
        files.difference_update(*(held.table.files for held in rest))
        _forget_files(store, lambda path, _: path not in files)
        _remove_dataset(store, dataset)
    for key in (key for key in reads if key in keys or not names):
        ours = {clip for held in own for parts in reads[key] for clip in held.table.keys(parts)}
        ours -= used.get(key, set())
        if ours and (to_delete := _purge(store, key, ours.__contains__, check)):
            report.values[key] = len(to_delete)
