"""Checkpoints in the format that torch wrote before version 1.6, read without running their code.

The published files of MTCNN, I3D and AlexNet have it, and torch now reads it only with an
unrestricted unpickler. Such a file holds five pickles, and then the bytes of each storage.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

ALLOWED = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **dict.fromkeys(
        ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"),
        lambda storage, offset, size, stride, *_: storage.as_strided(size, stride, offset),
    ),
}
DTYPES = {"Half": "float16", "Float": "float32", "Double": "float64", "Long": "int64"}
DTYPES |= {"BFloat16": "bfloat16", "Int": "int32", "Byte": "uint8", "Bool": "bool"}


def read_old_checkpoint(path: Path) -> Any:
    storages: dict[str, torch.Tensor] = {}

    class TensorsOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in ("torch", "torch.cuda") and name.endswith("Storage"):
                return getattr(torch, DTYPES[name.removesuffix("Storage")])
            return ALLOWED[f"{module}.{name}"]

        def persistent_load(self, pid: Any) -> torch.Tensor:
            _, dtype, key, _device, length, view = pid
            whole = storages.setdefault(key, torch.empty(length, dtype=dtype))
            return whole if view is None else whole.narrow(0, *view[1:])

    with path.open("rb") as file:
        *_, content, keys = (TensorsOnly(file, encoding="utf-8").load() for _ in range(5))
        for key in keys:
            file.read(8)  # the storage's length, once more
            buffer = storages.pop(key).view(torch.uint8).numpy()
            if file.readinto(buffer.data) < len(buffer):
                raise EOFError
    if storages:
        raise EOFError
    return content
