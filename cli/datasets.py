"""Commands that list and check recordings, and bring in features made elsewhere."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..data_manifests import CORPORA, InputError, counted, read_corpus, some, write_manifest
from ..data_manifests.manifests import check_manifest_file
from .output import DatasetName, Device, Json, StoreFolder, finish, names
from .progress import progress_display

app = typer.Typer()
SHOWN = 20
"""How many findings or failures are printed. `--json` has them all."""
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


def _first(lines: list[str]) -> list[str]:
    rest = len(lines) - SHOWN
    return lines[:SHOWN] + ([f"... and {rest:,} more, which --json lists."] if rest > 0 else [])


@app.command(epilog="Example: emofeat manifest ravdess ~/data/RAVDESS -o clips.csv")
def manifest(
    corpus: Annotated[str, typer.Argument(metavar="CORPUS", help=f"One of: {' '.join(CORPORA)}.")],
    root: Annotated[
        Path, typer.Argument(metavar="ROOT", help="The folder as unpacked, or the table.")
    ],
    out: ManifestFile = Path("clips.csv"),
    speaker_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="folder: the speaker in a file's name, as '^([^_]+)_'."),
    ] = None,
    label_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="folder: the label, if it is not the subfolder's name."),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(metavar="N", help="folder, afew-va: the frame rate of folders of images."),
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="all|speech|song", help="ravdess: which takes to list.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="4|6|all", help="iemocap: which turns to list.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="va|expr", help="aff-wild2: which labels to use.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=THEIRS", help="table: as in path=file. May be repeated."),
    ] = None,
    media: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="table: the folder that its paths start from."),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List a corpus's clips, with labels, speakers and splits."""
    pairs = [given.partition("=") for given in column or ()]
    if not all(map(all, pairs)) or len({name for name, _, _ in pairs}) < len(pairs):
        raise InputError("--column takes NAME=THEIRS, such as path=file, once for each name.")
    found = read_corpus(
        corpus,
        root,
        speaker_pattern=speaker_pattern,
        label_pattern=label_pattern,
        fps=fps,
        channel=channel,
        classes=classes,
        task=task,
        columns={name: theirs for name, _, theirs in pairs} or None,
        media=media,
    )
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
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Manifests, folders or media files.")
    ],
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
        lines += _first(
            [
                f"{title}: {f.message}"
                + (f"\n  {counted(len(f.clips), 'clip')}: {some(f.clips)}" if f.clips else "")
                for f in findings
            ]
        )
    lines.append(
        f"{counted(len(report.faults), 'fault')} found." if report.faults else "No faults."
    )
    finish(asdict(report), as_json, *lines, faults=bool(report.faults))


@app.command(epilog="Example: emofeat segment interview.mp4 -o clips.csv --speakers faces")
def segment(
    recordings: Annotated[
        list[str], typer.Argument(metavar="RECORDING...", help="Media files, folders or manifests.")
    ],
    out: ManifestFile = Path("clips.csv"),
    speakers: Annotated[
        str | None,
        typer.Option(
            metavar="channels|faces|rttm",
            help="Name speakers by channel, by talking face, or from NAME.rttm beside each file.",
        ),
    ] = None,
    min_pause: Annotated[
        float, typer.Option(metavar="SECONDS", help="The shortest pause that ends an utterance.")
    ] = 0.5,
    max_length: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest utterance.")
    ] = 20,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep what was measured, for another try.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Processes.")] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Cut long recordings at their pauses into a manifest of utterances."""
    from .. import flows

    check_manifest_file(out)
    with progress_display() as show:
        found = flows.segment(
            recordings,
            speakers=speakers,
            min_pause=min_pause,
            max_length=max_length,
            store=store,
            workers=workers,
            device=device,
            progress=partial(show, "recordings"),
        )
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
    finish(
        value,
        as_json,
        f"Wrote {counted(len(found.clips), 'utterance')} to {out}."
        if found.clips
        else "Wrote nothing.",
        *_tallies(speaker=tally),
        *found.notes,
        *_first([f"{failure.id} failed: {failure.reason}" for failure in found.failed]),
        faults=bool(found.failed or not found.clips),
    )


@app.command(
    "import",
    epilog="Example: emofeat import openface/ --name aus --columns 'AU*' --modality video "
    "--store store",
)
def import_(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="TABLE_OR_FOLDER",
            help="A table with an id column, or a folder of <id>.npy or of OpenFace's <id>.csv.",
        ),
    ],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The feature's name.")],
    store: StoreFolder,
    dataset: DatasetName = None,
    modality: Annotated[
        str | None, typer.Option(metavar="video|audio|text", help="What the values describe.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="a,b*", help="Names or patterns. Default: numbers, but no labels."),
    ] = None,
    time_unit: Annotated[str, typer.Option(metavar="s|ms", help="Of the time columns.")] = "s",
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
    lines += _first([f"Failed: {clip['id']}: {clip['reason']}" for clip in report.failed])
    finish(asdict(report), as_json, *lines, faults=bool(report.failed))
