"""How many workers this machine runs, and on which devices."""

import ctypes
import re
from collections.abc import Iterable, Sequence

from ...data_manifests import InputError, suggest
from ..graph.specs import Runtime, Spec
from .limits import usable_cores, usable_memory

DEVICES = ("auto", "cpu", "cuda")
WORKER_MB = 400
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


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def visible_gpus() -> list[str]:
    """Initialise CUDA and ask its driver, which is much quicker than importing torch.

    Until CUDA is initialised torch counts physical GPUs, and a MIG host has more of those than a
    process can use.
    """
    count = ctypes.c_int(0)
    if (driver := _driver()) and driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.pointer(count))
    return [f"cuda:{number}" for number in range(count.value)]


def _usable_gpus() -> list[str]:
    if not (visible := visible_gpus()):
        return []
    from torch import cuda

    if not cuda.is_available():  # torch was built without CUDA, or for a newer driver
        return []
    built = cuda.get_arch_list()
    return [gpu for gpu in visible if is_built_for(cuda.get_device_capability(gpu), built)]


def gpus(device: str) -> list[str]:
    """List the GPUs that `--device` allows and that this build of torch can use."""
    check_device(device)
    usable = [] if device == "cpu" else _usable_gpus()
    found = [gpu for gpu in usable if device in ("auto", "cuda", gpu)]
    if device.startswith("cuda") and not found:
        others = ", ".join(usable) or "no CUDA device"
        raise InputError(f"torch can use {others} here. Give another --device than {device}.")
    return found


def exact_float32() -> None:
    """Switch off TF32, which would round the inputs of float32 convolutions to 10 bits."""
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def runtimes(
    device: str, workers: int | None, specs: Iterable[Spec], cores: int | None = None
) -> list[Runtime]:
    """Return one runtime for each worker. There is a worker for every core, if memory allows.

    With `auto` they start on the CPU, and their pool decides later whether to start the GPUs.
    """
    check_device(device)
    if workers is not None and workers < 1:
        raise InputError("--workers must be at least 1.")
    specs = list(specs)

    def count(megabytes: int) -> int:
        fitting = int(0.8 * usable_memory() / 2**20 / (WORKER_MB + megabytes))
        return workers or max(1, min(cores or usable_cores(), fitting))

    on_cpu = count(sum(spec.memory() for spec in specs))
    beside_gpu = count(sum(spec.memory_beside_gpu() for spec in specs))
    if device.startswith("cuda"):
        found = gpus(device)
        return [Runtime(found[number % len(found)], GPU_BATCH) for number in range(beside_gpu)]
    if device == "auto" and any(spec.uses_gpu() for spec in specs) and _driver():
        first, later = (Runtime(name, GPU_BATCH, late_gpu=True) for name in ("cpu", "cuda"))
        return [first] * on_cpu + [later] * (beside_gpu - on_cpu)
    return [Runtime()] * on_cpu
