"""Erasing clips and speakers from every dataset, version, pin and feature."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from ....data_manifests import check_among
from ...files import read_json, remove, write_json
from ...graph.keys import Part, clip_key
from ...store.clip_tables import Member, to_columns, to_members
from ...store.erasures import erasure_digest, remember_erasure, stretch_of
from ...store.versions import History, Version
from ..maintenance import Maintenance
from ..records import run_records
from ..references import Reference, unreferenced_tables
from ..rewriting import set_aside
from . import deleting
from .deleting import DropReport
from .tracing import Record, trace


def _by_dataset(records: Iterable[Record]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for dataset, id in dict.fromkeys(record.name() for record in records):
        ids.setdefault(dataset, []).append(id)
    return ids


@dataclass
class Erasure:
    """Erases people. Their records are deleted last, so that a killed command can be run again."""

    work: Maintenance
    references: list[Reference]
    ids: set[str]
    speakers: set[str]
    dataset: str | None
    """Where the ids and the speakers are looked up. None means in every dataset."""
    keep_untraced: bool

    def __post_init__(self) -> None:
        self.store, dataset = self.work.store, self.dataset
        if dataset is not None:
            known = {reference.dataset for reference in self.references}
            check_among(dataset, known, f"{self.store.root} has no dataset")
        self.found = trace(self.references, self.ids, self.speakers, dataset, self._unfinished())
        self.names = {record.name() for record in self.found.theirs}
        self.stretches = {record.content() for record in self.found.theirs}
        self.spared_files = {p for record in self.found.others for p in record.clip.files}
        self.files = {p for r in self.found.theirs for p in r.clip.files} - self.spared_files

    def _unfinished(self) -> set[str]:
        """The ids of the clips that failed, or that a run left waiting."""
        ids = {id for r in self.references if self._reaches(r.dataset) for id in r.table.failed}
        for run in run_records(self.store).values():
            if self._reaches(run.get("dataset", "")):
                ids.update([f["id"] for f in run.get("failed", ())], run.get("waiting", ()))
        return ids

    def _reaches(self, dataset: str) -> bool:
        return self.dataset in (None, dataset)

    def run(self, report: DropReport) -> None:
        theirs = self.found.theirs
        report.clips, report.overlapping = _by_dataset(theirs), _by_dataset(self.found.overlapping)
        report.runs = sorted({run for record in theirs if (run := record.reference.run)})
        touched = {record.reference.dataset for record in theirs}
        spared = {r.reference.dataset for r in self.found.others if r.reference.kind != "pin"}
        report.datasets = sorted((touched - spared).intersection(self.store.dataset_names()))
        sources = sorted({origin for record in theirs for origin in record.origins if origin})
        report.out_of_reach = [
            "Their recordings, and their rows in manifests and imported tables"
            + (f" ({', '.join(sources)})" if sources else "")
            + ": remove them, or the next `extract` stores them again.",
            "Run folders, whose snapshots and predictions name them and whose models learned from "
            "them" + (f": {', '.join(report.runs)}." if report.runs else "."),
            "Exports, pages, Prefect's history, and copies or backups of the store.",
        ]
        self._values(report)
        if self.work.dry_run:
            return
        for path in set_aside(self.store):
            remove(path)
        digests = {digest for record in theirs for digest in record.digests}

        def is_kept(path: str, digest: str) -> bool:
            is_theirs = path in self.files or digest in digests
            return path in self.spared_files or (self.keep_untraced and not is_theirs)

        deleting.forget_files(self.store, is_kept)
        self.work.finish()
        # A file that could never be read is known only by its path, which may be a name.
        known = (r for r in theirs if r.digests.video or not r.clip.path)
        remember_erasure(self.store, {erasure_digest(r.clip, r.digests) for r in known})
        self._runs()
        self._tables(report.datasets)

    def _values(self, report: DropReport) -> None:
        # Pins share their tables, and with them the very same clips.
        both = (self.found.theirs, self.found.others)
        sides = [{id(record.clip): record for record in side}.values() for side in both]

        @cache
        def keys(*every: tuple[Part, ...]) -> list[set[str]]:
            return [{clip_key(e, r.clip, r.digests) for e in every for r in side} for side in sides]

        for key in self.store.feature_keys():
            # Others may have the same key: what is computed from a sentence's text alone, say.
            theirs, spared = keys(*deleting.possible_reads(self.store, key, self.references))
            should_delete = partial(self._should_delete, theirs, spared)
            if to_delete := deleting.purge(self.work, key, should_delete, erase=True):
                report.values[key] = len(to_delete)
                report.untraced += len(to_delete - theirs)

    def _should_delete(self, theirs: set[str], spared: set[str], clip: str) -> bool:
        return clip not in spared and (clip in theirs or not self.keep_untraced)

    def _names_them(self, dataset: str, id: str) -> bool:
        return (dataset, id) in self.names or (id in self.ids and self._reaches(dataset))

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
            elif any(items != run.get(key, []) for key, items in kept.items()):
                write_json(path, run | kept, indent=2)

    def _tables(self, emptied: list[str]) -> None:
        """Delete the requested records last, so that an interrupted drop can be run again."""
        asked = {record.reference.dataset for record in self.found.asked}
        for name in sorted({ref.dataset for ref in self.references}, key=asked.__contains__):
            for ref in self.references:
                if ref.kind == "pin" and ref.dataset == name:
                    self.work.check()
                    self._erase_from_pin(ref)
            self.work.check()
            if name in emptied:
                deleting.remove_dataset(self.store, name)
            else:
                self._erase_from_versions(name)

    def _without_them(self, members: list[Member]) -> list[Member]:
        return [m for m in members if stretch_of(m.clip, m.digests) not in self.stretches]

    def _failures_of_others(self, dataset: str, failed: dict[str, str]) -> dict[str, str]:
        return {id: why for id, why in failed.items() if not self._names_them(dataset, id)}

    def _erase_from_pin(self, pin: Reference) -> None:
        members = self._without_them(pin.table.members)
        failed = self._failures_of_others(pin.dataset, pin.table.failed)
        if not members:
            pin.path.unlink(missing_ok=True)
        elif (len(members), failed) != (len(pin.table.members), pin.table.failed):
            table = to_columns(members) | {"failed": failed, "source": pin.table.source}
            with suppress(FileNotFoundError):
                write_json(pin.path, read_json(pin.path) | {"table": table})

    def _erase_from_versions(self, name: str) -> None:
        history = History(self.store, name)

        @cache
        def rewritten(part: str) -> list[str]:
            kept = self._without_them(members := to_members(history.table(part)))
            return [part] if len(kept) == len(members) else history.write_tables(kept)

        def erased(version: Version) -> Version:
            tables = [new for part in version.tables for new in rewritten(part)]
            former = [new for part in version.former for new in rewritten(part)]
            failed = self._failures_of_others(name, version.failed)
            return replace(version, tables=tables, former=former, failed=failed)

        deleting.rewrite_versions(self.store, name, erased)
        if count := sum(dataset == name for dataset, _ in self.names):
            deleting.log_drop(self.store, name, "drop", {"erased": count})
        named = {record.reference.path for record in self.found.asked}
        for path in sorted(unreferenced_tables(history), key=named.__contains__):
            path.unlink()
