"""Weights from the Hugging Face Hub, whose digests are known before they are downloaded."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import yaml

from ...data_manifests import InputError
from ...data_manifests.errors import damage_refused
from ...pipeline import read_json
from .weights import Weights, file_name, on_hand, unavailable

# In order of preference. Files of one pattern are the parts of one checkpoint.
CHECKPOINTS = (
    "model.safetensors",
    "model-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*.bin",
)
SMALL_FILES = ["*.json", "vocab.txt", "merges.txt", "*.model"]


@dataclass(frozen=True)
class HubWeights:
    """Files of one commit of a repository, with their SHA-256."""

    model: str
    repository: str
    commit: str
    checkpoint: dict[str, str]
    records: dict[str, str]
    checkpoint_bytes: int

    def megabytes(self) -> int:
        return self.checkpoint_bytes // 2**20

    def digests(self) -> list[str]:
        return [*self.checkpoint.values(), *self.records.values()]

    def fetch(self) -> Weights:
        """The files, downloaded unless they are in the Hub's cache."""
        folder = _cached_snapshot(self.repository, self.commit)
        if not folder or not {*self.checkpoint, *self.records} <= _names(folder):
            wanted = [*self.checkpoint, *(SMALL_FILES if self.records else ())]
            folder = _download(self.model, self.repository, self.commit, wanted)
        weights = _at(folder, self.checkpoint, self.records)
        if weights.digests() != self.digests():
            raise InputError(
                f"The files of {self.model} in {folder} do not have their published checksums. "
                "Delete them from that cache, and run again."
            )
        return weights


@cache
def pins() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(Path(__file__).with_name("hub_pins.yaml").read_bytes())


def from_hub(
    model: str, repository: str, given: str | None, revision: str | None, records: Sequence[str]
) -> Weights | HubWeights:
    """The weights given, else those in `EMOFEAT_WEIGHTS_DIR`, else the Hub's.

    A record is a file beside the checkpoint. It may list alternatives with `|`, and be optional
    with `?`. A file in the weights folder has no revision, so it never stands in for one.
    """
    local = on_hand(model, given) if given or not revision else None
    if local is None:
        return _published(model, repository, revision, records, checkpoint=True)
    if local.is_file():
        if not records:
            return Weights((local,))
        published = _published(model, repository, revision, records, checkpoint=False)
        return Weights((local,), published.fetch().records)
    if chosen := _choose(_names(local), records):
        return _at(local, *chosen)
    raise InputError(f"{local} should hold the files of {model}: {_needed(records)}.")


def read_record(weights: Weights | HubWeights, record: str) -> dict[str, Any]:
    """The JSON in a record, or {} if there is none. The checkpoint is not downloaded for it."""
    names = record.split("|")
    if not any(Path(file).name in names for file in weights.records):
        return {}
    if isinstance(weights, HubWeights):
        weights = replace(weights, checkpoint={}).fetch()
    path = next(path for path in weights.records if path.name in names)
    with damage_refused(f"{path} is not a JSON object", "Replace the file."):
        return dict(read_json(path))


def _published(
    model: str, repository: str, revision: str | None, records: Sequence[str], checkpoint: bool
) -> Weights | HubWeights:
    """No request is made for a pinned model, or for one whose files are all in the Hub's cache."""
    pin = pins().get(repository)
    if pin and revision in (None, pin["revision"]):
        if chosen := _choose(pin["sha256"], records, checkpoint):
            large, small = ({name: pin["sha256"][name] for name in names} for names in chosen)
            return HubWeights(model, repository, pin["revision"], large, small, pin["bytes"])
    else:
        folder = _cached_snapshot(repository, revision or "main")
        if folder:
            _fetch_optional_records(repository, folder, tuple(records))
        if folder and (chosen := _choose(_names(folder), records, checkpoint)):
            return _at(folder, *chosen)
        if listed := _listed(model, repository, revision, records, checkpoint):
            return listed
    raise InputError(f"{repository} lacks one of the files that it needs: {_needed(records)}.")


