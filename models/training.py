"""From a store to a run: fit and test each fold, then refit for the bundle."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from statistics import mode
from time import perf_counter
from typing import Any

import numpy as np

from ..data_manifests import InputError, counted, expanded, suggest
from ..pipeline import lease, open_store, write_json
from .bundle import Bundle
from .bundled_weights import copy_weights
from .data.examples import Examples
from .data.groups import dialogue_of
from .data.inputs import Input, assign_roles, length, why_absent
from .data.records import Where, column, columns, find_column
from .data.selection import Selection
from .data.splits import Fold, make_split
from .fitting import PaperOptions, find_device, load_solvers, without_spinning
from .fitting.context import CONTEXTS, Context, turns_around
from .fitting.folds import Fitted, Trainer
from .inference import ClipScores, clip_scores, revise
from .results.metrics import HeldOut, evaluate
from .results.runs import Run, check_run_folder, open_run, replacing, write_predictions
from .source_code import source_digest
from .zoo.catalogue import choose
from .zoo.search import candidates

TrainingProgress = Callable[[str, int, int], None]
"""Called with the next step's name, the number of finished fits, and their total."""


@dataclass(frozen=True)
class ExperimentSettings:
    """The keyword arguments of `train` and `Experiment`."""

    model: str | Path = "default"
    features: Sequence[str] | None = None
    split: str | None = None
    """By default `speakers:5`, or a fold for each speaker if there are fewer."""
    dataset: str | None = None
    manifest: str | Path | None = None
    """Chooses clips, and gives their labels anew."""
    seed: int = 0
    target: str | None = None
    """A column, several such as `valence,arousal` or `votes_*`, or `frames`."""
    task: str | None = None
    """`classes`, `numbers`, `multilabel` or `soft`. By default, what the labels plainly are."""
    where: Where | None = None
    map: Mapping[str, str] | None = None
    """New names for classes. An empty name drops the class."""
    normalise: str | None = None
    """A column, each of whose groups has its own mean removed from its features."""
    context: str = "none"
    """`none`, `past` or `both`: the turns around a clip that the model may use."""
    search: Mapping[str, Sequence[Any]] | None = None
    """Values of options to choose among, within each fold's training speakers."""
    options: Mapping[str, Any] | None = None
    """The model's own."""
    test_dataset: str | None = None
    test_manifest: str | Path | None = None
    by: Sequence[str] = ()
    """Columns to break the scores down by."""

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise InputError(f"The seed is a whole number from 0 to {2**32 - 1}, not {self.seed}.")
        if self.test_dataset and self.split:
            raise InputError("--test-dataset is a split in itself. Leave out --split.")
        if self.test_manifest and not self.test_dataset:
            raise InputError("--test-manifest relabels the dataset that --test-dataset names.")

    def selection(self, store: str | Path) -> Selection:
        labels = self.target, self.task, self.where, self.map
        test = (self.test_dataset, self.test_manifest) if self.test_dataset else None
        return Selection(store, self.dataset, self.manifest, *labels, self.normalise, test)


