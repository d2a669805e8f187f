"""Reading the pins and the run records of a store. Neither has a checksum, so types are checked."""

from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import BaseModel, create_model

from ...data_manifests import Clip
from ..files import read_json, visible
from ..store.folder import Store
from ..validation import validated

# A program that makes its own clips may give numbers as labels.
Cell = str | float | None
_TYPES: dict[str, Any] = {field.name: field.type for field in fields(Clip)}
_TYPES |= {"label": Cell, "split": Cell, "extra": dict[str, Cell]}
_COLUMNS: dict[str, Any] = {name: (list[kind], []) for name, kind in _TYPES.items()}
_Clips = create_model("_Clips", __config__={"extra": "forbid", "defer_build": True}, **_COLUMNS)


class _Digests(BaseModel, defer_build=True):
    video: list[str]
    audio: list[str | None]
    frame_labels: list[str | None]


class _Table(BaseModel, defer_build=True):
    clips: _Clips  # pyright: ignore[reportInvalidTypeForm]
    digests: _Digests
    origins: list[str] = []
    failed: dict[str, str]
    source: str


class _Pin(BaseModel, defer_build=True):
    holder: str
    dataset: str
    features: dict[str, Any]
    table: _Table


class _Failure(BaseModel, defer_build=True):
    id: str


class _RunRecord(BaseModel, defer_build=True):
    dataset: str
    failed: list[_Failure] = []
    waiting: list[str] = []
    notes: list[str] = []


def read_pin(path: Path) -> dict[str, Any]:
    """Raises ValueError or KeyError if the pin is damaged."""
    validated(_Pin, saved := read_json(path), strict=True)
    table = saved["table"]
    columns = [*table["clips"].values(), *table["digests"].values()]
    columns += [table["origins"]] if "origins" in table else []
    if any(len(column) != len(table["clips"]["id"]) for column in columns):
        raise ValueError("the columns of its table differ in length")
    return saved


def run_records(store: Store) -> dict[Path, dict[str, Any]]:
    """Oldest first. A damaged record is given as an empty one."""
    records: dict[Path, dict[str, Any]] = {}
    for path in visible(store.layout.runs, ".json"):
        with suppress(FileNotFoundError):
            try:
                validated(_RunRecord, record := read_json(path), strict=True)
                records[path] = record
            except ValueError:
                records[path] = {}
    return records
