"""Commands that write pages."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from .options import DatasetName, Json, StoreFolder, argument, names, option
from .output import finish

app = typer.Typer()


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
