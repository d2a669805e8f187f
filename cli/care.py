"""The `store` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

from ..data_manifests import counted, some
from .options import DatasetName, Json, StoreFolder, argument, flag, names, option, passed_on
from .output import finish, first, table
from .progress import progress_display

if TYPE_CHECKING:
    from ..pipeline.care import LogEntry

app = typer.Typer(help="Look after a store.", no_args_is_help=True, rich_markup_mode=None)
Yes = Annotated[bool, typer.Option("--yes", help="Delete. Without it, nothing is changed.")]
RUNS_SHOWN = 5
FILES = {
    "version": "Old versions",
    "table": "Parts of tables that no version needs",
    "temporary": "Stale temporary files",
    "lease": "Expired leases",
    "damaged": "Damaged shards that were set aside",
    "pin": "Pins of runs that are gone",
}


def _short(key: str) -> str:
    kind, _, digest = key.rpartition("-")
    return f"{kind}-{digest[:8]}"


def _time(name: str) -> str:
    return f"{name[:4]}-{name[4:6]}-{name[6:8]} {name[9:11]}:{name[11:13]}"


@app.command(epilog="Example: emofeat store ls --store store")
def ls(store: StoreFolder, as_json: Json = False) -> None:
    """Show datasets and features, with their coverage, size and provenance."""
    from ..pipeline.care import list_store

    listing = list_store(store)
    parts: list[Any] = [f"{listing.store}: {decimal(listing.bytes)}"]
    for dataset in listing.datasets:
        rows = (
            (name, _short(c.key), c.stored, c.missing, some(f"{n} {w}" for w, n in c.empty.items()))
            for name, c in dataset.features.items()
        )
        parts += [
            f"\nDataset '{dataset.name}': {dataset.clips:,} clips, {dataset.speakers:,} speakers, "
            f"{dataset.failed:,} failed" + (f", from {dataset.source}" if dataset.source else ""),
            table("feature", "key", "stored", "missing", "empty", rows=rows),
        ]
        for name, count in dataset.outdated.items():
            parts.append(f"{name}: {counted(count, 'clip')} with values from before an upgrade.")
    origins: list[dict[str, Any]] = []
    rows = []
    for f in listing.features:
        origins += [origin for origin in f.provenance if origin not in origins]
        made = " ".join(f"[{origins.index(origin) + 1}]" for origin in f.provenance)
        used = some(f.names) or ("upstream, or a pin" if f.referred else "nothing")
        rows.append((_short(f.key), f.clips, f.shards, decimal(f.bytes), made, used))
    if rows:
        parts += ["", table("key", "clips", "shards", "size", "made", "used by", rows=rows)]
    for number, origin in enumerate(origins, 1):
        parts.append(f"[{number}] " + ", ".join(f"{k} {value}" for k, value in origin.items()))
    if runs := listing.runs[-RUNS_SHOWN:]:
        headers = ("dataset", "computed", "cached", "seconds")
        rows = (
            (_time(run["name"]), *(run.get(h, "") for h in headers), len(run.get("failed", ())))
            for run in runs
        )
        parts += ["", table("last runs (UTC)", *headers, "failed", rows=rows)]
    if listing.pins:
        runs = (pin.run + ("" if pin.run_found else " (not found)") for pin in listing.pins)
        parts.append(f"\nPinned by: {some(runs)}")
    if listing.running:
        parts.append(f"Runs using the store now: {listing.running}.")
    if unreadable := sum(feature.unreadable for feature in listing.features):
        parts.append(f"Shards that cannot be read: {unreadable:,}. Run `emofeat store verify`.")
    finish(
        asdict(listing), as_json, *parts, *listing.faults, faults=bool(unreadable or listing.faults)
    )


def _log_table(entries: list[LogEntry]) -> Any:
    rows = (
        (
            e.version,
            e.time[:16].replace("T", " "),
            ", ".join(f"{n:,} {what}" for what, n in e.changes.items()),
            some(e.features),
            e.command,
        )
        for e in entries
    )
    return table("version", "time (UTC)", "clips", "features set", "command", rows=rows)


@app.command(epilog="Example: emofeat store log --store store")
def log(store: StoreFolder, dataset: DatasetName = None, as_json: Json = False) -> None:
    """List a dataset's versions, and what each changed."""
    from ..pipeline import care

    entries = care.log(store, dataset)
    finish(list(map(asdict, entries)), as_json, _log_table(entries))


