"""From a store to a run: fit and test each fold, then refit for the bundle."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any, TypedDict, Unpack

import numpy as np
import torch

from ..data_manifests import InputError, suggest, with_distinct_speakers
from ..pipeline import StoredDataset, lease, open_store, write_json
from .bundle import Bundle
from .bundled_weights import copy_weights
from .data.examples import Examples, read_examples
from .data.inputs import Input, assign_roles, check_extracted, find_inputs, length, why_absent
from .data.splits import Fold, hold_out, make_split
from .data.tasks import column, columns, read_labels
from .fitting import Model, PaperOptions, find_device, without_spinning
from .inference import ClipScores, check_same, clip_scores
from .results.metrics import HeldOut, evaluate
from .results.runs import Run, check_run_folder, open_run, replacing, write_predictions
from .source_code import source_digest
from .zoo.catalogue import choose

TrainingProgress = Callable[[str, int, int], None]
"""Called with the next step's name, the number of finished fits, and their total."""


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable random numbers and kernels, without disturbing the caller's."""
    cards = [torch.cuda.current_device()] if device.type == "cuda" else []
    with (
        torch.random.fork_rng(cards),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
    ):
        torch.manual_seed(seed)
        yield


class ExperimentSettings(TypedDict, total=False):
    """The keyword arguments of `train` and `Experiment`."""

    model: str | Path
    features: Sequence[str] | None
    split: str | None
    """By default `speakers:5`, or a fold for each speaker if there are fewer."""
    dataset: str | None
    manifest: str | Path | None
    """Chooses clips, and gives their labels anew."""
    seed: int
    target: str | None
    """A column of classes, `valence,arousal` or `frames`."""
    options: Mapping[str, Any] | None
    """The model's own."""
    test_dataset: str | None
    test_manifest: str | Path | None
    by: Sequence[str]
    """Columns to break the scores down by."""


