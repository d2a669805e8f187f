"""`store drop`: checks what is to be dropped, and drops a feature or a whole dataset itself."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....data_manifests import InputError, check_among
from ...files import read_json, remove, visible
from ...graph.feature import every_version
from ...store.backends import Bucket, open_backend
from ...store.datasets import open_history
from ...store.leases import running
from ...store.versions import History, Version
from ..maintenance import Maintenance, maintenance
from ..references import ClipTable, Reference, find_references, referred, unreferenced_tables
from . import deleting
from .deleting import DropReport
from .people import Erasure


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


def drop_names(
    work: Maintenance,
    references: list[Reference],
    dataset: str,
    names: Sequence[str],
    report: DropReport,
) -> None:
    """Drop these features, or with no names the dataset. After a kill, `store gc` finishes it."""
    store = work.store
    own = [ref for ref in references if ref.dataset == dataset and ref.kind != "pin"]
    current, rest = own[0], [ref for ref in references if ref not in own]
    for name in names:
        check_among(name, current.features, f"Dataset '{dataset}' has no feature")
    dropped = {name: current.features[name] for name in names or current.features}
    versions = History(store, dataset).versions()
    named = [(name, feature) for version in versions for name, feature in version.features.items()]
    keys = every_version(feature for name, feature in named if name in dropped)
    staying = every_version(feature for name, feature in named if names and name not in dropped)
    used = referred([*rest, *(replace(ref, features=staying) for ref in own)])
    report.features = [f"{dataset}/{name}" for name in dropped]
    if not names:
        report.datasets = [dataset]
        report.clips = {dataset: [member.clip.id for member in current.table.members]}
    pins = [pin for pin in rest if pin.dataset == dataset and keys.keys() & dict(pin.uses())]
    report.runs = sorted({str(pin.run) for pin in pins})
    if pins:
        report.out_of_reach = [f"The values that these runs pin: {', '.join(report.runs)}."]
    reads = {key: deleting.possible_reads(store, key, references) for key in store.feature_keys()}

    def without_names(version: Version) -> Version:
        kept = {name: feature for name, feature in version.features.items() if name not in dropped}
        return replace(version, features=kept)

    if names and not work.dry_run:
        deleting.rewrite_versions(store, dataset, without_names)
        deleting.log_drop(store, dataset, f"drop --feature {','.join(dropped)}", {})
    elif not work.dry_run:
        files = set().union(*(ref.table.files for ref in own))
        files.difference_update(*(ref.table.files for ref in rest))
        deleting.forget_files(store, lambda path, _: path not in files)
        deleting.remove_dataset(store, dataset)
    for key in (key for key in reads if key in keys or not names):
        ours = {clip for ref in own for parts in reads[key] for clip in ref.table.keys(parts)}
        ours -= used.get(key, set())
        if ours and (to_delete := deleting.purge(work, key, ours.__contains__)):
            report.values[key] = len(to_delete)
    work.finish()