@app.command(epilog="Example: emofeat store restore 3 --store store")
def restore(
    version: Annotated[int, typer.Argument(metavar="VERSION", help="A number from `store log`.")],
    store: StoreFolder,
    dataset: DatasetName = None,
    as_json: Json = False,
) -> None:
    """Bring an earlier version of a dataset back, as a new version."""
    from ..pipeline import care

    entry = care.restore(store, version, dataset)
    finish(asdict(entry), as_json, "The newest version is now:", _log_table([entry]))


@app.command(epilog="Example: emofeat store verify --store store")
def verify(
    store: StoreFolder,
    check_only: bool = flag("--check-only", "Report damage without changing the store."),
    as_json: Json = False,
) -> None:
    """Find damaged and missing shards, for `extract` to repair. Exits with 1 if there are any."""
    from ..pipeline import care

    report = care.verify(store, repair=not check_only)
    lines = [
        f"{fault.path}: {fault.cause}" + (f" (clips lost: {fault.lost:,})" if fault.lost else "")
        for fault in report.faults
    ]
    lines = first(lines)
    run = "Run `verify` without --check-only, then" if check_only else "Run"
    for loss in report.losses:
        step = (
            f"It was imported, so `extract` cannot recompute it. {run} `emofeat import` again."
            if loss.imported
            else f"{run} `emofeat extract` for this feature again."
        )
        lines.append(f"Dataset '{loss.dataset}' lost {loss.feature} of {some(loss.clips)}. {step}")
    if report.faults and not report.losses:
        lines.append("No dataset is known to have lost a value.")
    for name, count in report.never_extracted.items():
        lines.append(f"Clips for which {name} was never extracted (no fault): {count:,}.")
    verdict = f"Faults: {len(report.faults):,}." if report.faults else "No faults."
    lines += [
        *report.notes,
        f"Shards checked: {report.shards:,} ({decimal(report.bytes)}). {verdict}",
    ]
    finish(asdict(report), as_json, *lines, faults=bool(report.faults))


@app.command(epilog="Example: emofeat store gc --store store --yes")
def gc(
    store: StoreFolder,
    yes: Yes = False,
    release_pins: bool = flag("--release-pins", "Let go of pins whose run folders are gone."),
    keep_days: float = option(
        "DAYS", "Keep what the versions of these last days refer to.", default=30
    ),
    as_json: Json = False,
) -> None:
    """Show what nothing refers to. With --yes, delete it and join small shards."""
    from ..pipeline.care import collect_garbage

    report = collect_garbage(store, yes=yes, release_pins=release_pins, keep_days=keep_days)
    rows = [
        (_short(f.key), f.clips, decimal(f.bytes), f.shards_before, f.shards_after)
        for f in report.features
    ]
    headers = ("key", "unused clips", "size", "shards", "left")
    parts: list[Any] = [table(*headers, rows=rows)] if rows else []
    counts = {FILES[kind]: len(paths) for kind, paths in report.files.items()}
    counts["Digests of files that changed or are unused"] = report.memo_entries
    parts += [f"{what}: {count:,}." for what, count in counts.items() if count]
    if not parts:
        parts.append("Nothing to clean.")
    elif yes:
        parts.append(f"Freed about {decimal(report.bytes)}.")
    else:
        parts.append(f"Nothing was changed. --yes frees about {decimal(report.bytes)}.")
    if report.in_use:
        parts.append(f"Left alone while a run uses them: {some(map(_short, report.in_use))}.")
    if report.orphaned_pins:
        parts.append(
            f"Kept for runs that were deleted or moved: {some(p.run for p in report.orphaned_pins)}"
            ". --release-pins lets go of their values."
        )
    if report.damaged:
        parts.append(f"Damaged, and left for `emofeat store verify`: {some(report.damaged)}.")
    finish(asdict(report), as_json, *parts, faults=bool(report.damaged))


