"""Commands that list, check and show recordings, and bring in features made elsewhere."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..data_manifests import CORPORA, InputError, counted, read_corpus, some, write_manifest
from ..data_manifests.manifests import check_manifest_file
from .options import DatasetName, Device, Json, StoreFolder, argument, names, option, passed_on
from .output import finish, first
from .progress import progress_display

app = typer.Typer()
ManifestFile = Annotated[
    Path, typer.Option("--out", "-o", metavar="FILE", help="The manifest to write.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a manifest that differs.")]


def _tallies(**counts: Mapping[str, int]) -> list[str]:
    return [
        f"{counted(len(tally), noun)}: {some((f'{n} ({c:,})' for n, c in tally.items()), 12)}"
        for noun, tally in counts.items()
        if tally
    ]


def _affected(ids: list[str]) -> str:
    return f"\n  {counted(len(ids), 'clip')}: {some(ids)}" if ids else ""


@app.command(epilog="Example: emofeat manifest ravdess ~/data/RAVDESS -o clips.csv")
def manifest(
    corpus: str = argument("CORPUS", f"One of: {' '.join(CORPORA)}."),
    root: Path = argument("ROOT", "The folder as unpacked, or the table."),
    out: ManifestFile = Path("clips.csv"),
    speaker_pattern: str | None = option(
        "REGEX", "folder: the speaker in a file's name, as '^([^_]+)_'."
    ),
    label_pattern: str | None = option(
        "REGEX", "folder: the label, if it is not the subfolder's name."
    ),
    fps: float | None = option("N", "folder, afew-va: the frame rate of folders of images."),
    channel: str | None = option("all|speech|song", "ravdess: which takes to list."),
    classes: str | None = option("4|6|all", "iemocap: which turns to list."),
    task: str | None = option("va|expr", "aff-wild2: which labels to use."),
    column: list[str] | None = option("NAME=THEIRS", "table: as in path=file. May be repeated."),
    media: Path | None = option("DIR", "table: the folder that its paths start from."),
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List a corpus's clips, with labels, speakers and splits."""
    given = passed_on(locals(), "out", "overwrite", "column")
    pairs = [pair.partition("=") for pair in column or ()]
    if not all(map(all, pairs)) or len({name for name, _, _ in pairs}) < len(pairs):
        raise InputError("--column takes NAME=THEIRS, such as path=file, once for each name.")
    found = read_corpus(**given, columns={name: theirs for name, _, theirs in pairs} or None)
    write_manifest(found.clips, out, overwrite)
    counts = {
        key: dict(sorted(Counter(name for c in found.clips if (name := getattr(c, key))).items()))
        for key in ("label", "speaker", "split")
    }
    value = {
        "manifest": str(out),
        "clips": len(found.clips),
        **{f"{key}s": tally for key, tally in counts.items()},
        "notes": found.notes,
    }
    head = f"Wrote {counted(len(found.clips), 'clip')} to {out}."
    finish(value, as_json, head, *_tallies(**counts), *found.notes)


@app.command(epilog="Example: emofeat check clips.csv")
def check(
    sources: list[str] = argument("SOURCE...", "Manifests, folders or media files."),
    as_json: Json = False,
) -> None:
    """Find a dataset's faults before extracting it. Exits with 1 if there are any."""
    from ..flows.checking import check

    report = check(sources)
    seconds = report.seconds
    length = f"{seconds / 3600:.1f} h" if seconds > 3600 else f"{seconds:.0f} s"
    lines = [f"{counted(report.clips, 'clip')}, {length} in all."]
    lines += _tallies(label=report.labels, speaker=report.speakers, split=report.splits)
    for title, findings in (("Note", report.observations), ("Fault", report.faults)):
        lines += first([f"{title}: {f.message}{_affected(f.clips)}" for f in findings])
    faults = len(report.faults)
    lines.append(f"{counted(faults, 'fault')} found." if faults else "No faults.")
    finish(asdict(report), as_json, *lines, faults=bool(report.faults))


