"""Baselines on each clip's mean and deviation over time.

scikit-learn fits the classical ones. What it learns is copied into tensors, so that their bundles
need no pickle and run as every other model's do.
"""

import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.batches import Batch
from ..data.examples import Examples
from ..fitting.hardware import cores
from ..fitting.layers import dense, late_average
from ..fitting.loop import Output
from ..fitting.model import Model
from ..fitting.options import ModelOptions, NetworkOptions, WeightedOptions
from ..fitting.svm import KERNEL_EXAMPLES, apply_svm, fit_svm
from ..tasks import Multilabel, Numbers


def joined(batch: Batch) -> Tensor:
    """All features in one vector. A missing one is zeros, which is the training mean."""
    return torch.cat([series.values.flatten(1) for series in batch.features.values()], 1)


class Majority(Model[ModelOptions]):
    """The commonest class of the training clips, or their mean."""

    validation = "own"
    uses_seed = False

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        return {}

    def score(self, batch: Batch) -> Output:
        scores = self.task.link(self.standard_target(self.prior))
        return Output(scores.expand(len(batch), -1))


class Classical[Weighted: WeightedOptions](Model[Weighted]):
    validation = "calibrate"
    uses_seed = False
    most_examples = 50_000
    learned: tuple[str, ...] = ()
    """The names of the tensors that `solve` returns."""

    def build(self) -> None:
        for name in self.learned:
            self.register_buffer(name, torch.zeros(0))

    def solve(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """`y` is the truth, with numbers standardised. `weights` has its shape."""
        raise NotImplementedError

    def apply_to(self, x: Tensor, *learned: Tensor) -> Tensor:
        raise NotImplementedError

    def learn(self, train: Examples, valid: Examples | None) -> dict[str, Any]:
        train = self.sample(train, self.most_examples, "Fitting")
        x = torch.cat([joined(self.standardised(batch)).cpu() for batch in train.batches(256)])
        y, weights = self.standard_target(train.target).cpu(), self.weighting(train).of(train).cpu()
        with self.stage("solving"):
            learned = self.solve(x.numpy(), y.numpy(), (weights / weights.mean()).numpy())
            self.set_buffers(self.learned, learned)
        return {}

    def score(self, batch: Batch) -> Output:
        return Output(self.apply_to(joined(batch), *map(self.get_buffer, self.learned)))

    def from_votes(self, votes: Tensor) -> Tensor:
        return self.task.link(votes, 0.02 / self.width)


class LinearOptions(WeightedOptions):
    c: float | None = Field(default=None, gt=0)
    """The inverse of the penalty; by default 15 over the number of values."""


def _logistic(x: np.ndarray, mass: np.ndarray, c: float) -> np.ndarray:
    """Coefficients, then a row of intercepts. A clip counts towards each class by its `mass`."""
    from sklearn.linear_model import LogisticRegression

    rows, classes = np.nonzero(mass)
    found, seen = np.zeros((x.shape[1] + 1, mass.shape[1])), np.unique(classes)
    found[-1] = np.where(mass.any(0), 0, -20)
    if len(seen) > 1:
        regression = LogisticRegression(alpha=1 / c, max_iter=1000)
        fitted = regression.fit(x[rows], classes, mass[rows, classes])
        scored = seen[-len(fitted.coef_) :]  # of two classes, only the second has a score
        found[:-1, scored], found[-1, scored] = fitted.coef_.T, fitted.intercept_
    return found


class LinearProbe(Classical[LinearOptions]):
    """Logistic or ridge regression."""

    Settings = LinearOptions
    learned = ("coefficients", "intercepts")

    def solve(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        c = self.options.c or 15 / x.shape[1]
        if x.shape[1] <= len(x):
            return self._regress(x, y, weights, c)
        # The solution lies in the span of the clips, where it is the same and far quicker to find.
        sizes, axes = np.linalg.eigh((x @ x.T).astype(float))
        kept = sizes >= sizes[-1] * 1e-7
        lengths, axes = np.sqrt(sizes[kept].clip(1e-12)), axes[:, kept]
        coefficients, intercepts = self._regress(axes * lengths, y, weights, c)
        return [x.T @ (axes / lengths @ coefficients).astype(x.dtype), intercepts]

    def _regress(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, c: float
    ) -> list[np.ndarray]:
        from sklearn.linear_model import Ridge

        if isinstance(self.task, Numbers):
            fitted = Ridge(alpha=1 / c).fit(x, y, weights[:, 0])
            return [fitted.coef_.reshape(self.width, -1).T, np.reshape(fitted.intercept_, -1)]
        if isinstance(self.task, Multilabel):
            pairs = np.stack([1 - y, y], 2) * weights[..., None]
            both = np.hstack([np.diff(_logistic(x, pairs[:, n], c)) for n in range(self.width)])
        else:
            both = _logistic(x, y * weights, c)
        return [both[:-1], both[-1]]

    def apply_to(self, x: Tensor, *learned: Tensor) -> Tensor:
        return x @ learned[0] + learned[1]


class SvmOptions(WeightedOptions):
    c: float = Field(default=10.0, gt=0)


class Svm(Classical[SvmOptions]):
    Settings = SvmOptions
    most_examples = KERNEL_EXAMPLES
    learned = ("support", "coefficients", "intercepts")

    def solve(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        return fit_svm(x, y, weights, self.task, self.options.c)

    def apply_to(self, x: Tensor, *learned: Tensor) -> Tensor:
        return apply_svm(x, *learned)


class NeighbourOptions(WeightedOptions):
    neighbours: int = Field(default=15, ge=1)


class NearestNeighbours(Classical[NeighbourOptions]):
    """Votes weighted by the inverse of the distance."""

    Settings = NeighbourOptions
    learned = ("points", "answers", "importance")

    def solve(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        return [x, y, weights.mean(1).clip(1e-9)]

    def apply_to(self, x: Tensor, *learned: Tensor) -> Tensor:
        points, answers, importance = learned
        count = min(self.options.neighbours, len(points))
        distances, nearest = torch.cdist(x, points).topk(count, largest=False)
        # The floor is above the rounding of a distance, so a training clip scores alike each time.
        weights = importance[nearest] / distances.clamp(min=0.01 * x.shape[1] ** 0.5)
        votes = (answers[nearest] * weights[..., None]).sum(1)
        return self.from_votes(votes / weights.sum(1, keepdim=True))


class TreeOptions(WeightedOptions):
    depth: int = Field(default=12, ge=1, le=100)
    leaf: int = Field(default=2, ge=1)
    """The fewest clips in a leaf."""


class ForestOptions(TreeOptions):
    trees: int = Field(default=200, ge=1)


class DecisionTree(Classical[TreeOptions]):
    Settings = TreeOptions
    uses_seed = True
    learned = ("nodes", "answers")

    def grow(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, **shared: Any) -> list[Any]:
        """Regression serves every task: on one-hot classes, squared error is Gini impurity."""
        from sklearn.tree import DecisionTreeRegressor

        return [DecisionTreeRegressor(**shared).fit(x, y, weights)]

    def solve(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        grown = self.grow(
            x,
            y.squeeze(1) if self.width == 1 else y,
            weights.mean(1),
            max_depth=self.options.depth,
            min_samples_leaf=self.options.leaf,
            random_state=torch.initial_seed(),
        )
        trees = [fitted.tree_ for fitted in grown]
        size = max(tree.node_count for tree in trees)
        nodes, answers = np.zeros((len(trees), size, 4)), np.zeros((len(trees), size, self.width))
        for n, tree in enumerate(trees):
            own, leaf = np.arange(tree.node_count), tree.children_left < 0
            sides = (np.where(leaf, own, s) for s in (tree.children_left, tree.children_right))
            nodes[n, own] = np.stack([tree.feature.clip(0), tree.threshold, *sides], 1)
            answers[n, own] = tree.value.reshape(tree.node_count, -1)
        return [nodes, answers]

    def apply_to(self, x: Tensor, *learned: Tensor) -> Tensor:
        nodes, answers = learned
        trees = torch.arange(len(nodes), device=x.device)
        at = trees.new_zeros(len(x), len(nodes))
        for _ in range(self.options.depth):  # leaves lead to themselves
            value, threshold, left, right = nodes[trees, at].unbind(2)
            at = torch.where(x.gather(1, value.long()) <= threshold, left, right).long()
        return self.from_votes(answers[trees, at].mean(1))


class RandomForest(DecisionTree):
    Settings = ForestOptions

    def grow(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, **shared: Any) -> list[Any]:
        from sklearn.ensemble import RandomForestRegressor

        assert isinstance(self.options, ForestOptions)
        shared |= {"max_features": "sqrt", "n_jobs": cores()}
        return RandomForestRegressor(self.options.trees, **shared).fit(x, y, weights).estimators_


class DenseOptions(NetworkOptions):
    hidden: int = Field(default=128, ge=1)


def _perceptron(inputs: int, outputs: int, options: DenseOptions) -> nn.Module:
    hidden = dense(inputs, options.hidden, options.dropout)
    return nn.Sequential(hidden, nn.Linear(options.hidden, outputs))


class Concatenation(Model[DenseOptions]):
    """Early fusion: one hidden layer over all features."""

    Settings = DenseOptions

    def build(self) -> None:
        self.head = _perceptron(sum(map(math.prod, self.shapes.values())), self.width, self.options)

    def score(self, batch: Batch) -> Output:
        return Output(self.head(joined(batch)))


class LateOptions(DenseOptions):
    average: Literal["equal", "learned"] = "equal"


class LateFusion(Model[LateOptions]):
    """A classifier for each feature, each with its own loss, and their answers averaged."""

    Settings = LateOptions

    def build(self) -> None:
        sizes = map(math.prod, self.shapes.values())
        self.heads = nn.ModuleList(_perceptron(size, self.width, self.options) for size in sizes)
        self.trust = nn.Parameter(torch.zeros(len(self.heads)), self.options.average == "learned")

    def score(self, batch: Batch) -> Output:
        parts = [
            (head(batch[name].values.flatten(1)), batch[name].present)
            for name, head in zip(self.shapes, self.heads, strict=True)
        ]
        return Output(late_average(parts, self.trust, self.task), parts=tuple(parts))

    def weights(self) -> dict[str, Any]:
        return {"features": dict(zip(self.shapes, self.trust.softmax(0).tolist(), strict=True))}
