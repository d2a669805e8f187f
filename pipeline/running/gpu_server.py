"""A GPU's process: it holds the networks once, and runs them in batches for every worker.

Each connection has a thread that copies to and from the GPU on a stream of its own, so copies
overlap with the one thread that computes.
"""

import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ...data_manifests import InputError, paused_gc
from ...data_manifests.subprocesses import end_with_parent
from .devices import exact_float32, gpus

MOST_ROWS = 256
Reduction = Callable[[Sequence[Any]], Sequence[Any]]
"""Reduces a network's outputs to the values that are kept. It takes tensors or arrays."""


@dataclass(eq=False)
class Loaded:
    module: Any
    notes: dict[str, Any]
    precision: str
    batched: bool
    """Whether its input's first axis is a batch, which several workers' rows may share."""
    most_rows: int = MOST_ROWS


@dataclass(eq=False)
class _Call:
    network: Loaded
    rows: Any
    outcome: Future[Any] = field(default_factory=Future)


class GpuServer:
    """Networks in torch on one device, which may also be the CPU."""

    def __init__(self, device: str) -> None:
        exact_float32()
        self.device, self.is_gpu = device, device.startswith("cuda")
        self.networks: dict[str, Loaded] = {}
        self.loading = threading.Lock()
        self.waiting: list[_Call] = []
        self.arrival = threading.Condition()
        self.streams = threading.local()
        threading.Thread(target=self._compute, daemon=True).start()

    def load(self, key: str, build: Callable[[], Any], precision: str) -> Loaded:
        """`build` gives a blueprint: a module, its notes, and `other` if its input varies."""
        with self.loading:
            if key not in self.networks:
                with paused_gc():  # the first network imports large libraries
                    made = build()
                module = made.module.eval().to(self.device)
                self.networks[key] = Loaded(module, made.notes, precision, made.other is None)
            return self.networks[key]

    def run(self, network: Loaded, array: np.ndarray, then: Reduction | None) -> list[np.ndarray]:
        import torch

        if self.is_gpu and not hasattr(self.streams, "own"):
            self.streams.own = torch.cuda.Stream(self.device)
        stream = getattr(self.streams, "own", None)
        with torch.inference_mode(), torch.cuda.stream(stream) if stream else nullcontext():
            call = _Call(network, torch.from_numpy(np.ascontiguousarray(array)))
            call.rows = (call.rows.pin_memory() if self.is_gpu else call.rows).to(self.device)
            with self.arrival:
                self.waiting.append(call)
                self.arrival.notify()
            outputs, finished = call.outcome.result()
            if stream:
                stream.wait_event(finished)
            wanted = then(outputs) if then else outputs
            joined = torch.cat([part.float().flatten() for part in wanted]).cpu().numpy()
        parts = np.split(joined, np.cumsum([part.numel() for part in wanted])[:-1])
        return [flat.reshape(part.shape) for flat, part in zip(parts, wanted, strict=True)]

    def _next_batch(self) -> list[_Call]:
        with self.arrival:
            self.arrival.wait_for(lambda: self.waiting)
            first = self.waiting[0]
            alike = [call for call in self.waiting if call.network is first.network]
            batch = alike if first.network.batched else [first]
            self.waiting = [call for call in self.waiting if call not in batch]
            return batch

    def _compute(self) -> None:
        while True:
            batch = self._next_batch()
            try:
                for call, outcome in zip(batch, self._outcomes(batch), strict=True):
                    call.outcome.set_result(outcome)
            except Exception as error:
                for call in batch:
                    call.outcome.set_exception(error)

    def _outcomes(self, batch: list[_Call]) -> list[tuple[Sequence[Any], Any]]:
        """Return each call's outputs, and the CUDA event after which they can be read."""
        import torch

        network = batch[0].network
        with torch.inference_mode():
            if network.batched:
                outputs = self._in_parts(network, torch.cat([call.rows for call in batch]))
                sizes = [len(call.rows) for call in batch]
                each = zip(*(output.split(sizes) for output in outputs), strict=True)
            else:
                each = [self.forward(network, batch[0].rows)]
        finished = torch.cuda.current_stream(self.device).record_event() if self.is_gpu else None
        return [(own, finished) for own in each]

    def _in_parts(self, network: Loaded, rows: Any) -> list[Any]:
        """Where memory runs out, this network's batches are halved from then on."""
        import torch

        while True:
            try:
                parts = [self.forward(network, part) for part in rows.split(network.most_rows)]
                return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]
            except torch.OutOfMemoryError:
                if (size := min(network.most_rows, len(rows))) == 1:
                    raise
                network.most_rows = size // 2

    def forward(self, network: Loaded, rows: Any) -> Sequence[Any]:
        import torch

        has_bfloat16 = self.is_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        halved = network.precision == "bfloat16" and has_bfloat16
        with torch.autocast(rows.device.type, torch.bfloat16, enabled=halved):
            return [output.float() for output in network.module(rows)]


def _answer(server: GpuServer, channel: Connection) -> None:
    """A connection names one network, then sends inputs for it."""
    network = None
    with channel, suppress(EOFError, OSError):
        while True:
            message = channel.recv()
            try:
                if network is None:
                    answer: Any = (network := server.load(*message)).notes
                else:
                    answer = server.run(network, *message)
            except Exception as error:
                if _breaks_the_gpu(error):
                    traceback.print_exc()
                    os._exit(1)  # nothing works on it again until a new process opens it
                unexpected = RuntimeError(f"{type(error).__name__}: {error}")
                answer = InputError(str(error)) if isinstance(error, InputError) else unexpected
            channel.send(answer)


def _breaks_the_gpu(error: Exception) -> bool:
    is_from_cuda = "CUDA error" in str(error) or "cuDNN error" in str(error)
    return isinstance(error, RuntimeError) and is_from_cuda


def _open(device: str) -> None:
    """Exit if the GPU cannot be used. A GPU that torch was not built for is skipped silently."""
    import torch

    if device not in gpus("auto"):
        sys.exit()
    try:
        torch.zeros(1, device=device)
    except RuntimeError as error:
        sys.exit(f"{device} is not used, because it cannot be opened: {str(error).splitlines()[0]}")


def main(kind: type[GpuServer] = GpuServer) -> None:
    """Arguments: the device, a socket that the parent listens on, and a pipe to signal on."""
    end_with_parent()
    with paused_gc():
        server, listener = kind(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    if server.is_gpu:
        _open(server.device)
    os.write(int(sys.argv[3]), b"ready")
    while True:
        channel = Connection(listener.accept()[0].detach())
        threading.Thread(target=_answer, args=(server, channel), daemon=True).start()


if __name__ == "__main__":
    main()
