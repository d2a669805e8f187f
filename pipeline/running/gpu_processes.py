"""Starting a process for each GPU, once there is enough work to repay its start."""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import accumulate, cycle
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from ...data_manifests.subprocesses import spawn
from ..graph.specs import Runtime
from . import devices
from .planner import Unit

# A GPU's process takes 10 to 20 seconds of one core to import its libraries and load networks.
LONG_RUN_SECONDS = 30
# A socket's whole path must fit in 107 bytes.
LONGEST_TEMPORARY_FOLDER = 80


class GpuProcess:
    """One GPU's process. It is restarted whenever it dies, unless it could not open its GPU."""

    module = f"{__package__}.gpu_server"

    def __init__(self, device: str, folder: Path) -> None:
        self.device, self.address = device, str(folder / device)
        self.listener = socket.create_server(self.address, family=socket.AF_UNIX, backlog=1024)
        self.lock, self.closed = threading.Lock(), False
        self.usable: Future[bool] = Future()
        """Whether the first process could open the GPU."""
        self._start()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def _start(self) -> None:
        self.ready, theirs = os.pipe()
        numbers = [self.listener.fileno(), theirs]
        how: dict[str, Any] = {"stdout": 2, "pass_fds": numbers}
        env = {**os.environ, "OMP_NUM_THREADS": "1"}
        self.process = spawn(self.module, self.device, *map(str, numbers), env=env, **how)
        os.close(theirs)

    def _keep_alive(self) -> None:
        while True:
            with os.fdopen(self.ready, "rb") as pipe:
                opened = bool(pipe.read(1))
            if not self.usable.done():
                self.usable.set_result(opened)
            self.process.wait()
            with self.lock, self.process:  # closes the dead one's pipe
                if self.closed or not opened:
                    self.listener.close()  # so that workers get an error, and do not wait
                    return
                self._start()

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.process.kill()
            self.listener.close()
        self.process.wait()


class GpuProcesses:
    """The GPU processes of one pool. Their sockets are in a folder that only this user can open.

    With `late_gpu`, a worker's address is a link that appears when its GPU's process is ready.
    """

    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        self.runtimes = list(runtimes)
        """The given runtimes, each with the address of its GPU's process."""
        self.processes: list[GpuProcess] = []
        self.lock, self.closed = threading.Lock(), False
        self.waiting = any(runtime.late_gpu for runtime in runtimes)
        self.cpu_workers = sum(runtime.device == "cpu" for runtime in runtimes)
        self.worker_seconds = self.started_weight = self.total_weight = 0.0
        self.folder: TemporaryDirectory[str] | None = None
        if self.waiting or self.cpu_workers < len(runtimes):
            fits = len(os.fsencode(gettempdir())) <= LONGEST_TEMPORARY_FOLDER
            self.folder = TemporaryDirectory(prefix="emofeat-", dir=None if fits else "/tmp")
            for number, runtime in enumerate(runtimes):
                name = str(number) if runtime.late_gpu else runtime.device
                address = str(Path(self.folder.name, name))
                self.runtimes[number] = replace(runtime, gpu_address=address)
            self._start(sorted({runtime.device for runtime in runtimes if not runtime.late_gpu}))

    def expect(self, unit: Unit) -> Callable[[int], None]:
        """Count this unit as work to do. Call the result with the index of its current clip."""
        weights = list(accumulate(job.weight for job in unit.jobs))
        with self.lock:
            self.total_weight += sum(job.weight for job in unit.jobs)
        counted, since = 0.0, None

        def at(index: int) -> None:
            nonlocal counted, since
            now, reached = time.monotonic(), max(counted, weights[index])
            self._advance(now - (since or now), reached - counted)
            counted, since = reached, now

        return at

    def _advance(self, seconds: float, weight: float) -> None:
        """Start the GPUs once all of the work, done or not, is too long for the CPU.

        A clip counts as done as soon as it is started, so the estimate errs on the short side.
        """
        with self.lock:
            self.worker_seconds += seconds
            self.started_weight += weight
            if self.waiting and self.started_weight:
                pace = self.worker_seconds / self.started_weight / self.cpu_workers
                if pace * self.total_weight >= LONG_RUN_SECONDS:
                    self.waiting = False
                    threading.Thread(target=self._start_late, daemon=True).start()

    def _start(self, gpus: list[str]) -> None:
        with self.lock:
            if self.folder and not self.closed:
                self.processes = [GpuProcess(gpu, Path(self.folder.name)) for gpu in gpus]

    def _start_late(self) -> None:
        self._start(devices.visible_gpus())
        usable = [process for process in self.processes if process.usable.result()]
        with self.lock:
            if not self.closed:
                for runtime, process in zip(self.runtimes, cycle(usable)):
                    Path(str(runtime.gpu_address)).symlink_to(process.address)

    def close(self) -> None:
        with self.lock:
            self.closed = True
        for process in self.processes:
            process.close()
        if self.folder:
            self.folder.cleanup()