@app.command(epilog="Example: emofeat store drop --store store --speaker 1001 --yes")
def drop(
    store: str = option("DIR|URL", "The store's folder or bucket.", default=...),
    clip: list[str] | None = option("ID", "A clip to erase. May be repeated."),
    speaker: list[str] | None = option("NAME", "A speaker to erase. May be repeated."),
    feature: list[str] | None = option("NAME", "A feature to take from the dataset."),
    dataset: str | None = option("NAME", "The dataset in which to look names up."),
    whole_dataset: bool = flag("--whole-dataset", "Drop the dataset that --dataset names."),
    keep_untraced: bool = flag(
        "--keep-untraced", "Spare values of unknown clips, which may be theirs."
    ),
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Erase clips or speakers from the whole store, or drop a feature or a dataset."""
    from ..pipeline import care

    report = care.drop(
        store,
        clips=clip or (),
        speakers=speaker or (),
        features=names(",".join(feature or ())) or (),
        dataset=dataset,
        whole_dataset=whole_dataset,
        keep_untraced=keep_untraced,
        yes=yes,
    )
    lines = ["Dropped:" if yes else "Would drop:"]
    lines += [f"  dataset '{name}'" for name in report.datasets]
    lines += [f"  feature {name}" for name in report.features]
    lines += [
        f"  clips of '{d}' ({len(ids):,}): {some(ids, 10)}" for d, ids in report.clips.items()
    ]
    lines += [f"  values of {_short(key)}: {count:,}" for key, count in report.values.items()]
    if report.untraced:
        lines.append(
            f"Of these values, {report.untraced:,} belong to no known clip and may be theirs, as "
            "after an interrupted extraction." + ("" if yes else " --keep-untraced spares them.")
        )
    for name, ids in report.overlapping.items():
        lines.append(f"These clips of '{name}' stay, though they overlap theirs: {some(ids, 10)}.")
    lines += [f"Not reached: {what}" for what in report.out_of_reach]
    if not yes:
        lines.append("Nothing was changed. Add --yes to drop these for good.")
    finish(asdict(report), as_json, *lines)


@app.command(epilog="Example: emofeat store export --store store -o features.h5")
def export(
    store: StoreFolder,
    out: Path = option(
        "PATH", "NAME.csv, .h5 or .parquet, or a folder.", "--out", "-o", default=...
    ),
    format: str | None = option("csv|hdf5|npy|parquet", "[default: by the suffix]"),
    features: str | None = option("A,B", "[default: all]"),
    dataset: DatasetName = None,
    overwrite: bool = flag("--overwrite", "Replace what is there."),
    flat: bool = flag("--flat", "In Parquet too, a row of means for each clip."),
    every: float | None = option("SECONDS", "A row for each clip and time step."),
    as_json: Json = False,
) -> None:
    """Write a dataset as one CSV, HDF5 or Parquet file, or as a .npy file for each clip."""
    given = passed_on(locals(), "features")
    from ..pipeline import care

    report = care.export(**given, features=names(features))
    rows = ((name, n, report.not_extracted.get(name, 0)) for name, n in report.rows.items())
    finish(
        asdict(report),
        as_json,
        table("feature", "rows", "clips not extracted", rows=rows),
        *(f"{name} is left out; name it in --features to have it." for name in report.left_out),
        f"Wrote {report.clips:,} clips to {report.path} ({decimal(report.bytes)}).",
    )


@app.command(epilog="Example: emofeat store copy store s3://bucket/store")
def copy(
    source: str = argument("SOURCE", "A store's folder, or its URL."),
    destination: str = argument("DESTINATION", "The same. It need not exist yet."),
    dataset: list[str] | None = option("NAME", "Repeatable. [default: all]"),
    as_json: Json = False,
) -> None:
    """Add datasets to another store, sending only what it lacks."""
    from ..pipeline import care

    with progress_display() as progress:
        report = care.copy(source, destination, dataset, progress)
    headers = ("clips", "added", "relabelled")
    rows = (
        (name, *(counts.get(h, 0) for h in headers)) for name, counts in report.datasets.items()
    )
    lines = [
        f"These clips of '{name}' now have the source's labels: {some(ids, 10)}."
        for name, ids in report.relabelled.items()
    ]
    if report.updated:
        lines.append(f"Newer versions or more imported values: {some(report.updated, 10)}.")
    lines += [
        f"Left out {counted(count, 'clip')} that `store drop` has erased (erased/{file})."
        for file, count in report.left_out.items()
    ]
    lines += [
        f"The destination still has these clips of '{name}', which a drop has erased: "
        f"{some(ids, 10)}. Run `emofeat store drop` there too."
        for name, ids in report.still_held.items()
    ]
    lines.append(
        f"Sent {counted(report.shards, 'shard')} ({decimal(report.bytes)}) to {destination}."
    )
    finish(asdict(report), as_json, table("dataset", *headers, rows=rows), *lines)
