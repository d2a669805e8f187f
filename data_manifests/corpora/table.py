"""Any table of clips, with its columns mapped to a manifest's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..drafts import finish
from ..errors import InputError, suggest
from ..manifests import ANCHORS, manifest_drafts
from ..media_files import absolute
from ..tables.reading import read_table
from ..tables.table import column_key
from .corpus import Corpus

LAYOUT = "a table with a row for each clip"


def read(
    root: str, columns: Mapping[str, str] | None = None, media: str | Path | None = None
) -> Corpus:
    """`columns` maps a manifest's names to the table's. Its paths are relative to `media`."""
    mapping = {column_key(new): column_key(old) for new, old in (columns or {}).items()}
    table = read_table(root, [*ANCHORS, *mapping.values()])
    needed = [] if set(ANCHORS) & {*mapping, *table.keys} else ["path"]
    if lacking := {*needed, *mapping.values()} - set(table.keys):
        raise InputError(
            f"{root} has no column '{min(lacking)}'. {suggest(min(lacking), table.keys)} "
            "Map columns as --column path=NAME."
        )
    kept = {
        f"original_{key}" if key in mapping else key: key
        for key in table.keys
        if key not in mapping.values()
    }
    cells = {new: table.columns[old] for new, old in (mapping | kept).items()}
    mapped, notes = replace(table, header=list(cells), columns=cells), []
    drafts = manifest_drafts(mapped, notes, Path(absolute(media)) if media else None)
    return Corpus(finish(drafts), notes)