@app.command(epilog="Example: emofeat segment interview.mp4 -o clips.csv --speakers faces")
def segment(
    recordings: list[str] = argument("RECORDING...", "Media files, folders or manifests."),
    out: ManifestFile = Path("clips.csv"),
    speakers: str | None = option(
        "channels|faces|rttm",
        "Name speakers by channel, by talking face, or from NAME.rttm beside each file.",
    ),
    min_pause: float = option("SECONDS", "The shortest pause that ends an utterance.", default=0.5),
    max_length: float = option("SECONDS", "The longest utterance.", default=20),
    store: Path | None = option("DIR", "Keep what was measured, for another try."),
    workers: int | None = option("N", "Processes.", min=1),
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Cut long recordings at their pauses into a manifest of utterances."""
    given = passed_on(locals(), "out", "overwrite")
    from .. import flows

    check_manifest_file(out)
    with progress_display() as show:
        found = flows.segment(**given, progress=partial(show, "recordings"))
    if found.clips:
        write_manifest(found.clips, out, overwrite)
    tally = dict(sorted(Counter(clip.speaker for clip in found.clips if clip.speaker).items()))
    value = {
        "manifest": str(out) if found.clips else None,
        "clips": len(found.clips),
        "speakers": tally,
        "failed": [asdict(failure) for failure in found.failed],
        "notes": found.notes,
    }
    written = f"{counted(len(found.clips), 'utterance')} to {out}" if found.clips else "nothing"
    lines = [f"Wrote {written}.", *_tallies(speaker=tally), *found.notes]
    lines += first([f"{failure.id} failed: {failure.reason}" for failure in found.failed])
    finish(value, as_json, *lines, faults=bool(found.failed or not found.clips))


@app.command(
    "import",
    epilog="Example: emofeat import openface/ --name aus --columns 'AU*' --modality video "
    "--store store",
)
def import_(
    *,
    source: Path = argument(
        "TABLE_OR_FOLDER",
        "A table with an id column, or a folder of <id>.npy or of OpenFace's <id>.csv.",
    ),
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The feature's name.")],
    store: StoreFolder,
    dataset: DatasetName = None,
    modality: str | None = option("video|audio|text", "What the values describe."),
    columns: str | None = option("a,b*", "Names or patterns. Default: numbers, but no labels."),
    time_unit: str = option("s|ms", "Of the time columns.", default="s"),
    as_json: Json = False,
) -> None:
    """Add features made elsewhere to a dataset in a store."""
    from ..pipeline.importing import import_features

    report = import_features(source, name, store, dataset, modality, names(columns), time_unit)
    lines = [
        f"{'Imported' if report.written else 'Already stored:'} '{report.name}' for "
        f"{report.imported:,} of {counted(report.clips, 'clip')} in dataset '{report.dataset}': "
        f"{counted(report.rows, 'row')} of {' x '.join(map(str, report.shape))}."
    ]
    if report.kept:
        lines.append(f"Clips that keep their values from an earlier import: {report.kept:,}.")
    if report.invalid_rows:
        lines.append(f"Rows marked invalid (failed, or a value missing): {report.invalid_rows:,}.")
    listed = {
        "Columns left out": report.skipped_columns,
        "Ids that match no clip": report.unmatched,
        "Clips that the source lacks": report.missing,
        "Clips whose earlier values are replaced": report.replaced,
        "Clips without a valid row": [clip["id"] for clip in report.empty],
    }
    lines += [f"{what} ({len(items):,}): {some(items)}." for what, items in listed.items() if items]
    lines += first([f"Failed: {clip['id']}: {clip['reason']}" for clip in report.failed])
    finish(asdict(report), as_json, *lines, faults=bool(report.failed))


@app.command(epilog="Example: emofeat inspect --store store 1001_DFA_HAP_XX -o clip.html")
def inspect(
    store: StoreFolder,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="PAGE", help="The file to write.")],
    clips: list[str] | None = argument("[CLIP...]", "Ids. With none, show the dataset.", None),
    dataset: DatasetName = None,
    features: str | None = option("a,b", "The embeddings to project. Default: all."),
    as_json: Json = False,
) -> None:
    """Write a page that shows a dataset, or the faces and sound of some clips."""
    from .. import reports

    found = reports.inspect(store, out, clips or (), dataset=dataset, features=names(features))
    lines = [*found.notes, *found.damage, f"Wrote {found.page}"]
    finish(asdict(found), as_json, *lines, faults=bool(found.damage))
