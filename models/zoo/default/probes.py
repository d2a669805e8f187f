"""The default model's first stage: linear probes of one feature, chosen on held-out speakers."""

import torch
from torch import Tensor, nn

from ...data.batches import Series
from ...fitting import MOST_DEVIATIONS, temperature
from .solvers import logistic, ridge

NARROW = 256  # rows of up to this many values also get a radial kernel
FREQUENCIES = 1024
KERNEL_GAMMA = 0.4  # for rows of unit length
PENALTIES = (0.25, 1.0, 4.0, 16.0, 64.0)
LOGISTIC_PENALTY = 0.06  # as a share of the ridge penalty
LAYER_TOLERANCE = 0.05  # a layer that explains this share less than the best has 1/e of its weight
MOST_LAYERS = 4


class Probes(nn.Module):
    """Evidence for each output in each stretch of a clip, as a weighted mean over layers."""

    coefficients: Tensor
    layer_weights: Tensor
    frequencies: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        layers, width = shape[0] if len(shape) == 2 else 1, shape[-1]
        waves = FREQUENCIES if width <= NARROW and layers == 1 else 0
        self.linear_part = 0.5 if waves else 1.0
        self.register_buffer("frequencies", torch.randn(width, waves) * (2 * KERNEL_GAMMA) ** 0.5)
        self.register_buffer("coefficients", torch.zeros(layers, width + 2 * waves + 1, outputs))
        self.register_buffer("scale", torch.zeros(layers, width))
        self.register_buffer("layer_weights", torch.ones(layers) / layers)

    def _unit(self, values: Tensor) -> Tensor:
        """Scaled so that the training clips' means have about unit length in each layer."""
        return values.reshape(*values.shape[:2], *self.scale.shape) * self.scale

    def design(self, means: Tensor) -> Tensor:
        """From clips' means, rows of (clips, layers, columns) that end in a constant.

        Random Fourier features stand for the kernel, so that no training clip need be kept.
        """
        limit = MOST_DEVIATIONS / self.scale.shape[1] ** 0.5
        rows = self._unit(means[:, None])[:, 0].clamp_(-limit, limit)
        angles = rows @ self.frequencies
        waves = [angles.cos() / FREQUENCIES**0.5, angles.sin() / FREQUENCIES**0.5]
        return torch.cat([rows.mul_(self.linear_part), *waves, torch.ones_like(rows[..., :1])], 2)

    def forward(self, series: Series, coefficients: Tensor | None = None) -> Series:
        """For each stretch: the whole clip's scores, plus that stretch's linear deviation from
        them.
        """
        weights = self.coefficients if coefficients is None else coefficients
        mean = series.mean()
        whole = self.design(mean).flatten(1) @ weights.flatten(0, 1)
        own = self._unit(series.values - mean[:, None]).flatten(2)
        linear = weights[:, : self.scale.shape[1]].flatten(0, 1)
        return series.having(whole[:, None] + own @ linear * self.linear_part)

    def fit(
        self, means: Tensor, y: Tensor, fold: Tensor, folds: int, weights: Tensor | None
    ) -> Tensor:
        """Fit on clips' means, and give the coefficients that leave out each fold.

        `weights` are those of the classes, or None for numbers.
        """
        length = means.square().mean(0).view_as(self.scale).mul_(self.scale.shape[1]).sqrt_()
        self.scale.copy_(torch.where(length > 1e-3, 1 / length, 0))
        x = self.design(means)
        mass = torch.ones_like(y[:, :1]) if weights is None else (y @ weights)[:, None]
        shares = (y * mass).sum(0) / mass.sum()
        centred = y - shares

        def solved(layer: int, penalty: float) -> tuple[float, Tensor, Tensor]:
            """The share of variance explained in held-out speakers, coefficients, and scores."""
            root = mass.sqrt()
            found = ridge(x[:, layer] * root, centred * root, fold, folds, penalty)
            held = (x[:, layer] @ found)[fold, torch.arange(len(x), device=x.device)]
            agreement = torch.cosine_similarity((held * root).ravel(), (centred * root).ravel(), 0)
            return agreement.clamp(min=0).item() ** 2, found, held

        tried = [solved(layer, 1.0) for layer in range(x.shape[1])]
        gains = x.new_tensor([gain for gain, _, _ in tried])
        best, layers = gains.topk(min(MOST_LAYERS, len(gains)))
        parts = (best / best[0].clamp(min=1e-9) / LAYER_TOLERANCE).softmax(0)
        first = layers.tolist()[0]
        penalty = max(PENALTIES, key=lambda p: (tried[first] if p == 1 else solved(first, p))[0])
        fitted = x.new_zeros(folds + 1, *self.coefficients.shape)
        for layer, part in zip(layers.tolist(), parts, strict=True):
            _, found, held = tried[layer] if penalty == 1 else solved(layer, penalty)
            if weights is not None:  # the two losses make different mistakes, so take their mean
                offset, strength = shares.clamp(min=1e-6).log(), LOGISTIC_PENALTY * penalty
                found = found / temperature(held, y, weights, offset)
                found = (
                    found + logistic(x[:, layer], y * weights, fold, folds, strength, offset)
                ) / 2
            fitted[:, layer] = part * found
        self.layer_weights.zero_()[layers] = parts
        self.coefficients.copy_(fitted[-1])
        return fitted
