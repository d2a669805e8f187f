"""How many workers this machine runs, and on which devices."""

import ctypes
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...data_manifests import InputError, suggest
from ..graph.specs import Runtime, Spec

DEVICES = ("auto", "cpu", "cuda")
WORKER_MB = 400


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise InputError(f"There is no device '{device}'. {suggest(device, DEVICES)}")


def gpu_count(device: str) -> int:
    count = 0
    if device != "cpu":
        try:
            ctypes.CDLL("libcuda.so.1")  # where there is no driver, torch need not be imported
        except OSError:
            pass
        else:
            import torch

            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device == "cuda" and not count:
        raise InputError("torch finds no CUDA device here. Use --device cpu or auto.")
    return count


def runtimes(
    device: str, workers: int | None, specs: Iterable[Spec], cores: int | None = None
) -> list[Runtime]:
    """One for each GPU, else one for each core as far as memory allows."""
    if workers is not None and workers < 1:
        raise InputError("--workers must be at least 1.")
    if gpus := gpu_count(device):
        return [
            Runtime(f"cuda:{number % gpus}", batch_size=64) for number in range(workers or gpus)
        ]
    if workers is None:
        import psutil
        from joblib import cpu_count  # heeds affinity and a container's quota

        memory = psutil.virtual_memory().available
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        need = WORKER_MB + sum(spec.memory() for spec in specs)
        workers = max(1, min(cores or cpu_count(), int(0.8 * memory / 2**20 / need)))
    return [Runtime()] * workers
