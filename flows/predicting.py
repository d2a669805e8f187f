"""Predictions for new media: extract what training saw, and apply the run's bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from ..data_manifests import Clip, InputError, read_sources, suggest, with_distinct_speakers
from ..features import load_recipe
from ..features.media.container import probe
from ..models.bundle import Bundle
from ..models.data.groups import check_groups, dialogues
from ..models.data.labels import WrittenLabels
from ..models.data.records import matching
from ..models.inference import Prediction, Predictions, predicted, score_predictions
from ..models.results.runs import Run
from ..models.tasks import Task
from ..pipeline import ClipError, StoredClip, identity_of, open_store, same_meaning
from .extraction.run import extract, extract_here

WINDOW_SECONDS = (2.0, 10.0)  # the range within which a window follows the training clips' median
SHORTEST_WINDOW = 0.5
SECONDS_IN_PROCESS = 120  # of media; below this, starting workers costs more than they save


def _recipe(bundle: Bundle, without: Sequence[str]) -> dict[str, Any]:
    """The recipe of the bundle's features. Raises if they would differ from training's."""
    wanted = {name: feature for name, feature in bundle.features.items() if name not in without}
    if imported := [name for name, feature in wanted.items() if feature.kind == "imported"]:
        raise InputError(
            f"This model reads {', '.join(imported)}, which was imported and cannot be computed "
            "from media. Extract the new clips, `emofeat import` it for them and predict with "
            f"--store DIR; or predict from the rest with --without {','.join(imported)}."
        )
    recipe = {"features": {name: feature.recipe for name, feature in wanted.items()}}
    for name, spec in load_recipe(recipe).items():
        if not same_meaning(wanted[name].identity, identity_of(spec)):
            raise InputError(
                f"Feature '{name}' would not be the one that this model was trained on: its "
                "weights or its meaning have changed since. Restore them, or extract and train "
                "again."
            )
    return recipe


def _seconds(clip: Clip) -> float:
    try:
        ends = [clip.end, probe(clip.path, clip.fps).duration]
    except (ClipError, OSError):
        return 0.0  # extraction reports the cause
    return min((end for end in ends if end is not None), default=0.0) - (clip.start or 0)


def _windows(clip: Clip, seconds: float, bundle: Bundle, window: float | None) -> list[Clip]:
    """Cut a long clip into windows of the training clips' length, each a clip of its own."""
    if bundle.task.per_frame or bundle.context:
        return []
    if window is None:
        window = float(np.clip(bundle.clip_seconds["median"], *WINDOW_SECONDS))
        if seconds <= max(2 * window, min(1.5 * bundle.clip_seconds["long"], 3 * window)):
            return []
    count = round(seconds / window)
    edges = ((clip.start or 0) + np.linspace(0, seconds, max(count, 0) + 1)).round(3).tolist()
    # No manifest id holds a line break. The clip's text is not a window's.
    return [
        replace(clip, id=f"{clip.id}\n{n}", start=edges[n], end=edges[n + 1], text=None)
        for n in range(count if count > 1 else 0)
    ]


def _from_windows(task: Task, clip: Clip, windows: list[Prediction]) -> Prediction:
    """The mean of a clip's windows, for a clip longer than any that training saw."""
    rows = [list(window.scores.values()) for window in windows if window.scores]
    polarities = [window.polarity for window in windows if window.polarity is not None]
    attention: dict[str, list[list[float]]] = {}
    for window in windows:
        for name, steps in window.attention.items():
            attention.setdefault(name, []).extend([a, b, w / len(rows)] for a, b, w in steps)
    return predicted(
        task,
        clip.id,
        (windows[0].start, windows[-1].end),
        np.mean(rows, 0) if rows else None,
        missing={
            n: w for n, w in windows[0].missing.items() if all(n in x.missing for x in windows)
        },
        attention=attention,
        transcript=" ".join(w.transcript for w in windows if w.transcript) or None,
        polarity=float(np.mean(polarities)) if polarities else None,
        face_label=mode(faces)
        if (faces := [w.face_label for w in windows if w.face_label])
        else None,
        windows=windows,
    )