class Experiment:
    """A training run that has been checked and not yet done."""

    def __init__(self, store: str | Path, **settings: Unpack[ExperimentSettings]) -> None:
        for name in settings.keys() - ExperimentSettings.__annotations__.keys():
            raise TypeError(f"There is no argument '{name}'.")
        features, split, manifest = (
            settings.get("features"),
            settings.get("split"),
            settings.get("manifest"),
        )
        test_dataset, test_manifest = settings.get("test_dataset"), settings.get("test_manifest")
        seed, by, target = settings.get("seed", 0), settings.get("by", ()), settings.get("target")
        if not 0 <= seed < 2**32:
            raise InputError(f"The seed is a whole number from 0 to {2**32 - 1}, not {seed}.")
        if test_dataset and split:
            raise InputError("--test-dataset is a split in itself. Leave out --split.")
        if test_manifest and not test_dataset:
            raise InputError("--test-manifest relabels the dataset that --test-dataset names.")
        self.seed, self.by, self.notes = seed, tuple(by), []
        self.choice = choose(settings.get("model", "default"), settings.get("options"))
        self.datasets = [open_store(store, settings.get("dataset"))]
        source = self.datasets[0]
        self.task, self.clips = read_labels(source, self.notes, target=target, manifest=manifest)
        named = features.split(",") if isinstance(features, str) else features
        self.inputs = self._inputs(source, self.choice.features if named is None else named)
        first_test = None
        if test_dataset:
            self.datasets.append(other := open_store(store, test_dataset))
            for item in self.inputs:
                check_same(item.name, source.feature(item.name), other.feature(item.name))
            first_test = len(self.clips)
            self.clips += read_labels(other, self.notes, manifest=test_manifest, task=self.task)[1]
        records = with_distinct_speakers([clip.record for clip in self.clips])
        self.clips = [replace(c, record=r) for c, r in zip(self.clips, records, strict=True)]
        for item in self.inputs:
            check_extracted(item.name, [clip.stored for clip in self.clips])
        how = f"dataset:{test_dataset}" if test_dataset else (split or "speakers").strip()
        self.split = make_split(how, self.clips, self.notes, first_test)
        how += f":{len(self.split.folds)}" if how in ("speakers", "random") else ""
        self.columns = columns([clip.record for clip in self.clips])
        for name in by:
            if name not in self.columns:
                raise InputError(f"The clips have no `{name}`. {suggest(name, self.columns)}")
        self.config: dict[str, Any] = {
            "model": self.choice.name,
            "options": self.choice.options.model_dump(mode="json"),
            "features": [item.name for item in self.inputs],
            "roles": {item.name: item.role for item in self.inputs},
            "task": asdict(self.task),
            "split": how,
            "split_description": self.split.description,
            "shares_speakers": self.split.shares_speakers,
            "seed": seed,
            "dataset": source.name,
            "by": list(by),
        }
        self.fingerprint = self._fingerprint()
        """Equal for experiments that would give the same run."""
        self.config |= {"store": str(source.store.root), "manifest": manifest and str(manifest)}

    def _inputs(self, dataset: StoredDataset, names: Sequence[str] | None) -> list[Input]:
        options, stored = self.choice.options, [clip.stored for clip in self.clips]
        roles = self.choice.kind.roles(options)
        assigned = options.roles if isinstance(options, PaperOptions) else {}
        asked = [name for listed in assigned.values() for name in listed]
        if names is not None:
            names = [*names, *asked]
        elif roles:
            usual = [f for n, r in roles.items() if n not in assigned for f in r.features]
            if lacking := [name for name in usual if name not in dataset.features]:
                raise InputError(
                    f"Model '{self.choice.name}' reads {', '.join(lacking)}, which dataset "
                    f"'{dataset.name}' lacks. Run `emofeat extract --recipe {self.choice.name}`, "
                    f"or name others in --features: {', '.join(dataset.features)}."
                )
            more = (f for n, r in roles.items() if n not in assigned for f in r.optional)
            usual += [name for name in more if name in dataset.features]
            empty = [name for name in usual if not any(length(clip, name) for clip in stored)]
            self.notes += [f"{name} is empty for every clip and is left out." for name in empty]
            names = [name for name in usual if name not in empty] + asked
        inputs = find_inputs(dataset, stored, names)
        given = assign_roles(inputs, roles, assigned)
        return [replace(item, role=given[item.name]) for item in inputs]

    def _fingerprint(self) -> str:
        defining = getattr(self.choice.kind, "module_class", self.choice.kind)
        code = source_digest([__name__, defining.__module__])
        digest = hashlib.sha256(json.dumps([self.config, code]).encode())
        for clip in self.clips:
            cells = [column(clip.record, name) for name in self.columns]
            held = [(f.key, key) for f, key in map(clip.stored.locate, self.config["features"])]
            digest.update(json.dumps([clip.record.id, cells, held]).encode() + clip.truth.tobytes())
        return digest.hexdigest()

    def finished(self, out: str | Path) -> Run | None:
        """The run in this folder, if it is of this very experiment."""
        with suppress(InputError):
            if (run := open_run(out)).config["fingerprint"] == self.fingerprint:
                return run
        return None

    def _fit(
        self, train: Examples, valid: Examples | None, **changes: Any
    ) -> tuple[Model[Any], dict[str, Any]]:
        with _seeded(self.seed, train.targets.device):
            options = self.choice.options.model_copy(update=changes)
            model = self.choice.kind(self.inputs, self.task, options).to(train.targets.device)
            return model, model.fit(train, valid)

    def _fit_fold(self, fold: Fold, examples: Examples) -> tuple[Model[Any], dict[str, Any]]:
        everything, use = examples.of_clips(fold.train), self.choice.kind.validation
        if use == "own" or (use == "calibrate" and not self.task.classes):
            train, valid = everything, None
        elif fold.dev is not None:
            train, valid = everything, examples.of_clips(fold.dev)
        else:
            held = hold_out(everything.group, f"{self.seed} {fold.name}")
            train, valid = everything.take(~held), everything.take(held) if held.any() else None
        model, record = self._fit(train, valid)
        if use == "calibrate" and len(train) < len(everything):
            calibrated, (model, record) = model.temperature, self._fit(everything, None)
            model.temperature.copy_(calibrated)
        parts = {"train": train, "valid": valid, "test": examples.of_clips(fold.test)}
        return model, record | {"speakers": {n: self._speakers(p) for n, p in parts.items()}}

    def _speakers(self, examples: Examples | None) -> list[str]:
        indices = [] if examples is None else examples.clips[examples.indices]
        return sorted({name for n in indices if (name := self.clips[n].record.speaker)})

    def _held_out(self, answers: Mapping[int, tuple[str, ClipScores, np.ndarray]]) -> HeldOut:
        indices = sorted(answers)
        clips = [self.clips[index] for index in indices]
        folds, found, priors = zip(*(answers[index] for index in indices), strict=True)
        times = [np.zeros((1, 2)) if clip.times is None else clip.times for clip in clips]
        owner = np.repeat(np.arange(len(clips)), [len(part) for part in times])
        scores = [trace.at(part.mean(1)) for trace, part in zip(found, times, strict=True)]
        return HeldOut(
            ids=np.array([clip.record.id for clip in clips]),
            fold=np.array(folds),
            unit=self.split.groups[indices],
            columns={n: np.array([column(c.record, n) or "" for c in clips]) for n in self.columns},
            clip=owner,
            time=np.concatenate(times)[:, 0],
            truth=np.concatenate([clip.truth for clip in clips]),
            scores=np.concatenate(scores).astype(np.float32),
            majority=np.array(priors)[owner],
        )

    def _gaps(self) -> Iterator[str]:
        for item in self.inputs:
            absent = [c.stored for c in self.clips if not length(c.stored, item.name)]
            if reasons := Counter(why_absent(clip, item.name) for clip in absent):
                causes = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
                yield f"{item.name} is missing for {len(absent)} clips ({causes})."

    def _bundle(self, model: Model[Any], examples: Examples) -> Bundle:
        reads_text = any(item.modality == "text" for item in self.inputs)
        features = {
            name: feature
            for name, feature in self.datasets[0].features.items()
            if name in model.shapes or (reads_text and feature.kind in ("transcript", "sentiment"))
        }
        seconds = examples.spans[examples.indices].diff(dim=1).cpu().numpy()
        lengths = np.quantile(seconds, [0.5, 0.95, 1]).tolist()
        named: dict[str, float] = dict(zip(("median", "long", "longest"), lengths, strict=True))
        return Bundle(self.choice.name, model, features, named)

    def run(
        self, out: str | Path, device: str = "auto", progress: TrainingProgress | None = None
    ) -> Run:
        # Until the run pins them, `store gc` must leave these values alone.
        with (
            lease(
                self.datasets[0].store,
                set().union(*(dataset.feature_keys() for dataset in self.datasets)),
            ),
            without_spinning(),
        ):
            return self._run(out, device, progress)

    def _run(self, out: str | Path, device: str, progress: TrainingProgress | None) -> Run:
        began, out, torch_device = perf_counter(), Path(out).expanduser(), find_device(device)
        check_run_folder(out)
        report, folds = progress or (lambda *_: None), self.split.folds
        options, count = self.choice.options, len(folds) + 1
        report("reading features", 0, count)
        examples = read_examples(
            self.clips,
            self.choice.kind.readings_of(self.inputs, options),
            torch_device,
            window=options.window if self.task.per_frame else None,
            groups=self.split.groups,
            memory=options.memory_gb and options.memory_gb * 1e9,
        )
        stages = Counter({"reading": perf_counter() - began})
        fits, answers = [], {}

        def keep(name: str, model: Model[Any], record: dict[str, Any]) -> None:
            stages.update(model.stages)
            learned = {"weights": model.weights(), "temperature": model.temperature.item()}
            fits.append({"fold": name, **record, **learned, "stages": model.stages})

        for done, fold in enumerate(folds):
            report(fold.name, done, count)
            model, record = self._fit_fold(fold, examples)
            prior = np.concatenate([self.clips[n].truth for n in fold.train]).mean(0)
            for clip, trace in clip_scores(model, examples.of_clips(fold.test)).items():
                answers[clip] = fold.name, trace, prior
            keep(fold.name, model, record)
        report("refitting", len(folds), count)
        seen = [part for fold in folds for part in (fold.train, fold.dev) if part is not None]
        everything = examples.of_clips(np.concatenate(seen))
        epochs = [fit["epochs"] for fit in fits if "epochs" in fit]
        changes = {"epochs": round(np.median(epochs))} if epochs else {}
        model, record = self._fit(everything, None, **changes)
        model.temperature.fill_(np.median([fit["temperature"] for fit in fits]))
        keep("bundle", model, record | {"speakers": {"train": self._speakers(everything)}})
        held = self._held_out(answers)
        if not np.isfinite(held.scores).all():
            raise InputError(f"Model '{self.choice.name}' gave scores that are not finite numbers.")
        config = self.config | {
            "fingerprint": self.fingerprint,
            "notes": [*self.notes, *self._gaps()],
            "device": torch_device.type,
            "versions": {name: version(name) for name in ("emofeat", "torch", "scikit-learn")},
            "stages": dict(stages),
            "pins": [],
        }
        with replacing(out, config) as folder:
            write_json(folder / "metrics.json", evaluate(self.task, held, self.by), indent=2)
            write_json(folder / "fits.json", fits)
            write_json(folder / "snapshot.json", [dataset.snapshot() for dataset in self.datasets])
            write_predictions(folder, self.task, held)
            bundle = self._bundle(model, everything)
            bundle.save(folder / "bundle")
            config["notes"] += copy_weights(bundle.features, folder / "bundle")
            with suppress(OSError):  # a store may be read-only
                config["pins"] = [str(dataset.pin(out)) for dataset in self.datasets]
            config["seconds"] = perf_counter() - began
        return open_run(out)


def train(
    store: str | Path,
    out: str | Path,
    *,
    device: str = "auto",
    progress: TrainingProgress | None = None,
    **settings: Unpack[ExperimentSettings],
) -> Run:
    """Train and test a model on stored features, and write the run to `out`."""
    check_run_folder(Path(out).expanduser())
    return Experiment(store, **settings).run(out, device, progress)
