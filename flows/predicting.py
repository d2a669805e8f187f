"""Predictions for new media: extract what training saw, and apply the run's bundle."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from itertools import compress
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import perf_counter
from typing import Any, Self

import numpy as np

from ..data_manifests import (
    Clip,
    InputError,
    counted,
    read_sources,
    suggest,
    with_distinct_speakers,
)
from ..data_manifests.manifests import with_changes
from ..data_manifests.tables.reading import read_table
from ..features import load_recipe
from ..features.media.container import seconds_of
from ..features.speech.detection import VoiceActivity
from ..models.bundle import Bundle, content_digest
from ..models.data.groups import check_groups, check_turns
from ..models.data.labels import WrittenLabels
from ..models.data.records import matching, records
from ..models.predictions import NO_SPEECH, Prediction, Predictions, score_predictions
from ..models.results.runs import Run
from ..pipeline import Spec, StoredClip, identity_of, open_store, same_meaning
from ..pipeline.care.exporting import source_files
from ..pipeline.running.devices import runtimes
from ..pipeline.running.limits import header_threads, usable_cores
from ..pipeline.running.planner import Plan
from ..pipeline.running.pool import Pool
from ..pipeline.running.units import UnitReport
from .extraction.request import Request
from .extraction.run import run_as_requested, run_extraction
from .prediction_windows import from_windows, windows_of

SHORTEST_WINDOW = 0.5
MOST_THREADS = 8
RATES = (1_000, 768_000)  # the least and the most samples a second
SECONDS_IN_PROCESS = 120  # of media; below this, starting workers costs more than they save


Media = str | Path | np.ndarray | tuple[np.ndarray, float]
"""A path, or samples, alone or with their rate."""


def _specs(bundle: Bundle, without: Sequence[str]) -> dict[str, Spec]:
    """The specs of the bundle's features. Raises if they would differ from training's."""
    wanted = {name: feature for name, feature in bundle.features.items() if name not in without}
    if imported := [name for name, feature in wanted.items() if feature.kind == "imported"]:
        raise InputError(
            f"This model reads {', '.join(imported)}, which was imported and cannot be computed "
            "from media. Extract the new clips, `emofeat import` it for them and predict with "
            f"--store DIR; or predict from the rest with --without {','.join(imported)}."
        )
    specs = load_recipe({"features": {name: feature.recipe for name, feature in wanted.items()}})
    for name, spec in specs.items():
        if not same_meaning(wanted[name].identity, identity_of(spec)):
            raise InputError(
                f"Feature '{name}' would not be the one that this model was trained on: its "
                "weights or its meaning have changed since. Restore them, or extract and train "
                "again."
            )
    if any(feature.modality == "audio" for feature in wanted.values()):
        return {"voice_activity": VoiceActivity()} | specs  # no speech gets no prediction
    return specs


def _metrics(
    bundle: Bundle, clips: Sequence[StoredClip], said: Sequence[Prediction], notes: list[str]
) -> dict[str, Any] | None:
    """Score the labelled clips that were not trained on. Bad labels cost no prediction."""
    if not (clips := WrittenLabels(clips, bundle.task.target).clips):
        return None
    try:
        if bundle.trained_on is None:
            raise InputError("This run has no record of its training clips. Train it again.")
        unseen = [clip for clip in clips if content_digest(clip) not in bundle.trained_on]
        if seen := len(clips) - len(unseen):
            notes.append(f"The model was trained on {counted(seen, 'clip')}, which are not scored.")
        meets_where = matching([clip.record for clip in clips], bundle.where, strict=False)
        ids = {clip.record.id for clip in compress(clips, meets_where)}
        if not (scored := [clip for clip in unseen if clip.record.id in ids]):
            return None
        labelled = WrittenLabels(scored, bundle.task.target).read(bundle.task, notes, bundle.where)
    except InputError as error:
        notes.append(f"There are no scores. {error}")
        return None
    finally:
        if bundle.where:
            notes.append(
                f"As in training, only clips with {' and '.join(bundle.where)} are scored."
            )
    return score_predictions(bundle.task, labelled, {clip.id: clip for clip in said})


def _with_manifest(clips: list[Clip], manifest: str | Path) -> list[Clip]:
    by_id = {clip.id: clip for clip in clips}
    changed = {clip.id: clip for clip in with_changes(read_table(manifest, ["id"]), by_id)}
    return [changed.get(clip.id, clip) for clip in clips]


def _as_file(media: Media, rate: float | None, path: Path) -> str | Path:
    """Samples are floats from -1 to 1, or integers. A second axis is of channels."""
    from scipy.io import wavfile

    if isinstance(media, str | Path):
        return media
    given, rate = media if isinstance(media, tuple) else (media, rate)
    samples = np.asarray(given)
    if samples.dtype.kind == "f":
        samples = samples.astype(np.float32)
    if samples.ndim not in (1, 2) or samples.dtype not in ("f4", "i2", "i4") or rate is None:
        raise InputError(
            "Samples are float, int16 or int32, in one or two axes, with their `rate`."
        )
    if not (isinstance(rate, Real) and RATES[0] <= float(rate) <= RATES[1] and rate % 1 == 0):
        raise InputError(
            f"`rate` is a whole number of samples a second, from {RATES[0]:,} to {RATES[1]:,}, "
            f"and not {rate!r}."
        )
    wavfile.write(path, int(rate), samples.T if len(samples) < samples.shape[-1] else samples)
    return path


class Predictor:
    """A run's model, and a process that keeps its networks loaded from one call to the next."""

    def __init__(
        self,
        run: str | Path | Run,
        *,
        without: Sequence[str] = (),
        workers: int | None = None,
        device: str = "auto",
        trust_code: bool = False,
    ) -> None:
        """Features named in `without` are treated as missing."""
        self.bundle, self.without = Bundle(run, device, trust_code), without
        self.workers, self.device, inputs = workers, device, self.bundle.inputs
        if unknown := [name for name in without if name not in inputs]:
            raise InputError(f"This model reads no '{unknown[0]}'. {suggest(unknown[0], inputs)}")
        self.features = [name for name in inputs if name not in without]
        if not self.features:
            raise InputError("--without leaves this model no feature to predict from.")
        self._pool: Pool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def predict(
        self,
        media: Media | Sequence[Media],
        *,
        rate: float | None = None,
        window: float | None = None,
        face: str | None = None,
        manifest: str | Path | None = None,
    ) -> Predictions:
        """For files, folders, manifests or samples. Long clips also get a prediction per window.

        `manifest` is a table with `id`, whose columns replace those of the clips.
        """
        began, bundle = perf_counter(), self.bundle
        if window is not None and (bundle.task.per_frame or bundle.context):
            raise InputError("--window applies to models that predict lone, whole clips.")
        if window is not None and not window >= SHORTEST_WINDOW:
            raise InputError(f"--window is {SHORTEST_WINDOW} seconds or more, not {window}.")
        is_pair = isinstance(media, tuple) and len(media) == 2 and isinstance(media[1], Real)
        listed: Any = [media] if is_pair or isinstance(media, str | Path | np.ndarray) else media
        if not listed:
            raise InputError("Name media files, a folder or a manifest to predict, or a --store.")
        with TemporaryDirectory(prefix="emofeat-") as folder:
            files = [
                _as_file(m, rate, Path(folder, f"samples{n}.wav")) for n, m in enumerate(listed)
            ]
            source = read_sources(files)
            sources = [*source.manifests, *(path for clip in source.clips for path in clip.files)]
            clips, store = source.clips, Path(folder, "store")
            if manifest is not None:
                clips, sources = _with_manifest(clips, manifest), [*sources, str(manifest)]
            request = Request([], store, workers=self.workers, device=self.device, face=face)
            return self._result(*self._from_media(clips, window, request), sources, began)

    def predict_stored(
        self,
        store: str | Path,
        ids: Sequence[str] = (),
        dataset: str | None = None,
        manifest: str | Path | None = None,
    ) -> Predictions:
        """For some clips of a store, or all that `manifest` lists, or all. Nothing is extracted."""
        began, stored = perf_counter(), open_store(store, dataset)
        listed, unlisted = records(stored, manifest, [])
        others = {clip.record.id: clip for clip in (*listed, *unlisted)}
        wanted = ids or (stored if manifest is None else [clip.record.id for clip in listed])
        asked = [others.pop(id) if id in others else stored[id] for id in dict.fromkeys(wanted)]
        said = self.bundle.apply(asked, self.without, list(others.values()))
        sources = source_files(stored) + ([str(manifest)] if manifest else [])
        return self._result(said, [], asked, sources, began)

    def _result(
        self,
        said: list[Prediction],
        failed: list[dict[str, str]],
        stored: Sequence[StoredClip],
        sources: list[str],
        began: float,
    ) -> Predictions:
        for clip in (clip for clip in said if clip.scores is None):
            causes = "; ".join(f"{name}: {cause}" for name, cause in clip.missing.items())
            reason = f"nothing to predict from ({causes})"
            if NO_SPEECH in clip.missing.values():
                is_only_cause = set(clip.missing.values()) == {NO_SPEECH}
                reason = NO_SPEECH if is_only_cause else f"{NO_SPEECH}, and {reason}"
            failed.append({"id": clip.id, "reason": reason})
        bundle, notes = self.bundle, []
        metrics, seconds = _metrics(bundle, stored, said, notes), perf_counter() - began
        return Predictions(
            bundle.name, bundle.task, self.features, said, failed, seconds, metrics, notes, sources
        )

    def _in_own_pool(self, plan: Plan, request: Request) -> UnitReport:
        """By default one worker, whose networks use every core."""
        if self._pool is None:
            found = runtimes(self.device, self.workers or 1, plan.specs_to_load())
            threads = max(1, min(MOST_THREADS, usable_cores() // len(found)))
            self._pool = Pool([replace(runtime, threads=threads) for runtime in found], math.inf)
        return self._pool.run(plan.units(len(self._pool.workers)))

    def _from_media(
        self, clips: list[Clip], window: float | None, request: Request
    ) -> tuple[list[Prediction], list[dict[str, str]], list[StoredClip]]:
        """Predictions, failures, and each clip that was extracted, whole or in windows."""
        bundle, specs = self.bundle, _specs(self.bundle, self.without)
        windows, work = {}, []
        if not bundle.task.per_frame:
            clips = [replace(clip, frame_labels=None) for clip in clips]
        with ThreadPoolExecutor(header_threads()) as threads:
            lengths = list(threads.map(seconds_of, clips))
        for clip, seconds in zip(clips, lengths, strict=True):
            windows[clip.id] = windows_of(clip, seconds, bundle, window)
            whole = not windows[clip.id] or seconds <= 2 * bundle.clip_seconds.longest
            work += [clip, *windows[clip.id]] if whole else windows[clip.id]
        if bundle.normalise:
            check_groups(with_distinct_speakers(work), bundle.normalise)
        if bundle.context:
            check_turns(work)
        compute = self._in_own_pool if sum(lengths) < SECONDS_IN_PROCESS else run_as_requested
        Thread(target=import_module, args=["torch"]).start()  # while the workers extract
        report = run_extraction(replace(request, sources=work), compute, specs)
        causes = {failure.id: failure.reason for failure in report.failed}
        done = [clip.id for clip in work if clip.id not in causes]
        dataset = open_store(request.store) if done else {}
        stored = {id: dataset[id] for id in done}
        found = dict(zip(done, bundle.apply(list(stored.values()), self.without), strict=True))
        answers, failed, extracted = [], [], []
        for clip in clips:
            parts = [
                replace(found[part.id], id=clip.id, start=part.start, end=part.end)
                for part in windows[clip.id]
                if part.id in found
            ]
            if clip.id in found:
                answers.append(replace(found[clip.id], windows=parts or found[clip.id].windows))
            elif parts:
                answers.append(from_windows(bundle.task, clip, parts))
            if own := next((part for part in (clip, *windows[clip.id]) if part.id in stored), None):
                extracted.append(StoredClip(stored[own.id].dataset, clip, stored[own.id].digests))
            if bad := next((part for part in (clip, *windows[clip.id]) if part.id in causes), None):
                where = "" if bad is clip else f"from {bad.start:g} s: "
                failed.append({"id": clip.id, "reason": where + causes[bad.id]})
        return answers, failed, extracted


def predict(
    run: str | Path | Run,
    media: Sequence[str | Path] = (),
    *,
    window: float | None = None,
    face: str | None = None,
    store: str | Path | None = None,
    dataset: str | None = None,
    manifest: str | Path | None = None,
    **options: Any,
) -> Predictions:
    """One call of a `Predictor` with these `options`. With `store`, `media` are clips' ids."""
    media = [media] if isinstance(media, str | Path) else media
    with Predictor(run, **options) as predictor:
        if store is None:
            return predictor.predict(media, window=window, face=face, manifest=manifest)
        if window is not None:
            raise InputError("--window applies to media, and not to a --store.")
        return predictor.predict_stored(store, list(map(str, media)), dataset, manifest)
