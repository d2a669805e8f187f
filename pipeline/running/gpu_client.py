"""Starting a GPU's process, and calling it from a worker."""

import os
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Client, Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import numpy as np

from ...data_manifests.subprocesses import spawn


class GpuProcess:
    """It is started again whenever it dies. Only this user can open its socket's folder."""

    module = f"{__package__}.gpu_server"

    def __init__(self, device: str) -> None:
        self.device, self.folder = device, TemporaryDirectory(prefix="emofeat-gpu-")
        self.address = str(Path(self.folder.name, "socket"))
        self.listener = socket.create_server(self.address, family=socket.AF_UNIX, backlog=1024)
        self.lock, self.closed = threading.Lock(), False
        self._start()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def _start(self) -> None:
        number = self.listener.fileno()
        how: dict[str, Any] = {"stdout": 2, "pass_fds": [number]}
        env = {**os.environ, "OMP_NUM_THREADS": "1"}
        self.process = spawn(self.module, self.device, str(number), env=env, **how)

    def _keep_alive(self) -> None:
        while not self.closed:
            self.process.wait()
            with self.lock, self.process:  # closes the dead one's pipe
                if not self.closed:
                    self._start()

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.process.kill()
        self.process.wait()
        self.listener.close()
        self.folder.cleanup()


class RemoteNetwork:
    """One network in a GPU's process."""

    def __init__(self, address: str, key: str, build: Callable[[], Any], precision: str) -> None:
        self.address, self.loading = address, cloudpickle.dumps((key, build, precision))
        self.channel: Connection | None = None
        self.lock = threading.Lock()
        self.notes: dict[str, Any] = {}
        self._ask(None)

    def __call__(self, array: np.ndarray, then: Any = None) -> list[np.ndarray]:
        return self._ask((array, then))

    def _ask(self, message: Any) -> Any:
        """If the process dies meanwhile, the next one gets one more try."""
        with self.lock:
            for _ in range(2):
                try:
                    if self.channel is None:
                        self.channel = Client(self.address)
                        self.channel.send_bytes(self.loading)
                        self.notes = self._answer(self.channel)
                    if message is not None:
                        self.channel.send(message)
                        return self._answer(self.channel)
                    return None
                except (EOFError, OSError):
                    self.channel = None
        raise OSError("the GPU's process failed twice on this; its log has the cause")

    def _answer(self, channel: Connection) -> Any:
        if isinstance(answer := channel.recv(), Exception):
            self.channel = None
            raise answer
        return answer
