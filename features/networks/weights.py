"""Checkpoint files on this machine: finding, digesting and loading them."""

import hashlib
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self
from zipfile import is_zipfile

import huggingface_hub.constants

from ...data_manifests import InputError, atomic_write, expanded
from ...pipeline import cache_folder
from ...pipeline.digests import DigestMemo

SUFFIXES = (".pt", ".pth", ".safetensors", "")
# The default models also go by these names in the weights folder. No other model does, or a
# file would silently stand in for a model that it is not.
SHORT_NAMES = {
    "facebook/wav2vec2-base-960h": "wav2vec2",
    "google-bert/bert-base-uncased": "bert",
    "timm:resnet18.a1_in1k": "resnet18",
    "timm:resnet50.a1_in1k": "resnet50",
    "timm:resnet101.a1_in1k": "resnet101",
    "timm:resnet152.a1_in1k": "resnet152",
    "timm:vgg16.tv_in1k": "vgg16",
    "torchvision:alexnet": "alexnet",
    "torchvision:fasterrcnn_resnet50_fpn": "faster_rcnn",
    "torchvision:googlenet": "googlenet",
    "torchvision:r3d_18": "r3d",
}


@dataclass(frozen=True)
class Weights:
    checkpoint: tuple[Path, ...]
    records: tuple[Path, ...] = ()
    """The files beside it that also decide values: configuration, preprocessing, vocabulary."""

    @property
    def folder(self) -> Path:
        return (self.records or self.checkpoint)[0].parent

    def fetch(self) -> Self:
        return self

    def megabytes(self) -> int:
        return sum(path.stat().st_size for path in self.checkpoint) // 2**20

    def digests(self) -> list[str]:
        memo = _memo(cache_folder())
        found = memo.digests(map(str, (*self.checkpoint, *self.records)))
        memo.save()
        for path, result in found.items():
            if isinstance(result, OSError):
                raise InputError(f"Cannot read the weights {path}: {result.strerror}.")
        return list(map(str, found.values()))

    def state_dict(self) -> dict[str, Any]:
        """The tensors, read without running any code in the file."""
        import safetensors.torch
        import torch

        from .old_checkpoints import read_old_checkpoint

        state: dict[str, Any] = {}
        for path in self.checkpoint:
            try:
                if path.suffix == ".safetensors":
                    part: Any = safetensors.torch.load_file(path)
                elif is_zipfile(path):
                    part = torch.load(path, map_location="cpu", weights_only=True)
                else:
                    part = read_old_checkpoint(path)
                part = next((part[k] for k in ("state_dict", "model") if k in part), part)
                state |= {name.removeprefix("module."): value for name, value in part.items()}
            except Exception as error:
                raise InputError(
                    f"{path} is not a plain state dict, and emofeat runs no pickled code "
                    f"({type(error).__name__}). Save it with torch.save(model.state_dict(), FILE)."
                ) from error
        return state

    def load_into(
        self, module: Any, optional: tuple[str, ...] = (), state: dict[str, Any] | None = None
    ) -> Any:
        """Load strictly. Only tensors whose names start as in `optional` may be absent or extra."""
        # MNASNet wants the versions of its layers, which a plain dict of tensors lacks.
        versioned = module.state_dict()
        versioned.clear()
        versioned.update(state or self.state_dict())
        for name, tensor in module.named_buffers():
            if name.endswith("num_batches_tracked"):
                versioned.setdefault(name, tensor)
        try:
            outcome = module.load_state_dict(versioned, strict=False)
        except RuntimeError as error:
            raise self.mismatch(str(error)) from error
        for what, names in (("lacks", outcome.missing_keys), ("has", outcome.unexpected_keys)):
            if wrong := [name for name in names if not name.startswith(optional)]:
                raise self.mismatch(f"it {what} {len(wrong)} tensors such as {wrong[0]}")
        return module.eval()

    def mismatch(self, cause: str) -> InputError:
        cause = " ".join(cause.split())[:300]
        return InputError(f"{self.checkpoint[0]} does not fit this network: {cause}.")


@cache
def _memo(folder: Path) -> DigestMemo:
    return DigestMemo(folder / "digests.json")


def file_name(model: str) -> str:
    return SHORT_NAMES.get(model) or model.rpartition(":")[2].rpartition("/")[2]


def on_hand(model: str, given: str | None) -> Path | None:
    """The path given, else the model's file or folder in `EMOFEAT_WEIGHTS_DIR`."""
    if given:
        if not (path := expanded(given)).exists():
            raise InputError(f"The weights of {model} are not at {path}. Correct `weights`.")
        return path
    if folder := os.environ.get("EMOFEAT_WEIGHTS_DIR"):
        if not expanded(folder).is_dir():
            raise InputError(f"EMOFEAT_WEIGHTS_DIR names {folder}, which is not a folder.")
        paths = (expanded(folder) / f"{file_name(model)}{end}" for end in SUFFIXES)
        return next((path for path in paths if path.exists()), None)
    return None


def unavailable(model: str, source: str, saved: str, cause: object) -> InputError:
    first_line = str(cause).strip().partition("\n")[0]
    return InputError(
        f"The weights of {model} are not here, and could not be fetched ({first_line}). Get them "
        f"from {source}, then save them as {saved} in the folder that EMOFEAT_WEIGHTS_DIR names."
    )


def from_url(
    model: str, given: str | None, url: Callable[[], str], genuine: Callable[[str, bytes], bool]
) -> Weights:
    """Weights that are one file on a web server, checked when downloaded."""
    if local := on_hand(model, given):
        if not local.is_file():
            raise InputError(f"The weights of {model} are one file, and {local} is a folder.")
        return Weights((local,))
    suffix = "" if ":" not in model and Path(model).suffix else ".pt"
    path = cache_folder() / "weights" / f"{model.replace(':', '-')}{suffix}"
    if not path.exists():
        from urllib.request import urlopen

        source = url()
        try:
            if huggingface_hub.constants.HF_HUB_OFFLINE:
                raise OSError("HF_HUB_OFFLINE is set")
            with urlopen(source, timeout=30) as response:
                data = response.read()
            if not genuine(source, data):
                raise OSError("the download does not have the published checksum")
        except Exception as error:
            raise unavailable(model, source, f"{file_name(model)}{suffix}", error) from error
        with atomic_write(path) as temporary:
            temporary.write_bytes(data)
    return Weights((path,))


@dataclass(frozen=True)
class Published:
    """One file on its publisher's server. Its checksum is known, so a key needs no download."""

    name: str
    """What it is called in `EMOFEAT_WEIGHTS_DIR`."""
    url: str
    sha256: str

    def digests(self) -> list[str]:
        return [self.sha256]

    def fetch(self) -> Weights:
        def genuine(_url: str, data: bytes) -> bool:
            return hashlib.sha256(data).hexdigest() == self.sha256

        weights = from_url(self.name, None, lambda: self.url, genuine)
        if weights.digests() != self.digests():
            raise InputError(f"{weights.checkpoint[0]} is not the file at {self.url}. Replace it.")
        return weights


def in_package(package: str, name: str) -> Weights:
    """A file in a package's `data` folder. Importing the package would import torch."""
    found = importlib.util.find_spec(package)
    assert found is not None and found.origin is not None
    return Weights((Path(found.origin).parent / "data" / name,))
