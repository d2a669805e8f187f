"""The device that a model runs on, and the processor's threads.

OpenMP's threads spin while they wait for each other. Beside other load they mostly wait, and
training then costs ten times the processor time of a single thread.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that it is limited too
import torch
from threadpoolctl import threadpool_limits

from ...pipeline.running.devices import exact_float32, gpus
from ...pipeline.running.limits import usable_cores


def find_device(name: str) -> torch.device:
    if not (found := gpus(name)):
        return torch.device("cpu")
    exact_float32()
    return torch.device(found[0])


def load_solvers(device: torch.device) -> None:
    """torch loads a GPU's solvers on first use, and fails if two threads get there at once."""
    if device.type == "cuda":
        torch.linalg.cholesky(torch.eye(1, device=device))


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def cores() -> int:
    """`OMP_NUM_THREADS` if it is set, else the cores that this process may use."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(given)) if given.isdecimal() else usable_cores()


@contextmanager
def without_spinning() -> Iterator[None]:
    """An operation gets several threads only if they sleep while they wait, as in the CLI."""
    sleeping = os.environ.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE"
    threads = min(cores(), torch.get_num_threads()) if sleeping else 1
    with _torch_threads(threads), threadpool_limits(1, "blas"):
        yield


def in_parallel[Item, Made](work: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
    """Independent work, one item on each core. It must draw no random numbers."""
    if len(items) == 1:
        return [work(items[0])]
    with _torch_threads(1), ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, items))
