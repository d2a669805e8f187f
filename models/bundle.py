"""A trained model with all that is needed to use it again: JSON and safetensors, no pickle."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, NonNegativeFloat
from safetensors.torch import load_file, save

from ..data_manifests import InputError
from ..pipeline import Feature, StoredClip, read_json, write_json
from ..pipeline.graph.feature import features_from_json
from ..pipeline.validation import validated
from .bundled_weights import with_own_weights
from .data.groups import dialogue_of, group_of
from .data.inputs import Input
from .fitting import Model, find_device
from .fitting.context import Context
from .inference import Prediction, predict_stored
from .results.runs import Run, open_run, reading
from .tasks import Task, read_task
from .zoo.catalogue import MODELS, choose

FORMAT = 1
# A bundle lists every option of its model. One from before these options existed had these values.
EARLIER_OPTIONS = {
    "tanh": True,
    "grid_deviation": False,
    "pcma_gates": True,
    "linear_svm": False,
    "deviation": False,
    "stride": 1,
}


class _ClipSeconds(BaseModel):
    median: NonNegativeFloat
    long: NonNegativeFloat
    longest: NonNegativeFloat


class _SavedBundle(BaseModel):
    """The entries of `bundle.json`. The first bundles lack those that have defaults."""

    model: str
    options: dict[str, Any]
    task: dict[str, Any]
    inputs: list[Input]
    features: dict[str, Any]
    clip_seconds: _ClipSeconds
    where: list[str] = []
    normalise: str | None = None
    context: Context | None = None


@dataclass(frozen=True)
class Bundle:
    name: str
    model: Model[Any]
    features: Mapping[str, Feature]
    """The model's inputs, and any transcript and sentiment that are shown beside them."""
    clip_seconds: Mapping[str, float]
    """Of the training clips' lengths: the `median`, the `long` (95th percentile), the `longest`."""
    where: Sequence[str] = ()
    """The conditions that training clips met, and that clips must meet to be scored."""
    normalise: str | None = None
    context: Context | None = None

    @property
    def task(self) -> Task:
        return self.model.task

    @property
    def recipe(self) -> dict[str, Any]:
        """What `extract` needs to compute the features that training saw."""
        return {"features": {name: feature.recipe for name, feature in self.features.items()}}

    def save(self, folder: Path) -> None:
        entries = {
            "emofeat_bundle": FORMAT,
            "model": self.name,
            "options": self.model.options.model_dump(mode="json"),
            "task": asdict(self.task),
            "inputs": [asdict(item) for item in self.model.inputs],
            "features": {name: feature.to_json(name) for name, feature in self.features.items()},
            "clip_seconds": self.clip_seconds,
            "where": self.where,
            "normalise": self.normalise,
            "context": self.context and asdict(self.context),
        }
        write_json(folder / "bundle.json", entries, indent=2)
        state = {n: t.cpu().contiguous().clone() for n, t in self.model.state_dict().items()}
        (folder / "model.safetensors").write_bytes(save(state))

    @classmethod
    def load(
        cls, run: str | Path | Run, device: str = "auto", trust_code: bool = False
    ) -> "Bundle":
        """From a run, or from its `bundle` folder copied elsewhere."""
        alone = not isinstance(run, Run) and (Path(run) / "bundle.json").is_file()
        folder = Path(str(run)) if alone else open_run(run).path / "bundle"
        torch_device = find_device(device)
        with reading(folder), torch.random.fork_rng([]):
            entries = read_json(folder / "bundle.json")
            if entries.get("emofeat_bundle", 0) > FORMAT:
                raise InputError(f"{folder} was written by a newer emofeat. Upgrade emofeat.")
            saved = validated(_SavedBundle, entries)
            if saved.model not in MODELS and not trust_code:
                raise InputError(
                    f"This model is the Python code {saved.model}, which would be run. If you "
                    "trust it and this bundle, give --trust-code (in Python, trust_code=True)."
                )
            choice = choose(saved.model, EARLIER_OPTIONS | saved.options, lenient=True)
            model = choice.kind(saved.inputs, read_task(saved.task), choice.options)
            model.restore(load_file(folder / "model.safetensors"))
            features = features_from_json(saved.features)
            if lacking := model.shapes.keys() - features.keys():
                raise ValueError(f"it has no record of the feature '{min(lacking)}'")
            for name, feature in features.items():
                features[name] = replace(feature, recipe=with_own_weights(feature.recipe, folder))
            applied = dict(saved.clip_seconds), saved.where, saved.normalise, saved.context
            return cls(choice.name, model.to(torch_device), features, *applied)

    def apply(self, clips: Sequence[StoredClip], without: Sequence[str] = ()) -> list[Prediction]:
        """Predict from stored features, treating those named in `without` as missing.

        Groups' means and the turns around a clip are taken from the clips that are given.
        """
        return predict_stored(
            self.model, self.features, clips, without, self.normalise, self.context
        )

    def with_companions(self, clips: Sequence[StoredClip]) -> list[StoredClip]:
        """These clips, then the others of their dataset that share a dialogue or a mean."""
        if not clips or not (self.normalise or self.context):
            return list(clips)
        found = {clip.record.id: clip for clip in clips}
        keys = [dialogue_of] if self.context else []
        keys += [partial(group_of, name=self.normalise)] if self.normalise else []
        for key in keys:
            wanted = {key(clip.record) for clip in found.values()} - {None, ""}
            found |= {id: c for id, c in clips[0].dataset.items() if key(c.record) in wanted}
        return list(found.values())
