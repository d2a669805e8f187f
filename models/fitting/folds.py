"""Fitting a model for one fold: its search for options, its validation and its context."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..data.examples import Examples
from ..data.inputs import Input
from ..data.splits import Fold, assign_folds, hold_out
from ..tasks import Probabilities, Task
from .context import Context, answer_table
from .loop import Weighting, scored
from .model import Model
from .options import ModelOptions, WeightedOptions

SEARCH_FOLDS = 3


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable random numbers and kernels, without disturbing the caller's."""
    gpus = [device] if device.type == "cuda" else []
    cudnn = torch.backends.cudnn
    repeatable = cudnn.flags(True, benchmark=False, deterministic=True, allow_tf32=cudnn.allow_tf32)
    with torch.random.fork_rng(gpus), repeatable:
        torch.manual_seed(seed)
        yield


@dataclass
class Fitted:
    model: Model[Any]
    record: dict[str, Any]
    """What fits.json keeps."""
    train: Examples
    valid: Examples | None
    held_out: tuple[np.ndarray, Tensor] | None = None
    """Clips that the model was not fitted on and will not be tested on, and its scores for them."""


@dataclass(frozen=True)
class Trainer:
    """Nothing here is given a fold's test clips."""

    kind: type[Model[Any]]
    inputs: Sequence[Input]
    task: Task
    candidates: Sequence[ModelOptions]
    """The options to choose among."""
    seed: int
    context: str = "none"
    around: Sequence[csr_array] = field(default_factory=list)

    def fit(self, options: ModelOptions, train: Examples, valid: Examples | None) -> Fitted:
        with _seeded(self.seed, train.targets.device):
            model = self.kind(self.inputs, self.task, options).to(train.targets.device)
            return Fitted(model, model.fit(train, valid), train, valid, model.held_out)

    def fit_fold(self, fold: Fold, examples: Examples) -> Fitted:
        train = examples.of_clips(fold.train)
        dev = None if fold.dev is None else examples.of_clips(fold.dev)
        if len(self.candidates) == 1:
            return self._validated(self.candidates[0], train, dev, fold.name)
        scores = [self._trial(options, train, dev) for options in self.candidates]
        chosen = int(np.argmax(scores))
        fitted = self._validated(self.candidates[chosen], train, dev, fold.name)
        fitted.record["search"] = {"scores": scores, "chosen": chosen}
        return fitted

    def _validated(
        self, options: ModelOptions, everything: Examples, dev: Examples | None, salt: str
    ) -> Fitted:
        use = self.kind.validation
        has_use = isinstance(self.task, Probabilities) or self.context != "none"
        if use == "own" or (use == "calibrate" and not has_use):
            return self.fit(options, everything, None)
        train, valid = everything, dev
        if dev is None and (held := hold_out(everything.group, f"{self.seed} {salt}")).any():
            train, valid = everything.take(~held), everything.take(held)
        fitted = self.fit(options, train, valid)
        if valid is not None and self.context != "none":
            fitted.held_out = valid.clip, scored(fitted.model, valid, fitted.model.batch_size)[0]
        if use == "stop" or len(train) == len(everything):
            return fitted
        chosen = {"epochs": fitted.record["epochs"]} if use == "refit" else {}
        whole = self.fit(options.model_copy(update=chosen), everything, None).model
        whole.temperature.copy_(fitted.model.temperature)
        whole.stages = dict(Counter(whole.stages) + Counter(fitted.model.stages))
        return replace(fitted, model=whole, train=everything)

    def _trial(self, options: ModelOptions, train: Examples, dev: Examples | None) -> float:
        """The mean of the task's leading scores on dev, or else on folds of training speakers."""
        if dev is not None:
            pairs = [(train, dev)]
        else:
            groups = train.group if len(set(train.group)) > 1 else train.clip
            fold = assign_folds(groups, min(SEARCH_FOLDS, len(set(groups))), self.seed)
            pairs = [(train.take(fold != n), train.take(fold == n)) for n in np.unique(fold)]
        parts = []
        for seen, unseen in pairs:
            model = self._validated(options, seen, dev, "search").model
            parts.append(scored(model, unseen, model.batch_size))
        scores, truth, _ = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
        found = self.task.summary(truth.numpy(), self.task.activate(scores).numpy())
        return float(np.mean([found[name] for name in self.task.leads]))

    def fit_context(self, fitted: Fitted, examples: Examples, known: Mapping[int, Any]) -> Context:
        """`known` has the model's answers for any unlabelled clips."""
        model, train = fitted.model, fitted.train
        clips, scores = fitted.held_out or (train.clip, scored(model, train, model.batch_size)[0])
        answers = answer_table(self.task, known, len(examples))
        answers[clips] = self.task.activate(scores).cpu()
        options = model.options if isinstance(model.options, WeightedOptions) else WeightedOptions()
        held = examples.take(clips)
        truth, weights = held.target.cpu(), Weighting(self.task, options, train).of(held).cpu()
        return Context.fit(self.context, model.task, self.around, answers, clips, truth, weights)
