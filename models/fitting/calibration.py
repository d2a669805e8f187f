"""Temperature scaling."""

import numpy as np
import torch
from torch import Tensor


def temperature(scores: Tensor, target: Tensor, weights: Tensor, offset: Tensor | int = 0) -> float:
    """The divisor of logits that fits held-out clips best.

    Targets are softened as if one more clip had been wrong, so that a few clips, all right, do
    not prove certainty.
    """
    soft = (target * len(target) + 1 / target.shape[1]) / (len(target) + 1) * weights
    tried = torch.logspace(-1.3, 1.3, 105)
    losses = [-(soft * (scores / value + offset).log_softmax(1)).sum() for value in tried.tolist()]
    return tried[int(np.argmin(torch.stack(losses).tolist()))].item()
