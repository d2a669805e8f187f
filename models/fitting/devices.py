"""The device that a model runs on."""

import torch

from ...pipeline.running.devices import check_device, gpu_count


def find_device(name: str) -> torch.device:
    check_device(name)
    return torch.device("cuda" if gpu_count(name) else "cpu")