class Experiment:
    """A training run that has been checked and not yet done."""

    def __init__(self, store: str | Path, **settings: Any) -> None:
        self.store, self.settings = store, settings
        given = ExperimentSettings(**settings)
        self.choice = choose(given.model, given.options or {})
        self.chosen = chosen = given.selection(store)
        self.task, self.clips, self.notes = chosen.task, chosen.clips, chosen.notes
        named = given.features.split(",") if isinstance(given.features, str) else given.features
        self.inputs = self._inputs(self.choice.features if named is None else named)
        context, search = given.context or "none", given.search or {}
        searched = candidates(given.model, given.options or {}, search, self.inputs)
        around = self._turns_around(context)
        self.trainer = Trainer(
            self.choice.kind, self.inputs, self.task, searched, given.seed, context, around
        )
        tested = given.test_dataset
        how = f"dataset:{tested}" if tested else (given.split or "speakers").strip()
        self.split = make_split(how, self.clips, self.notes, chosen.first_test, context != "none")
        how += f":{len(self.split.folds)}" if how in ("speakers", "random") else ""
        self.columns = columns(records := [clip.record for clip in self.clips])
        self.by = tuple(find_column(records, name) for name in given.by)
        self.columns += [name for name in self.by if name not in self.columns]
        self.config: dict[str, Any] = {
            "model": self.choice.name,
            "options": self.choice.options.model_dump(mode="json"),
            "search": {name: list(values) for name, values in search.items()},
            "features": [item.name for item in self.inputs],
            "roles": {item.name: item.role for item in self.inputs},
            "task": asdict(self.task),
            "where": chosen.where,
            "normalise": chosen.normalise,
            "context": context,
            "split": how,
            "split_description": self.split.description,
            "shares_speakers": self.split.shares_speakers,
            "seed": given.seed,
            "dataset": chosen.datasets[0].name,
            "by": list(self.by),
        }
        self.fingerprint = self._fingerprint()
        """Equal for experiments that would give the same run."""
        self.config["store"] = str(chosen.datasets[0].store.root)
        self.config["manifest"] = given.manifest and str(given.manifest)

    def _turns_around(self, context: str) -> list[Any]:
        if context not in CONTEXTS:
            raise InputError(f"There is no context '{context}'. {suggest(context, CONTEXTS)}")
        if context == "none":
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

    def _fingerprint(self) -> str:
        defining = getattr(self.choice.kind, "module_class", self.choice.kind)
        code = source_digest([__name__, defining.__module__])
        digest = hashlib.sha256(json.dumps([self.config, code]).encode())
        for clip in self.chosen.everything:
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

    def _test(
        self, fold: Fold, fitted: Fitted, examples: Examples
    ) -> tuple[dict[int, ClipScores], Context | None]:
        """The answers for a fold's test clips, and what revised them."""
        found = clip_scores(fitted.model, examples.of_clips(fold.test))
        if self.trainer.context == "none":
            return found, None
        unlabelled = clip_scores(fitted.model, examples.take(examples.clip >= len(self.clips)))
        known = {index: trace.scores[0] for index, trace in unlabelled.items()}
        context = self.trainer.fit_context(fitted, examples, known)
        revise(self.task, found | unlabelled, context, self.trainer.around)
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

    def _gaps(self) -> Iterator[str]:
        for item in self.inputs:
            absent = [c.stored for c in self.clips if not length(c.stored, item.name)]
            if reasons := Counter(why_absent(clip, item.name) for clip in absent):
                causes = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
                yield f"{item.name} is missing for {len(absent)} clips ({causes})."
            pairs = ((c.stored.locate(item.name)[0], c.stored.dataset) for c in self.clips)
            if old := sum(found is not dataset.feature(item.name) for found, dataset in pairs):
                yield (
                    f"{old:,} of the {len(self.clips):,} clips have {item.name} values from before "
                    "an upgrade of that feature. Extract them again to bring them up to date."
                )

    def _choices(self, fits: Sequence[Mapping[str, Any]]) -> Iterator[str]:
        """Notes on what the search chose, and on any sampling."""
        chosen = [fit["chosen"] for fit in fits if "chosen" in fit]
        picks = Counter(" ".join(f"{n}={v}" for n, v in pick.items()) for pick in chosen)
        if picks:
            listed = (f"{pick} in {counted(count, 'fold')}" for pick, count in picks.most_common())
            yield f"The search chose {', '.join(listed)}. The bundle has the first."
        unit = "windows" if self.task.per_frame else "clips"
        largest = dict(sorted(pair for fit in fits for pair in fit["sampled"].items()))
        for step, (used, offered) in largest.items():
            yield f"{step} used a random sample of {used:,} of up to {offered:,} training {unit}."

    def _bundle(self, fitted: Fitted, contexts: Sequence[Context]) -> Bundle:
        model, examples = fitted.model, fitted.train
        reads_text = any(item.modality == "text" for item in self.inputs)
        features = {
            name: feature
            for name, feature in self.chosen.datasets[0].features.items()
            if name in model.shapes or (reads_text and feature.kind in ("transcript", "sentiment"))
        }
        seconds = examples.spans[examples.indices].diff(dim=1).cpu().numpy()
        lengths = np.quantile(seconds, [0.5, 0.95, 1]).tolist()
        named: dict[str, float] = dict(zip(("median", "long", "longest"), lengths, strict=True))
        context = Context.mean(contexts) if contexts else None
        applied = self.chosen.where, self.chosen.normalise, context
        return Bundle(self.choice.name, model, features, named, *applied)

    def run(
        self, out: str | Path, device: str = "auto", progress: TrainingProgress | None = None
    ) -> Run:
        datasets = self.chosen.datasets
        keys = {key for dataset in datasets for key in dataset.feature_keys()}
        # Until the run pins them, `store gc` must leave these values alone.
        with lease(datasets[0].store, keys), without_spinning():
            # The lease may have waited for `store drop`, whose clips must not get into the run.
            is_whole = all(d.keys() <= open_store(d.store.root, d.name).keys() for d in datasets)
            current = self if is_whole else Experiment(self.store, **self.settings)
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
            unlabelled=self.trainer.context != "none",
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
            "notes": [*self.notes, *self._gaps(), *self._choices(fits)],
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
            bundle = self._bundle(fitted, contexts)
            bundle.save(folder / "bundle")
            config["notes"] += copy_weights(bundle.features, folder / "bundle")
            with suppress(OSError):  # a store may be read-only
                config["pins"] = [str(dataset.pin(out)) for dataset in self.chosen.datasets]
            config["seconds"] = perf_counter() - began
        return open_run(out)


def train(
    store: str | Path,
    out: str | Path,
    *,
    device: str = "auto",
    progress: TrainingProgress | None = None,
    **settings: Any,
) -> Run:
    """Train and test a model on stored features, and write the run to `out`.

    `settings` are the fields of `ExperimentSettings`.
    """
    check_run_folder(expanded(out))
    return Experiment(store, **settings).run(out, device, progress)
