"""Erasing clips and speakers from every dataset, version, pin and feature."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ...files import read_json, remove, write_json
from ...graph.keys import Part, clip_key
from ...store.backends import Backend
from ...store.clip_tables import Columns, Member, to_columns, to_members
from ...store.erasures import erasure_digest, remember_erasure, stretch_of
from ...store.versions import History, Version
from ..full_disk import Rewrites
from ..records import run_records
from ..references import Reference, unreferenced_tables
from ..rewriting import set_aside
from .deleting import (
    Check,
    forget_files,
    log_drop,
    possible_reads,
    purge,
    remove_dataset,
    rewrite_versions,
)
from .report import DropReport
from .tracing import PersonTrace, Record


def _by_dataset(records: Iterable[Record]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for dataset, id in dict.fromkeys(record.name() for record in records):
        ids.setdefault(dataset, []).append(id)
    return ids


@dataclass
class Erasure:
    """Erases people. Their records are deleted last, so that a killed command can be run again."""

    store: Backend
    references: list[Reference]
    found: PersonTrace
    ids: set[str]
    dataset: str | None
    keep_untraced: bool

    def __post_init__(self) -> None:
        self.names = {record.name() for record in self.found.theirs}
        self.spared_files = {p for record in self.found.others for p in record.clip.files}
        self.files = {p for r in self.found.theirs for p in r.clip.files} - self.spared_files

    def run(self, report: DropReport, check: Check, rewrites: Rewrites) -> None:
        theirs = self.found.theirs
        report.clips, report.overlapping = _by_dataset(theirs), _by_dataset(self.found.overlapping)
        report.runs = sorted({run for record in theirs if (run := record.reference.run)})
        touched = {record.reference.dataset for record in theirs}
        spared = {
            record.reference.dataset
            for record in self.found.others
            if record.reference.kind != "pin"
        }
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
        self._values(report, check, rewrites)
        if check:
            for path in set_aside(self.store):
                remove(path)
            digests = {digest for record in theirs for digest in record.digests}
            forget_files(
                self.store,
                lambda path, digest: (
                    path in self.spared_files
                    or (self.keep_untraced and path not in self.files and digest not in digests)
                ),
            )
            rewrites.finish()
            # A file that could never be read is known only by its path, which may be a name.
            known = (r for r in theirs if r.digests.video or not r.clip.path)
            remember_erasure(self.store, {erasure_digest(r.clip, r.digests) for r in known})
            self._runs()
            self._tables(check, report.datasets)

    def _values(self, report: DropReport, check: Check, rewrites: Rewrites) -> None:
        # Pins share their tables, and with them the very same clips.
        both = (self.found.theirs, self.found.others)
        sides = [{id(record.clip): record for record in side}.values() for side in both]

        @cache
        def keys(*every: tuple[Part, ...]) -> list[set[str]]:
            return [{clip_key(e, r.clip, r.digests) for e in every for r in side} for side in sides]

        for key in self.store.feature_keys():
            # Others may have the same key: what is computed from a sentence's text alone, say.
            theirs, spared = keys(*possible_reads(self.store, key, self.references))

            def should_delete(
                clip: str, theirs: set[str] = theirs, spared: set[str] = spared
            ) -> bool:
                return clip not in spared and (clip in theirs or not self.keep_untraced)

            if to_delete := purge(self.store, key, should_delete, check, rewrites, erase=True):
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
        """Delete the requested records last, so that an interrupted drop can be run again."""
        theirs = {record.content() for record in self.found.theirs}
        asked = {record.reference.dataset for record in self.found.asked}

        def without_them(table: Columns) -> list[Member]:
            return [m for m in to_members(table) if stretch_of(m.clip, m.digests) not in theirs]

        for name in sorted({ref.dataset for ref in self.references}, key=asked.__contains__):
            for pin in (
                ref for ref in self.references if ref.kind == "pin" and ref.dataset == name
            ):
                check()
                self._erase_from_pin(pin, without_them(pin.table.saved))
            check()
            if name in emptied:
                remove_dataset(self.store, name)
            else:
                self._erase_from_versions(name, without_them)

    def _failures_of_others(self, dataset: str, failed: dict[str, str]) -> dict[str, str]:
        return {id: why for id, why in failed.items() if not self._names_them(dataset, id)}

    def _erase_from_pin(self, pin: Reference, members: list[Member]) -> None:
        failed = self._failures_of_others(pin.dataset, pin.table.failed)
        if not members:
            pin.path.unlink(missing_ok=True)
        elif (len(members), failed) != (len(pin.table.members), pin.table.failed):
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

        rewrite_versions(self.store, name, erased)
        if count := sum(dataset == name for dataset, _ in self.names):
            log_drop(self.store, name, "drop", {"erased": count})
        named = {record.reference.path for record in self.found.asked}
        for path in sorted(unreferenced_tables(history), key=named.__contains__):
            path.unlink()
