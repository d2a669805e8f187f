"""Checks what is to be dropped, and takes the store's lock for it."""

from collections.abc import Sequence
from pathlib import Path

from ....data_manifests import InputError
from ...files import read_json, remove, visible
from ...store.backends import Bucket, open_backend
from ...store.datasets import open_history
from ...store.leases import running
from ...store.versions import History
from ..maintenance import Maintenance, maintenance
from ..references import ClipTable, Reference, find_references, unreferenced_tables
from .names import drop_names
from .people import Erasure
from .report import DropReport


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
    clips, speakers, features = map(_listed, (clips, speakers, features))
    if bool(clips or speakers) + bool(features) + whole_dataset != 1:
        raise InputError(
            "Say what to drop: --clip and --speaker, or --feature, or --dataset NAME "
            "--whole-dataset."
        )
    if whole_dataset and dataset is None:
        raise InputError("Name the dataset to drop with --dataset.")
    while True:  # until no other writer changes a bucket while this works on its local copy
        with open_backend(store) as opened, maintenance(opened.require(), not yes) as work:
            report, references = DropReport(str(opened.root), yes), _prepare(work)
            if clips or speakers:
                Erasure(work, references, {*clips}, {*speakers}, dataset, keep_untraced).run(report)
            else:
                name = open_history(opened.root, dataset).name
                drop_names(work, references, name, features, report)
            if isinstance(opened, Bucket):
                report.store = opened.url
                report.out_of_reach.append("Old versions of objects, if the bucket keeps them.")
            if not yes or opened.commit():
                return report


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _prepare(work: Maintenance) -> list[Reference]:
    """Make sure that no other command keeps what is dropped, and find every record of a clip."""
    store = work.store
    store.fetch_records()
    if not work.dry_run:
        store.create()  # a server without conditional writes is refused here
        if leases := running(store):
            raise InputError(
                f"Another command is running on {store.root} ({leases[0].name}), and "
                "could keep what is dropped. Let it finish, or stop it, and run again."
            )
        for path in store.layout.temporaries():
            remove(path)
    references = find_references(store)
    for folder in visible(store.layout.datasets, ""):
        for path in unreferenced_tables(History(store, folder.name)):  # left by a killed command
            references.append(Reference("history", path, folder.name, ClipTable(read_json(path))))
    return references
