"""A trained model with all that is needed to use it again: JSON and safetensors, no pickle.

Weights that a recipe names by their path travel with it, so that it works when copied.

torch is imported only once the model itself is used, so that an extraction need not wait for it.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel, NonNegativeFloat

from ..data_manifests import InputError, atomic_write
from ..pipeline import Feature, StoredClip, cache_folder, digest_of, read_json, write_json
from ..pipeline.digests import digest
from ..pipeline.graph.feature import features_from_json
from ..pipeline.validation import validated
from .data.groups import check_groups, check_turns, companions, tell_speakers_apart
from .data.inputs import Input
from .predictions import Prediction
from .results.runs import Run, open_run, reading
from .tasks import read_task
from .zoo import MODELS

if TYPE_CHECKING:
    from .fitting.model import Model

FORMAT = 1
SMALL_SUFFIXES = (".json", ".txt", ".model")  # configuration and vocabulary
# A bundle lists every option of its model. One from before these options existed had these values.
EARLIER_OPTIONS = {
    "tanh": True,
    "grid_deviation": False,
    "pcma_gates": True,
    "linear_svm": False,
    "deviation": False,
    "stride": 1,
}


class ClipSeconds(BaseModel):
    """The lengths of the training clips."""

    median: NonNegativeFloat
    long: NonNegativeFloat
    """The 95th percentile."""
    longest: NonNegativeFloat


class _SavedBundle(BaseModel):
    """The entries of `bundle.json`. The first bundles lack those that have defaults."""

    model: str
    options: dict[str, Any]
    task: dict[str, Any]
    inputs: list[Input]
    features: dict[str, Any]
    clip_seconds: ClipSeconds
    where: list[str] = []
    normalise: str | None = None
    context: dict[str, Any] | None = None


def content_digest(clip: StoredClip) -> bytes:
    """Equal for clips with the same stretch of the same recording, whatever they are called.

    Different turns often have the same short text, so a clip of text alone counts by its id too.
    """
    record = clip.record
    heard = [*clip.digests[:2], record.start or 0.0, record.end, record.channel, record.audio_track]
    return digest_of(heard if record.path else [record.id, record.text]).encode()[:16]


def save_bundle(
    folder: Path,
    model: Model[Any],
    features: Mapping[str, Feature],
    trained_on: Iterable[StoredClip],
    entries: Mapping[str, Any],
) -> None:
    """`entries` are those of `bundle.json` that the model and its features do not give."""
    from safetensors.torch import save

    described = {
        "emofeat_bundle": FORMAT,
        "options": model.options.model_dump(mode="json"),
        "task": asdict(model.task),
        "inputs": [asdict(item) for item in model.inputs],
        "features": {name: feature.to_json(name) for name, feature in features.items()},
    }
    write_json(folder / "bundle.json", {**entries, **described}, indent=2)
    state = {n: t.cpu().contiguous().clone() for n, t in model.state_dict().items()}
    (folder / "model.safetensors").write_bytes(save(state))
    np.save(folder / "trained_on.npy", np.unique(list(map(content_digest, trained_on))))


class Bundle:
    def __init__(
        self, run: str | Path | Run, device: str = "auto", trust_code: bool = False
    ) -> None:
        """Open the bundle of a run, or a `bundle` folder that was copied elsewhere."""
        alone = not isinstance(run, Run) and (Path(run) / "bundle.json").is_file()
        self.folder = folder = Path(str(run)) if alone else open_run(run).path / "bundle"
        self.device = "cpu" if device == "auto" else device  # a GPU takes longer to open than this
        with reading(folder):
            entries = read_json(folder / "bundle.json")
            if entries.get("emofeat_bundle", 0) > FORMAT:
                raise InputError(f"{folder} was written by a newer emofeat. Upgrade emofeat.")
            self._saved = saved = validated(_SavedBundle, entries)
            if saved.model not in MODELS and not trust_code:
                raise InputError(
                    f"This model is the Python code {saved.model}, which would be run. If you "
                    "trust it and this bundle, give --trust-code (in Python, trust_code=True)."
                )
            self.name, self.task = saved.model, read_task(saved.task)
            self.inputs: list[str] = [item.name for item in saved.inputs]
            self.features = {
                name: replace(feature, recipe=with_own_weights(feature.recipe, folder))
                for name, feature in features_from_json(saved.features).items()
            }
            """The model's inputs, and any transcript and sentiment that are shown beside them."""
            if lacking := set(self.inputs) - self.features.keys():
                raise ValueError(f"it has no record of the feature '{min(lacking)}'")
        self.clip_seconds: ClipSeconds = saved.clip_seconds
        self.where: list[str] = saved.where
        """The conditions that training clips met, and that clips must meet to be scored."""
        self.normalise: str | None = saved.normalise
        self.context: dict[str, Any] | None = saved.context

    @classmethod
    def load(cls, run: str | Path | Run, device: str = "auto", trust_code: bool = False) -> Self:
        """Open a bundle and load its model at once."""
        bundle = cls(run, device, trust_code)
        bundle.model.eval()
        return bundle

    @cached_property
    def model(self) -> Model[Any]:
        import torch
        from safetensors.torch import load_file

        from .fitting.context import Context
        from .fitting.hardware import find_device
        from .zoo.catalogue import choose

        device = find_device(self.device)
        with reading(self.folder), torch.random.fork_rng([]):
            validated(Context | None, self.context)
            known = choose(self.name).kind.Settings.model_fields
            saved = EARLIER_OPTIONS | self._saved.options
            choice = choose(self.name, {name: saved[name] for name in known if name in saved})
            model = choice.kind(self._saved.inputs, self.task, choice.options)
            model.restore(load_file(self.folder / "model.safetensors"))
            return model.to(device)

    @cached_property
    def trained_on(self) -> set[bytes] | None:
        """The `content_digest` of each training clip. The first bundles do not record them."""
        path = self.folder / "trained_on.npy"
        with reading(self.folder):
            return set(np.load(path).tolist()) if path.exists() else None

    def apply(
        self,
        clips: Sequence[StoredClip],
        without: Sequence[str] = (),
        others: Sequence[StoredClip] = (),
    ) -> list[Prediction]:
        """Predict from stored features, treating those named in `without` as missing.

        Groups' means and the turns around a clip are taken from `clips` and `others` together.
        """
        from .inference import predict_stored

        tell_speakers_apart([*clips, *others])
        found = companions(clips, others, self.normalise, bool(self.context))
        records = [clip.record for clip in clips]
        if self.normalise:
            check_groups(records, self.normalise, [clip.record for clip in found])
        if self.context:
            check_turns(records)
        how = without, self.normalise, self.context
        said = predict_stored(self.model, self.features, [*clips, *found], *how) if clips else []
        return said[: len(clips)]


