"""The process of a simulated GPU."""

import os
import time
from pathlib import Path

import torch

from emofeat.pipeline.running import gpu_server

SECONDS_A_CALL, SECONDS_AN_IMAGE = 0.005, 0.0001


class OnTheProcessor(gpu_server.GpuServer):
    """Real values. With `GPU_LOG` it records each batch, holds 5 rows at most, and breaks once."""

    def __init__(self, device):
        super().__init__("cpu")

    def forward(self, network, rows):
        log = Path(os.environ["GPU_LOG"])
        calls = log.read_text().splitlines() if log.exists() else []
        with log.open("a") as file:
            print(os.getpid(), len(rows), file=file)
        if len(calls) == 3:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if len(rows) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(network, rows)


class Simulated(gpu_server.GpuServer):
    """Its networks take time but no processor. Their outputs have the right shapes alone."""

    def __init__(self, device):
        super().__init__("cpu")
        self.examples = {}

    def forward(self, network, rows):
        if network not in self.examples:
            self.examples[network] = super().forward(network, rows[:1])
        time.sleep(SECONDS_A_CALL + SECONDS_AN_IMAGE * len(rows))
        if network.batched:
            return [one.expand(len(rows), *one.shape[1:]) for one in self.examples[network]]
        length = rows.shape[-1]  # of Whisper's bands, or of samples
        frames = (length + 1) // 2 if rows.ndim == 3 else (length - 80) // 320
        return [one[:, :1].expand(-1, frames, -1) for one in self.examples[network]]


if __name__ == "__main__":
    gpu_server.main(OnTheProcessor if "GPU_LOG" in os.environ else Simulated)
