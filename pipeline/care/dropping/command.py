"""Checks what is to be dropped, and takes the store's lock for it."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from ....data_manifests import InputError, suggest
from ...files import read_json, remove, visible
from ...store.backends import Backend, Bucket, open_backend
from ...store.datasets import open_history
from ...store.leases import claim, running
from ...store.versions import History
from ..full_disk import Rewrites, rewriting
from ..records import run_records
from ..references import (
    ClipTable,
    Reference,
    find_references,
    unfinished_ids,
    unreferenced_tables,
)
from .names import drop_names
from .people import Erasure
from .report import DropReport
from .tracing import trace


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
    """Say what dropping these would remove. With `yes`, remove it. `store` may be a bucket's URL.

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
    while True:  # until no other writer changes a bucket while this works on its local copy
        with open_backend(store) as opened, rewriting(opened.require()) as rewrites:
            if yes:
                opened.create()  # a server without conditional writes is refused here
            opened.fetch_records()
            report = _drop(opened, clips, speakers, features, dataset, keep_untraced, yes, rewrites)
            if isinstance(opened, Bucket):
                report.store = opened.url
                report.out_of_reach.append("Old versions of objects, if the bucket keeps them.")
            if not yes or opened.commit():
                return report


def _drop(
    opened: Backend,
    clips: Sequence[str],
    speakers: Sequence[str],
    features: Sequence[str],
    dataset: str | None,
    keep_untraced: bool,
    yes: bool,
    rewrites: Rewrites,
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
        references = find_references(opened)
        for history in (
            History(opened, folder.name) for folder in visible(opened.layout.datasets, "")
        ):
            for path in unreferenced_tables(history):  # a killed command may have left them
                references.append(
                    Reference("former", path, history.name, ClipTable(read_json(path)))
                )
        if clips or speakers:
            if dataset is not None and dataset not in (
                known := {ref.dataset for ref in references}
            ):
                raise InputError(
                    f"{opened.root} has no dataset '{dataset}'. {suggest(dataset, known)}"
                )
            named = {
                id
                for ref in references
                if dataset in (None, ref.dataset)
                for id in ref.table.failed
            }
            runs = (r for r in run_records(opened).values() if dataset in (None, r.get("dataset")))
            found = trace(
                references, {*clips}, {*speakers}, dataset, named.union(*map(unfinished_ids, runs))
            )
            Erasure(opened, references, found, {*clips}, dataset, keep_untraced).run(
                report, check, rewrites
            )
        else:
            name = open_history(opened.root, dataset).name
            drop_names(opened, references, name, features, report, check, rewrites)
    return report