def _listed(
    model: str, repository: str, revision: str | None, records: Sequence[str], checkpoint: bool
) -> Weights | HubWeights | None:
    """Ask the Hub for a checkpoint's digests. Records are small, and are downloaded for theirs.

    The Hub lists a SHA-256 only for files in LFS, and some mirrors list none. Such a checkpoint is
    downloaded at once. An ETag cannot stand in, because it may be any kind of hash.
    """
    try:
        listing = hub.model_info(repository, revision=revision, files_metadata=True)
    except Exception as error:  # the Hub's client raises its own errors and its HTTP library's
        raise _unavailable(model, repository, error) from error
    in_lfs = {file.rfilename: file.lfs for file in listing.siblings or ()}
    if (chosen := _choose(in_lfs, records, checkpoint)) is None:
        return None
    parts = {name: lfs for name in chosen[0] if (lfs := in_lfs[name])}
    # By the revision's name, so that the cache remembers which commit that was.
    if len(parts) < len(chosen[0]):
        return _at(_download(model, repository, revision, [*chosen[0], *SMALL_FILES]), *chosen)
    folder = _download(model, repository, revision, SMALL_FILES)
    small = dict(zip(chosen[1], _at(folder, (), chosen[1]).digests(), strict=True))
    large = {name: lfs.sha256 for name, lfs in parts.items()}
    size = sum(lfs.size for lfs in parts.values())
    return HubWeights(model, repository, str(listing.sha), large, small, size)


def _choose(
    names: Collection[str], records: Sequence[str], checkpoint: bool = True
) -> tuple[list[str], list[str]] | None:
    """The checkpoint's files and the records among these names, if all are there."""
    matches = (sorted(name for name in names if fnmatch(name, form)) for form in CHECKPOINTS)
    parts = next(filter(None, matches), []) if checkpoint else []
    count = Path(parts[0]).stem.rpartition("-of-")[2] if parts else ""
    if (checkpoint and not parts) or (count.isdigit() and int(count) != len(parts)):
        return None
    found = []
    for record in records:
        if present := [name for name in record.rstrip("?").split("|") if name in names]:
            found.append(present[0])
        elif not record.endswith("?"):
            return None
    return parts, found


def _names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if path.is_file()}


def _at(folder: Path, checkpoint: Collection[str], records: Collection[str]) -> Weights:
    return Weights(*(tuple(folder / name for name in names) for names in (checkpoint, records)))


def _needed(records: Sequence[str]) -> str:
    return ", ".join([CHECKPOINTS[0], *(name for name in records if not name.endswith("?"))])


def _cached_snapshot(repository: str, revision: str) -> Path | None:
    for name in ("config.json", "model.safetensors", "pytorch_model.bin"):
        if isinstance(path := hub.try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(path).parent
    return None


@cache
def _fetch_optional_records(repository: str, snapshot: Path, records: tuple[str, ...]) -> None:
    """Another program may have cached the model without them, which would change its values.

    The Hub's cache remembers the files that a commit lacks, so each is asked for only once.
    """
    optional = (record.rstrip("?").split("|") for record in records if record.endswith("?"))
    absent = [name for names in optional if _names(snapshot).isdisjoint(names) for name in names]
    for name in absent:
        if hub.try_to_load_from_cache(repository, name, revision=snapshot.name) is None:
            with suppress(Exception):  # the commit lacks it, or the Hub cannot be reached
                hub.hf_hub_download(repository, name, revision=snapshot.name)


def _download(model: str, repository: str, revision: str | None, patterns: list[str]) -> Path:
    logging.getLogger("emofeat").info("Fetching the weights of %s.", repository)
    try:
        folder = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the Hub's client raises its own errors and its HTTP library's
        raise _unavailable(model, repository, error) from error
    # Without a connection, the client gives whatever its cache has.
    if not set(patterns) - set(SMALL_FILES) <= _names(folder):
        raise _unavailable(model, repository, "the Hub cannot be reached")
    return folder


def _unavailable(model: str, repository: str, cause: object) -> InputError:
    from huggingface_hub.errors import GatedRepoError

    if any(isinstance(c, GatedRepoError) for c in (cause, getattr(cause, "__cause__", None))):
        return InputError(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, then "
            "log in with `hf auth login` or set HF_TOKEN."
        )
    name = file_name(model)
    saved = f"{name}.safetensors" if model.startswith("timm:") else f"the folder {name}"
    return unavailable(model, f"https://huggingface.co/{repository}", saved, cause)
