"""The device that a model runs on."""

import torch

from ...pipeline.running.devices import exact_float32, gpus


def find_device(name: str) -> torch.device:
    if not (found := gpus(name)):
        return torch.device("cpu")
    exact_float32()
    return torch.device(found[0])


def load_solvers(device: torch.device) -> None:
    """torch loads a GPU's solvers on first use, and fails if two threads get there at once."""
    if device.type == "cuda":
        torch.linalg.cholesky(torch.eye(1, device=device))
