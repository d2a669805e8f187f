"""From a store to a run: fit and test each fold, then refit for the bundle."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from statistics import mode
from time import perf_counter
from typing import Any

import numpy as np

from ..data_manifests import InputError, absolute, expanded
from ..pipeline import digest_of, lease, open_store, write_json
from .bundle import copy_weights, save_bundle
from .data.examples import Examples
from .data.groups import dialogue_of
from .data.inputs import Input, assign_roles, length
from .data.records import column, columns, find_column
from .data.selection import Selection
from .data.splits import Fold
from .fitting.context import Context, turns_around
from .fitting.folds import Fitted, Trainer
from .fitting.hardware import find_device, load_solvers, without_spinning
from .fitting.options import PaperOptions
from .inference import clip_scores, revise
from .notes import notes_on_run
from .predictions import ClipScores
from .results.metrics import HeldOut, evaluate
from .results.runs import Run, check_run_folder, open_run, replacing, write_predictions
from .settings import DEFAULTS, ExperimentSettings
from .source_code import source_digest
from .zoo.catalogue import candidates, choose

TrainingProgress = Callable[[str, int, int], None]
"""Called with the next step's name, the number of finished fits, and their total."""


class Experiment:
    """A training run that has been checked and not yet done."""

    def __init__(
        self, store: str | Path, settings: ExperimentSettings = DEFAULTS, **changes: Any
    ) -> None:
        self.store = store
        self.settings = given = settings.changed(**changes)
        self.choice = choose(given.model, given.options)
        self.chosen = chosen = Selection(store, given)
        self.task, self.clips, self.notes = chosen.task, chosen.clips, chosen.notes
        self.inputs = self._inputs(given.features or self.choice.features)
        searched = candidates(given.model, given.options, given.search, self.inputs)
        if self.task.kind != "numbers" and any(
            getattr(o, "loss", "ccc") != "ccc" for o in searched
        ):
            raise InputError(f"`loss` is for numbers, and `{self.task.target}` holds classes.")
        seed, around = given.seed if self.choice.kind.uses_seed else 0, self._turns_around()
        self.trainer = Trainer(
            self.choice.kind, self.inputs, self.task, searched, seed, given.context, around
        )
        self.split = chosen.split
        self.columns = columns(records := [clip.record for clip in self.clips])
        self.by = tuple(find_column(records, name) for name in given.by)
        self.columns += [name for name in self.by if name not in self.columns]
        self.config: dict[str, Any] = {
            "model": self.choice.name,
            "options": self.choice.options.model_dump(mode="json"),
            "search": given.search,
            "features": [item.name for item in self.inputs],
            "roles": {item.name: item.role for item in self.inputs},
            "task": asdict(self.task),
            "where": given.where,
            "normalise": chosen.normalise,
            "context": given.context,
            "honest": list(given.honest),
            "split": self.split.name,
            "split_description": self.split.description,
            "shares_speakers": self.split.shares_speakers,
            "interval_unit": self.split.unit,
            "seed": given.seed,
            "dataset": chosen.datasets[0].name,
            "by": list(self.by),
            "data": self._data_digests(),
        }
        defining = getattr(self.choice.kind, "module_class", self.choice.kind)
        self.fingerprint = digest_of([self.config, source_digest([__name__, defining.__module__])])
        """Equal for experiments that would give the same run."""
        self.config["store"] = str(chosen.datasets[0].store.root)
        for name in ("manifest", "test_manifest"):
            self.config[name] = (path := getattr(given, name)) and str(absolute(path))

    def _turns_around(self) -> list[Any]:
        if (context := self.settings.context) == "none":
            return []
        if self.task.per_frame:
            raise InputError("--context is for labels of whole clips, and these are per frame.")
        if not any(dialogue_of(clip.record) for clip in self.clips):
            raise InputError(
                "--context needs the columns `dialogue` and `turn`. Give them, with `id`, in a "
                "table as --manifest; nothing is extracted again."
            )
        turns = "earlier" if context == "past" else "earlier and later"
        self.notes.append(f"Each clip's answer uses the features of its dialogue's {turns} turns.")
        return turns_around([clip.record for clip in self.chosen.everything], context)

    def _inputs(self, names: Sequence[str] | None) -> list[Input]:
        dataset = self.chosen.datasets[0]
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
        inputs = self.chosen.inputs(names)
        given = assign_roles(inputs, roles, assigned)
        return [replace(item, role=given[item.name]) for item in inputs]

    def _data_digests(self) -> dict[str, str]:
        """A digest of the clips with their columns and labels, and one of each feature's values."""
        clips = self.chosen.everything
        rows = [[column(clip.record, name) for name in ("id", *self.columns)] for clip in clips]
        truth = hashlib.sha256(b"".join(clip.truth.tobytes() for clip in clips)).hexdigest()
        digests = {"clips and labels": digest_of([rows, truth])}
        for item in self.inputs:
            located = (clip.stored.locate(item.name) for clip in clips)
            digests[item.name] = digest_of([(feature.key, key) for feature, key in located])
        return digests

    def has_settings_of(self, run: Run) -> bool:
        """Whether that run had the same settings, even if its data or the model's code differed."""
        names = ExperimentSettings.model_fields.keys() - {"task"}
        ours, theirs = (
            [config.get(name) for name in names] for config in (self.config, run.config)
        )
        tasks = [(task.target, task.kind, task.merged) for task in (self.task, run.task)]
        return digest_of(ours) == digest_of(theirs) and tasks[0] == tasks[1]

    def finished(self, out: str | Path) -> Run | None:
        """The run in this folder, if it is of this very experiment."""
        with suppress(InputError):
            if (run := open_run(out)).config["fingerprint"] == self.fingerprint:
                return run
        return None

    def _test(
        self, fold: Fold, fitted: Fitted, examples: Examples
    ) -> tuple[dict[int, ClipScores], Context | None]:
        """The answers for a fold's test clips, and what revised them."""
        found = clip_scores(fitted.model, examples.of_clips(fold.test))
        if self.trainer.context == "none":
            return found, None
        companions = clip_scores(fitted.model, examples.take(examples.clip >= len(self.clips)))
        known = {index: trace.scores[0] for index, trace in companions.items()}
        context = self.trainer.fit_context(fitted, examples, known)
        revise(self.task, found | companions, context, self.trainer.around)
        return found, context

    def _refit(self, examples: Examples, fits: Sequence[Mapping[str, Any]]) -> Fitted:
        """On all that was trained or validated on, with what most folds chose."""
        parts = (part for fold in self.split.folds for part in (fold.train, fold.dev))
        seen = np.concatenate([part for part in parts if part is not None])
        picks = [fit.get("search", {}).get("chosen", 0) for fit in fits]
        alike = [fit for fit, pick in zip(fits, picks, strict=True) if pick == mode(picks)]
        options = self.trainer.candidates[mode(picks)]
        if epochs := [fit["epochs"] for fit in alike if "epochs" in fit]:
            options = options.model_copy(update={"epochs": round(np.median(epochs))})
        fitted = self.trainer.fit(options, examples.of_clips(seen), None)
        fitted.model.temperature.fill_(np.median([fit["temperature"] for fit in alike]))
        return fitted

    def _record(self, name: str, fitted: Fitted, **parts: Examples | None) -> dict[str, Any]:
        model, record = fitted.model, dict(fitted.record)
        if "search" in record:
            values = self.trainer.candidates[record["search"]["chosen"]].model_dump(mode="json")
            record["chosen"] = {name: values[name.split(".")[0]] for name in self.config["search"]}
        parts = {"train": fitted.train} | parts
        return record | {
            "fold": name,
            "speakers": {part: self._speakers(examples) for part, examples in parts.items()},
            "weights": model.weights(),
            "temperature": model.temperature.item(),
            "stages": model.stages,
            "sampled": model.sampled,
        }

    def _speakers(self, examples: Examples | None) -> list[str]:
        indices = [] if examples is None else examples.clip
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

    def _save_bundle(self, folder: Path, fitted: Fitted, contexts: Sequence[Context]) -> list[str]:
        """Returns a note for any weights that could not be copied."""
        model, examples = fitted.model, fitted.train
        reads_text = any(item.modality == "text" for item in self.inputs)
        features = {
            name: feature
            for name, feature in self.chosen.datasets[0].features.items()
            if name in model.shapes or (reads_text and feature.kind in ("transcript", "sentiment"))
        }
        seconds = examples.spans[examples.indices].diff(dim=1).cpu().numpy()
        lengths = np.quantile(seconds, [0.5, 0.95, 1]).tolist()
        entries = {name: self.config[name] for name in ("model", "where", "normalise")} | {
            "clip_seconds": dict(zip(("median", "long", "longest"), lengths, strict=True)),
            "context": asdict(Context.mean(contexts)) if contexts else None,
        }
        trained_on = (self.clips[index].stored for index in np.unique(examples.clip))
        save_bundle(folder, model, features, trained_on, entries)
        return copy_weights(features, folder)

    def run(
        self, out: str | Path, device: str = "auto", progress: TrainingProgress | None = None
    ) -> Run:
        datasets = self.chosen.datasets
        keys = {key for dataset in datasets for key in dataset.feature_keys()}
        # Until the run pins them, `store gc` must leave these values alone.
        with lease(datasets[0].store, keys), without_spinning():
            # The lease may have waited for `store drop`, whose clips must not get into the run.
            is_whole = all(d.keys() <= open_store(d.store.root, d.name).keys() for d in datasets)
            current = self if is_whole else Experiment(self.store, self.settings)
            return current._run(out, device, progress)

    def _run(self, out: str | Path, device: str, progress: TrainingProgress | None) -> Run:
        began, out, torch_device = perf_counter(), expanded(out), find_device(device)
        load_solvers(torch_device)
        check_run_folder(out)
        report, folds = progress or (lambda *_: None), self.split.folds
        options, count = self.choice.options, len(folds) + 1
        report("reading features", 0, count)
        examples = self.chosen.read(
            self.choice.kind.readings_of(self.inputs, options),
            torch_device,
            window=options.window if self.task.per_frame else None,
            memory=options.memory_gb and options.memory_gb * 1e9,
        ).grouped(self.split.groups)
        stages = Counter({"reading": perf_counter() - began})
        fits, contexts, answers = [], [], {}
        for done, fold in enumerate(folds):
            report(fold.name, done, count)
            fitted = self.trainer.fit_fold(fold, examples)
            found, context = self._test(fold, fitted, examples)
            contexts += [context] if context else []
            prior = np.concatenate([self.clips[n].truth for n in fold.train]).mean(0)
            answers |= {clip: (fold.name, trace, prior) for clip, trace in found.items()}
            test = examples.of_clips(fold.test)
            fits.append(self._record(fold.name, fitted, valid=fitted.valid, test=test))
        report("refitting", len(folds), count)
        fitted = self._refit(examples, fits)
        fits.append(self._record("bundle", fitted))
        for fit in fits:
            stages.update(fit["stages"])
        held = self._held_out(answers)
        if not np.isfinite(held.scores).all():
            raise InputError(f"Model '{self.choice.name}' gave scores that are not finite numbers.")
        config = self.config | {
            "fingerprint": self.fingerprint,
            "notes": [*self.notes, *notes_on_run(self.chosen, self.trainer, fits, held)],
            "device": torch_device.type,
            "versions": {name: version(name) for name in ("emofeat", "torch", "scikit-learn")},
            "stages": dict(stages),
            "pins": [],
        }
        with replacing(out, config) as folder:
            write_json(folder / "metrics.json", evaluate(self.task, held, self.by), indent=2)
            write_json(folder / "fits.json", fits)
            write_json(folder / "snapshot.json", [d.snapshot() for d in self.chosen.datasets])
            write_predictions(folder, self.task, held)
            config["notes"] += self._save_bundle(folder / "bundle", fitted, contexts)
            with suppress(OSError):  # a store may be read-only
                config["pins"] = [str(dataset.pin(out)) for dataset in self.chosen.datasets]
            config["seconds"] = perf_counter() - began
        return open_run(out)


def train(
    store: str | Path,
    out: str | Path,
    *,
    settings: ExperimentSettings = DEFAULTS,
    device: str = "auto",
    progress: TrainingProgress | None = None,
    **changes: Any,
) -> Run:
    """Train and test a model on stored features, and write the run to `out`.

    `changes` are fields of `ExperimentSettings`.
    """
    check_run_folder(expanded(out))
    return Experiment(store, settings, **changes).run(out, device, progress)
