"""Dropping a feature's name or a whole dataset, and the values that nothing else refers to."""

from collections.abc import Sequence
from dataclasses import replace

from ....data_manifests import check_among
from ...graph.feature import every_version
from ...store.versions import History, Version
from ..maintenance import Maintenance
from ..references import Reference, referred
from . import deleting
from .report import DropReport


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
