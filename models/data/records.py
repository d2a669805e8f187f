"""The clips that a run is about: a dataset's rows, a manifest's changes, and `--where`."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...data_manifests import (
    NO_VALUE,
    Clip,
    InputError,
    absolute,
    column_key,
    label_key,
    numeric_cells,
    person_key,
    read_sources,
    some,
    suggest,
)
from ...data_manifests.clip import updated
from ...data_manifests.manifests import ANCHORS, with_changes
from ...data_manifests.tables.reading import TABLE_SUFFIXES, read_table
from ...pipeline import StoredClip, StoredDataset
from ...pipeline.digests import digest
from ...pipeline.store.clip_tables import Member
from ...pipeline.store.matching import match_ids

GROUPING_FIELDS = ("label", "speaker", "split")
FIELDS = (*GROUPING_FIELDS, "id", "face", "valence", "arousal")
CONDITION = re.compile(r"(.+?)(!=|>=|<=|==?|>|<)(.*)", re.DOTALL)
FILES = {"path": "video", "audio_path": "audio", "frame_labels": "frame_labels"}
"""The fields of a clip that name files, each with the name of its digest."""
OPTIONAL_CONTENT = ("audio_path", "frame_labels", "channel", "audio_track", "face", "fps", "text")
"""Where a manifest lacks one of these columns, the stored values count."""
ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
Where = str | Sequence[str] | Mapping[str, str | Sequence[str]]
"""Conditions such as `sex=female`, `label!=calm,neutral` and `age>=30`, or values by column."""


def column(clip: Clip, name: str) -> str | None:
    """A clip's text in a manifest column, or None where that is empty or a word such as `NA`."""
    value = getattr(clip, name) if name in FIELDS else clip.extra.get(name)
    return None if value in (None, "") or (value in NO_VALUE and name != "id") else str(value)


def cell_key(name: str, cell: str) -> str:
    """Two cells of this column belong to the same group if this gives the same text for both."""
    return person_key(cell) if name == "speaker" else label_key(cell)


def columns(clips: Sequence[Clip]) -> list[str]:
    """The columns by which clips can be grouped."""
    own = [name for name in GROUPING_FIELDS if any(column(clip, name) for clip in clips)]
    return own + sorted({name for clip in clips for name in clip.extra} - set(own))


def find_column(clips: Sequence[Clip], name: str) -> str:
    """A column's key, from its name as a user typed it."""
    for key in (name, column_key(name)):
        if any(column(clip, key) for clip in clips):
            return key
    raise InputError(f"The clips have no `{name}`. {suggest(name, columns(clips))}")


def conditions(where: Where) -> list[str]:
    if isinstance(where, Mapping):
        lists = {name: v if isinstance(v, list | tuple) else [v] for name, v in where.items()}
        return [f"{name}={','.join(map(str, values))}" for name, values in lists.items()]
    return [where] if isinstance(where, str) else list(where)


def matching(clips: Sequence[Clip], where: Sequence[str], strict: bool = True) -> np.ndarray:
    """Whether each clip meets every condition. With `strict`, a value that no clip has is refused
    as a typing mistake.
    """
    kept = np.ones(len(clips), bool)
    for condition in where:
        if not (parts := CONDITION.fullmatch(condition)):
            raise InputError(f"--where takes COLUMN=VALUE, such as sex=female, not '{condition}'.")
        name, sign, wanted = (part.strip() for part in parts.groups())
        name = find_column(clips, name)
        cells = [column(clip, name) or "" for clip in clips]
        passing = _passing(set(cells), name, sign, wanted, strict)
        kept &= [cell in passing for cell in cells]
    return kept


