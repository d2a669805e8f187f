"""RBF support vector machines: fitted by scikit-learn, and applied in torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

KERNEL_EXAMPLES = 10_000  # a kernel matrix grows with the square


def radial_kernel(x: Tensor, support: Tensor) -> Tensor:
    """For values of about unit variance."""
    return torch.exp(-torch.cdist(x, support).square() / x.shape[1])


def fit_svm(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, classes: bool, c: float
) -> list[np.ndarray]:
    """Support vectors, coefficients and intercepts: a machine for each class, or each number."""
    from sklearn.svm import SVC, SVR

    kernel = radial_kernel(torch.from_numpy(x), torch.from_numpy(x)).double().numpy()
    coefficients, intercepts = np.zeros(y.shape), np.zeros(y.shape[1])
    for n, target in enumerate(y.T):
        if classes and target.min() == target.max():
            intercepts[n] = 6 * target[0] - 3
            continue
        machine: Any = (SVC if classes else SVR)(kernel="precomputed", C=c)
        machine.fit(kernel, target, weights)
        coefficients[machine.support_, n] = machine.dual_coef_[0]
        intercepts[n] = machine.intercept_[0]
    used = coefficients.any(1)
    return [x[used], coefficients[used], intercepts]


def apply_svm(x: Tensor, support: Tensor, coefficients: Tensor, intercepts: Tensor) -> Tensor:
    return radial_kernel(x, support) @ coefficients + intercepts