def _metrics(
    bundle: Bundle,
    clips: Sequence[tuple[StoredClip, Clip]],
    said: Sequence[Prediction],
    notes: list[str],
) -> dict[str, Any] | None:
    """The scores over those clips that have labels. Bad labels cost no prediction."""
    if not WrittenLabels(clips, bundle.task.target).clips:
        return None
    try:
        chosen = {clip.id for clip in matching([record for _, record in clips], bundle.where)}
        written = WrittenLabels(
            [clip for clip in clips if clip[1].id in chosen], bundle.task.target
        )
        labelled = written.read(bundle.task, notes)
    except InputError as error:
        notes.append(f"There are no scores. {error}")
        return None
    if bundle.where:
        notes.append(f"As in training, only clips with {' and '.join(bundle.where)} are scored.")
    return score_predictions(bundle.task, labelled, {clip.id: clip for clip in said})


def _from_media(
    bundle: Bundle,
    media: Sequence[str | Path],
    without: Sequence[str],
    window: float | None,
    running: Mapping[str, Any],
    store: str,
) -> tuple[list[Prediction], list[dict[str, str]], list[tuple[StoredClip, Clip]]]:
    """Predictions, failures, and each clip that was extracted, whole or in windows."""
    clips, recipe = read_sources(media).clips, _recipe(bundle, without)
    windows, work, total = {}, [], 0.0
    if not bundle.task.per_frame:
        clips = [replace(clip, frame_labels=None) for clip in clips]
    for clip in clips:
        seconds = _seconds(clip)
        windows[clip.id] = _windows(clip, seconds, bundle, window)
        whole = not windows[clip.id] or seconds <= 2 * bundle.clip_seconds["longest"]
        work += [clip, *windows[clip.id]] if whole else windows[clip.id]
        total += seconds
    if bundle.normalise:
        check_groups(with_distinct_speakers(work), bundle.normalise)
    if bundle.context:
        dialogues(work)  # refuses faulty turns before any work
    here = total < SECONDS_IN_PROCESS and running["workers"] is None
    report = (extract_here if here else extract)(work, store, recipe=recipe, **running)
    causes = {failure.id: failure.reason for failure in report.failed}
    done = [clip.id for clip in work if clip.id not in causes]
    stored = {id: dataset[id] for dataset in ([open_store(store)] if done else []) for id in done}
    found = dict(zip(done, bundle.apply(list(stored.values()), without), strict=True))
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
            answers.append(_from_windows(bundle.task, clip, parts))
        if own := next((part for part in (clip, *windows[clip.id]) if part.id in stored), None):
            extracted.append((stored[own.id], clip))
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
    without: Sequence[str] = (),
    store: str | Path | None = None,
    dataset: str | None = None,
    workers: int | None = None,
    device: str = "auto",
) -> Predictions:
    """Predict for media files, folders or manifests; long clips also get a prediction per window.

    With `store`, nothing is extracted: `media` are ids of stored clips, or none for all of them.
    Features named in `without` are treated as missing.
    """
    began, bundle = perf_counter(), Bundle.load(run, device)
    media = [media] if isinstance(media, str | Path) else media
    for name in without:
        if name not in bundle.model.shapes:
            raise InputError(f"This model reads no '{name}'. {suggest(name, bundle.model.shapes)}")
    if not (used := [name for name in bundle.model.shapes if name not in without]):
        raise InputError("--without leaves this model no feature to predict from.")
    if window is not None and (store is not None or bundle.task.per_frame or bundle.context):
        raise InputError("--window applies to media, and to models that predict lone, whole clips.")
    if window is not None and not window >= SHORTEST_WINDOW:
        raise InputError(f"--window is {SHORTEST_WINDOW} seconds or more, not {window}.")
    notes: list[str] = []
    if store is not None:
        stored = open_store(store, dataset)
        asked = [stored[id] for id in dict.fromkeys(map(str, media or stored))]
        clips, failed = bundle.apply(bundle.with_companions(asked), without)[: len(asked)], []
        metrics = _metrics(bundle, [(clip, clip.record) for clip in asked], clips, notes)
    elif media:
        running = {"workers": workers, "device": device, "face": face}
        with TemporaryDirectory(prefix="emofeat-") as folder:
            clips, failed, extracted = _from_media(bundle, media, without, window, running, folder)
            metrics = _metrics(bundle, extracted, clips, notes)
    else:
        raise InputError("Name media files, a folder or a manifest to predict, or a --store.")
    for clip in clips:
        if clip.scores is None:
            causes = "; ".join(f"{name}: {cause}" for name, cause in clip.missing.items())
            failed.append({"id": clip.id, "reason": f"nothing to predict from ({causes})"})
    seconds = perf_counter() - began
    return Predictions(bundle.name, bundle.task, used, clips, failed, seconds, metrics, notes)
