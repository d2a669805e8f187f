"""Support vector machines: fitted by scikit-learn, and applied in torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tasks import Probabilities, Task

KERNEL_EXAMPLES = 10_000  # a kernel matrix grows with the square


def _kernel(x: Tensor, support: Tensor, linear: bool) -> Tensor:
    """Linear or RBF, for values of about unit variance."""
    if linear:
        return x @ support.T / x.shape[1]
    return torch.exp(-torch.cdist(x, support).square() / x.shape[1])


def fit_svm(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, task: Task, c: float, linear: bool = False
) -> list[np.ndarray]:
    """Support vectors, coefficients and intercepts: a machine for each class, or each number.

    `weights` has the shape of `y`.
    """
    from sklearn.svm import SVC, SVR

    kernel = _kernel(torch.from_numpy(x), torch.from_numpy(x), linear).double().numpy()
    coefficients, intercepts = np.zeros(y.shape), np.zeros(y.shape[1])
    classifies = isinstance(task, Probabilities)
    for n in range(y.shape[1]):
        rows = np.flatnonzero(weights[:, n])
        target = task.chosen(y[rows])[:, n] if isinstance(task, Probabilities) else y[rows, n]
        if classifies and target.min() == target.max():
            intercepts[n] = 6 * target[0] - 3
            continue
        machine: Any = (SVC if classifies else SVR)(kernel="precomputed", C=c)
        machine.fit(
            kernel if len(rows) == len(x) else kernel[np.ix_(rows, rows)], target, weights[rows, n]
        )
        coefficients[rows[machine.support_], n] = machine.dual_coef_[0]
        intercepts[n] = machine.intercept_[0]
    used = coefficients.any(1)
    return [x[used], coefficients[used], intercepts]


def apply_svm(
    x: Tensor, support: Tensor, coefficients: Tensor, intercepts: Tensor, *, linear: bool = False
) -> Tensor:
    return _kernel(x, support, linear) @ coefficients + intercepts