def _passing(cells: set[str], name: str, sign: str, wanted: str, strict: bool) -> set[str]:
    """Which of a column's values meet a condition. Case is ignored, and `03` equals `3`."""
    numbers = {cell: n for cell, n in numeric_cells(cells).items() if not math.isnan(n)}
    if sign in ORDERS:
        limit = numeric_cells([wanted]).get(wanted, math.nan)
        if math.isnan(limit) or not numbers:
            raise InputError(f"--where {name}{sign}{wanted} needs numbers on both sides.")
        return {cell for cell, number in numbers.items() if ORDERS[sign](number, limit)}
    named = set()
    for value in [wanted] if wanted in cells else map(str.strip, wanted.split(",")):
        value = "" if value in NO_VALUE and name != "id" else value
        number = numeric_cells([value]).get(value, math.nan)
        equal = {cell for cell in cells if cell_key(name, cell) == cell_key(name, value)}
        if name != "speaker":
            equal |= {cell for cell in cells if numbers.get(cell) == number}
        if value and not equal and strict:
            raise InputError(f"No clip's `{name}` is '{value}'. {suggest(value, cells - {''})}")
        named |= equal
    return cells - named if sign == "!=" else named


def records(
    dataset: StoredDataset, manifest: str | Path | None, notes: list[str]
) -> tuple[list[StoredClip], list[StoredClip]]:
    """The clips that a manifest lists, with its changes, and then the dataset's other clips.

    Without a manifest every clip is listed. Clips are sorted, so that order changes nothing.
    """
    if manifest is None:
        return [dataset[id] for id in sorted(dataset)], []
    rows = {clip.id: clip for clip in _listed(dataset, Path(manifest))}
    absent = sorted(rows.keys() - dataset.keys())
    if unknown := [id for id in absent if id not in dataset.failed]:
        raise InputError(
            f"{manifest} lists {len(unknown)} clips that dataset '{dataset.name}' lacks "
            f"({some(unknown)}). Extract that manifest first, or give it the dataset's ids."
        )
    if absent:
        notes.append(f"{len(absent)} clips failed in extraction and are left out ({some(absent)}).")
    listed, others = [], []
    for stored in map(dataset.__getitem__, sorted(dataset)):
        if row := rows.get(stored.record.id):
            _check_content(row, stored, manifest)
            stored.record = replace(row, face=stored.record.face)  # `extract --face` may set it
        (listed if row else others).append(stored)
    return listed, others


def _listed(dataset: StoredDataset, manifest: Path) -> list[Clip]:
    """A table with ids and no paths changes only the columns that it has. In a whole manifest, a
    row without an id means the stored clip of its file, whatever that is called.
    """
    stored = {id: clip.record for id, clip in dataset.items()}
    if manifest.suffix.lower() in TABLE_SUFFIXES:
        table = read_table(absolute(manifest), [*ANCHORS, "id"])
        if "id" in table.keys and "path" not in table.keys:
            return with_changes(table, stored)
    source = read_sources([manifest])
    members = [Member(clip.record, clip.digests) for clip in dataset.values()]
    ids = match_ids(source, [None] * len(source.clips), members)
    return [
        updated(replace(clip, id=id), stored.get(id, clip), {*OPTIONAL_CONTENT} - columns)
        for clip, id, columns in zip(source.clips, ids, source.columns, strict=True)
    ]


def _check_content(clip: Clip, stored: StoredClip, manifest: str | Path) -> None:
    """Refuse a row that differs from the stored clip in anything that features are made from."""
    record = stored.record
    clip = replace(clip, face=clip.face or record.face)  # `extract --face` fills empty cells
    for name in ("path", "start", "end", *OPTIONAL_CONTENT):
        given, before = getattr(clip, name), getattr(record, name)
        same = (given or 0) == (before or 0) if name == "start" else given == before
        if not same and name in FILES and given and before:
            same = _is_same_file(given, before, getattr(stored.digests, FILES[name]))
        if not same:
            given, before = (
                "an empty cell" if v in (None, "") else f"'{v}'" for v in (given, before)
            )
            raise InputError(
                f"Clip '{clip.id}' has {given} as its `{name}` in {manifest}, but its stored "
                f"features are from {before}. Extract that manifest first."
            )


def _is_same_file(path: str, stored_path: str, stored_digest: str) -> bool:
    """By its bytes where it has moved, and by its name on a machine that lacks the media."""
    try:
        return digest(Path(path)) == stored_digest
    except OSError:
        return Path(path).name == Path(stored_path).name
