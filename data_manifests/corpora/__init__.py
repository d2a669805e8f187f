"""One reader for each corpus. A reader is a module with `LAYOUT` and `read(root, **options)`."""

import inspect
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InputError, check_among, suggest
from ..media_files import absolute
from .corpus import Corpus

CORPORA = (
    "folder",
    "ravdess",
    "crema-d",
    "meld",
    "iemocap",
    "aff-wild2",
    "afew-va",
    "afew",
    "emodb",
    "table",
)


def read_corpus(corpus: str, root: str | Path, **options: Any) -> Corpus:
    """List the clips of a whole or partial corpus that lies at any depth below `root`.

    Options: `speaker_pattern`, `label_pattern` and `fps` for folder, `channel` for ravdess,
    `classes` for iemocap, `task` for aff-wild2, `fps` for afew-va, `columns` and `media` for table,
    whose `root` is a file. None means the default.
    """
    name = corpus.lower().replace("_", "-")
    check_among(name, CORPORA, "There is no reader for")
    reader = import_module(f".{name.replace('-', '_')}", __name__)
    given = {key: value for key, value in options.items() if value is not None}
    known = list(inspect.signature(reader.read).parameters)[1:]
    if unknown := given.keys() - known:
        key, offered = min(unknown).replace("_", "-"), ", ".join(known).replace("_", "-") or "none"
        raise InputError(f"{name} has no option '{key}'. It takes: {offered}.")
    if not 0 < given.get("fps", 1) < float("inf"):
        raise InputError(f"fps is {given['fps']}. It must be above 0.")
    folder = absolute(root)
    if name != "table" and not Path(folder).is_dir():
        raise InputError(f"There is no folder at '{root}'.")
    found: Corpus = reader.read(folder, **given)
    if not found.clips:
        raise InputError(
            " ".join([f"{folder} holds no {name} clips. Expected {reader.LAYOUT}.", *found.notes])
        )
    title = Path(folder).stem if name == "table" else name
    clips = [replace(clip, extra={"corpus": title, **clip.extra}) for clip in found.clips]
    return Corpus(clips, found.notes)