def _values_named_weights(tree: Any) -> Iterator[Any]:
    """In a recipe these are paths, and in an identity lists of digests."""
    if isinstance(tree, dict) and "kind" in tree and tree.get("weights"):
        yield tree["weights"]
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, dict | list):
            yield from _values_named_weights(branch)


def _copy_of(given: str, bundle: Path) -> Path:
    return bundle / "weights" / digest_of(given)[:8] / Path(given).name


def copy_weights(features: Mapping[str, Feature], bundle: Path) -> list[str]:
    """Gives a note for each path that no longer holds the weights that made the features."""
    wanted = {
        found
        for feature in features.values()
        for digests in _values_named_weights(feature.identity)
        for found in digests
    }
    notes = []
    named = _values_named_weights([feature.recipe for feature in features.values()])
    for given in dict.fromkeys(p for p in named if isinstance(p, str) and Path(p).is_absolute()):
        path, copy = Path(given), _copy_of(given, bundle)
        listed = path.iterdir() if path.is_dir() else [path]
        digests = {file: digest(file) for file in listed if file.is_file()}
        if wanted.isdisjoint(digests.values()):
            notes.append(f"The weights at {given} are gone or changed, so the bundle lacks them.")
            continue
        for file, found in digests.items():
            if found in wanted or file.suffix in SMALL_SUFFIXES:
                _link(file, found, copy / file.relative_to(path))
    return notes


def _link(file: Path, found: str, copy: Path) -> None:
    """All bundles on a disk share one copy. It is not the user's file, which may be saved over."""
    shared = cache_folder() / "bundled" / found
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not shared.exists():
            with atomic_write(shared) as temporary:
                shutil.copyfile(file, temporary)
        copy.hardlink_to(shared)
    except OSError:
        shutil.copyfile(file, copy)


def with_own_weights(recipe: Any, bundle: Path) -> Any:
    """A recipe that names the bundle's copies.

    Where there is neither a copy nor the original, weights are sought as if no path were given.
    """
    if isinstance(recipe, list):
        return [with_own_weights(item, bundle) for item in recipe]
    if not isinstance(recipe, dict):
        return recipe
    changed = {name: with_own_weights(value, bundle) for name, value in recipe.items()}
    if isinstance(given := recipe.get("weights"), str) and Path(given).is_absolute():
        candidates = (_copy_of(given, bundle).absolute(), Path(given))
        changed["weights"] = next((str(path) for path in candidates if path.exists()), None)
    return changed
