"""Calling a GPU's process from a worker."""

import logging
import threading
import time
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from ..graph.specs import Runtime

Forward = Callable[..., list[np.ndarray]]
"""Takes an array, and optionally a `Reduction`, which on a GPU runs before the copy back."""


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
        """Send a message and return the answer. If the GPU's process dies, try its successor."""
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
                except EOFError, OSError:
                    self.channel = None
        raise OSError("the GPU's process failed twice on this; its log has the cause")

    def _answer(self, channel: Connection) -> Any:
        if isinstance(answer := channel.recv(), Exception):
            self.channel = None
            raise answer
        return answer


class Handover:
    """Runs a worker's networks on the CPU until the GPU's process has loaded all of them.

    They move together, because that process answers slowly while it is loading another network.
    """

    def __init__(self, address: str) -> None:
        self.socket = Path(address)
        self.on_gpu = self.socket.exists()
        self.networks: list[Forward] = []
        self.loaders: list[Callable[[], Forward]] = []
        self.lock = threading.Lock()
        if not self.on_gpu:
            threading.Thread(target=self._move_when_ready, daemon=True).start()

    def add(self, on_cpu: Forward, load_on_gpu: Callable[[], Forward]) -> Forward:
        """Return a function that runs this network wherever the worker's networks are."""
        with self.lock:
            index = len(self.networks)
            self.networks.append(load_on_gpu() if self.on_gpu else on_cpu)
            self.loaders.append(load_on_gpu)
        return lambda *arguments: self.networks[index](*arguments)

    def device(self) -> str:
        with self.lock:
            return self.socket.resolve().name if self.on_gpu else "cpu"

    def _move_when_ready(self) -> None:
        while not self.socket.exists():
            time.sleep(0.1)
        loaded: list[Forward] = []
        try:
            while not self.on_gpu:
                loaded += [load() for load in self.loaders[len(loaded) :]]
                with self.lock:
                    if len(loaded) == len(self.networks):  # unless one was added meanwhile
                        self.networks, self.on_gpu = loaded, True
        except Exception as error:
            message = "A worker stays on the CPU, because the GPU could not load its networks: %s"
            logging.getLogger("emofeat").warning(message, error)


@cache
def handover(address: str) -> Handover:
    """Return the one `Handover` that all networks of this worker share."""
    return Handover(address)


def current_device(runtime: Runtime) -> str:
    """Return the device on which this worker's networks run at the moment."""
    return handover(runtime.gpu_address).device() if runtime.gpu_address else runtime.device
