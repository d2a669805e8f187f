"""A CUDA driver with simulated GPUs. This does not import torch, so it costs a run no time."""

import time

from emofeat.pipeline import Mapper
from emofeat.pipeline.running import devices, gpu_processes
from emofeat.pipeline.running.gpu_client import handover
from tests.support.made_up_features import Numbers


def plug_in(patch, module="tests.support.simulated_gpu_server", count=1):
    """`patch` is `setattr`, or that of a test's monkeypatch."""
    patch(devices, "_driver", lambda: Driver(count))
    patch(devices, "_usable_gpus", devices.visible_gpus)
    patch(gpu_processes.GpuProcess, "module", module)


class Driver:
    """Like CUDA's, it counts no device until it is initialised."""

    def __init__(self, count):
        self.count, self.visible = count, 0

    def cuInit(self, flags):
        self.visible = self.count
        return 0

    def cuDeviceGetCount(self, pointer):
        pointer.contents.value = self.visible


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Moved(Mapper):
    """Gives 0 on the CPU and 1 on the GPU. The first call waits until it has been moved there."""

    kind = "moved"

    of: Numbers = Numbers()

    def load(self, runtime):
        if (own := handover(runtime.gpu_address)).on_gpu:
            return lambda rows: [[1]] * len(rows)

        def on_cpu(rows):
            wait_until(lambda: own.on_gpu)
            return [[0]] * len(rows)

        return own.add(on_cpu, lambda: lambda rows: [[1]] * len(rows))
