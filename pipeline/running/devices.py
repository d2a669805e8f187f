"""How many workers this machine runs, and on which devices."""

import ctypes
import re
from collections.abc import Iterable, Sequence

from ...data_manifests import InputError, suggest
from ..graph.specs import Runtime, Spec
from .limits import usable_cores, usable_memory

DEVICES = ("auto", "cpu", "cuda")
WORKER_MB = 400
WORKERS_PER_CORE = 2  # beside a GPU, so that one decodes while the other waits for it
GPU_BATCH = 32


def check_device(device: str) -> None:
    if device not in DEVICES and not re.fullmatch(r"cuda:\d+", device):
        raise InputError(f"There is no device '{device}'. {suggest(device, [*DEVICES, 'cuda:1'])}")


def is_built_for(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Machine code serves its own generation of GPUs, and PTX every later one too."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0]):
            return True
    return False


def _usable_gpus() -> list[str]:
    try:
        ctypes.CDLL("libcuda.so.1")  # where there is no driver, torch need not be imported
    except OSError:
        return []
    from torch import cuda

    numbers = range(cuda.device_count() if cuda.is_available() else 0)
    built = cuda.get_arch_list()
    return [f"cuda:{n}" for n in numbers if is_built_for(cuda.get_device_capability(n), built)]


def gpus(device: str) -> list[str]:
    """The GPUs that `--device` allows, of those that this build of torch can use."""
    check_device(device)
    usable = [] if device == "cpu" else _usable_gpus()
    found = [gpu for gpu in usable if device in ("auto", "cuda", gpu)]
    if device.startswith("cuda") and not found:
        others = ", ".join(usable) or "no CUDA device"
        raise InputError(f"torch can use {others} here. Give another --device than {device}.")
    return found


def exact_float32() -> None:
    """A GPU would otherwise round the inputs of float32 convolutions to 10 bits."""
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def runtimes(
    device: str, workers: int | None, specs: Iterable[Spec], cores: int | None = None
) -> list[Runtime]:
    """One for each worker: enough for every core, as far as memory allows. They share the GPUs."""
    if workers is not None and workers < 1:
        raise InputError("--workers must be at least 1.")
    specs = list(specs)
    found = gpus(device)
    if workers is None:
        has_work = bool(found) and any(spec.uses_gpu() for spec in specs)
        need = WORKER_MB + sum(spec.memory() for spec in specs if not (found and spec.uses_gpu()))
        cores = cores or usable_cores() * (WORKERS_PER_CORE if has_work else 1)
        workers = max(1, min(cores, int(0.8 * usable_memory() / 2**20 / need)))
    if not found:
        return [Runtime()] * workers
    return [Runtime(found[number % len(found)], GPU_BATCH) for number in range(workers)]
