"""What is to be predicted, and the clips that have it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...data_manifests import Clip, InputError, read_sources, some, suggest
from ...pipeline import Rows, StoredClip, StoredDataset
from ...pipeline.digests import digest

FRAME_LABELS = "frame_labels"
DIMENSIONS = ("valence", "arousal")
MOST_CLASSES = 200


@dataclass(frozen=True)
class Task:
    """Classes or numbers, for each clip or for each frame."""

    target: str
    """A manifest column, `valence,arousal`, or `frames`."""
    names: tuple[str, ...]
    """The classes, or the numbers' names, in the order of a model's outputs."""
    classes: bool

    @property
    def per_frame(self) -> bool:
        return self.target == "frames"


@dataclass(frozen=True)
class Labelled:
    """A stored clip, its current manifest row, and its target."""

    stored: StoredClip
    record: Clip
    truth: np.ndarray
    """One row, or one for each labelled frame: a one-hot class, or the numbers."""
    times: np.ndarray | None = None
    """Start and end of each labelled frame."""


def column(clip: Clip, name: str) -> str | None:
    """A clip's text in a manifest column."""
    value = getattr(clip, name) if name in ("label", "speaker", "split", "face") else None
    return value or clip.extra.get(name) or None


def columns(clips: Sequence[Clip]) -> list[str]:
    """The columns by which clips can be grouped."""
    own = [name for name in ("label", "speaker", "split") if any(column(c, name) for c in clips)]
    return own + sorted({name for clip in clips for name in clip.extra} - set(own))


def records(dataset: StoredDataset, manifest: str | Path | None, notes: list[str]) -> list[Clip]:
    """The dataset's rows, or a manifest's in their place. Sorted, so that order changes nothing."""
    if manifest is None:
        return [dataset[id].record for id in sorted(dataset)]
    listed = sorted(_with_stored_ids(dataset, Path(manifest)), key=lambda clip: clip.id)
    absent = [clip.id for clip in listed if clip.id not in dataset]
    if unknown := [id for id in absent if id not in dataset.failed]:
        raise InputError(
            f"{manifest} lists {len(unknown)} clips that dataset '{dataset.name}' lacks "
            f"({some(unknown)}). Extract that manifest first, or give it the dataset's ids."
        )
    found = [clip for clip in listed if clip.id in dataset]
    for clip in found:
        stored = dataset[clip.id].record
        if not _is_same_file(clip.path, dataset[clip.id]):
            raise InputError(
                f"Clip '{clip.id}' is {clip.path} in {manifest}, but its stored features are "
                f"from {stored.path}. Extract that manifest first."
            )
        if (clip.start or 0, clip.end) != (stored.start or 0, stored.end):
            raise InputError(
                f"Clip '{clip.id}' has another start or end in {manifest} than in the store. "
                "Extract that manifest first."
            )
    if absent:
        notes.append(f"{len(absent)} clips failed in extraction and are left out ({some(absent)}).")
    return found


def _with_stored_ids(dataset: StoredDataset, manifest: Path) -> list[Clip]:
    """A row without an id means the stored clip of its file, whatever that is called."""
    source, stored = read_sources([manifest]), (clip.record for clip in dataset.values())
    ids = {(clip.path, clip.selection): clip.id for clip in stored}
    return [
        clip if own else replace(clip, id=ids.get((clip.path, clip.selection), clip.id))
        for clip, own in zip(source.clips, source.own_ids, strict=True)
    ]


def _is_same_file(path: str, stored: StoredClip) -> bool:
    """By its bytes where it has moved, and by its name on a machine that lacks the media."""
    if path == stored.record.path:
        return True
    try:
        return digest(Path(path)) == stored.digests.video
    except OSError:
        return Path(path).name == Path(stored.record.path).name


def choose_target(dataset: StoredDataset, clips: Sequence[Clip]) -> str:
    if any(clip.label for clip in clips):
        return "label"
    if FRAME_LABELS in dataset.features:
        return "frames"
    if rated := [name for name in DIMENSIONS if any(getattr(c, name) is not None for c in clips)]:
        return ",".join(rated)
    raise InputError(
        f"No clip of dataset '{dataset.name}' has a label. Give a manifest with a `label` column, "
        "or `valence` and `arousal`, as --manifest clips.csv; nothing is extracted again."
    )


def _answers(dataset: StoredDataset, clip: Clip, target: str) -> Rows | None:
    """A clip's raw targets: class names or numbers."""
    if target == "frames":
        dataset.feature(FRAME_LABELS)
        stored = dataset[clip.id]
        rows = stored.get(FRAME_LABELS)
        if rows is None or not rows.valid.any():
            return None
        return Rows.of(*(part[rows.valid] for part in (rows.values, rows.start, rows.end)))
    if set(target.split(",")) <= set(DIMENSIONS):
        numbers = [getattr(clip, name) for name in target.split(",")]
        return None if None in numbers else Rows.of([numbers], 0, 0)
    name = column(clip, target)
    return Rows.of([name], 0, 0) if name else None


def _task(target: str, answers: Sequence[Rows]) -> Task:
    if answers[0].values.dtype.kind != "U":
        return Task(target, DIMENSIONS if target == "frames" else (*target.split(","),), False)
    names = sorted({name for rows in answers for name in set(rows.values.tolist())})
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.strip().casefold(), name)) != name:
            raise InputError(
                f"The classes '{other}' and '{name}' differ only in case or spaces. Spell them "
                "alike in the manifest, and give it as --manifest."
            )
    if not 2 <= len(names) <= MOST_CLASSES:
        raise InputError(
            f"`{target}` holds {len(names)} different values ({some(names)}), and a classifier "
            f"needs 2 to {MOST_CLASSES}. Numbers belong in the columns `valence` and `arousal`."
        )
    return Task(target, tuple(names), True)


def read_labels(
    dataset: StoredDataset,
    notes: list[str],
    *,
    target: str | None = None,
    manifest: str | Path | None = None,
    task: Task | None = None,
) -> tuple[Task, list[Labelled]]:
    """The task and its clips. Given another dataset's task, the clips that it can be tested on."""
    clips = records(dataset, manifest, notes)
    target = task.target if task else target or choose_target(dataset, clips)
    if set(parts := [part.strip() for part in target.split(",")]) <= set(DIMENSIONS):
        target = ",".join(dict.fromkeys(parts))
    answers = {c.id: rows for c in clips if (rows := _answers(dataset, c, target)) is not None}
    if not answers:
        choices = [*columns(clips), "valence,arousal", "frames"]
        hint = suggest(target, set(choices) - {target})
        raise InputError(f"No clip of dataset '{dataset.name}' has `{target}`. {hint}")
    if lacking := [clip.id for clip in clips if clip.id not in answers]:
        notes.append(f"{len(lacking)} clips have no `{target}` and are left out ({some(lacking)}).")
    task = task or _task(target, list(answers.values()))
    labelled, unseen = [], set()
    for clip in clips:
        if (rows := answers.get(clip.id)) is None:
            continue
        if task.classes != (rows.values.dtype.kind == "U"):
            raise InputError(f"Clip '{clip.id}': classes and numbers cannot be mixed in one run.")
        truth = rows.values[:, None] == np.array(task.names) if task.classes else rows.values
        known = truth.any(1) if task.classes else rows.valid
        unseen.update(rows.values[~known].tolist())
        if known.any():
            item = Labelled(dataset[clip.id], clip, truth[known].astype(np.float32))
            times = np.stack([rows.start, rows.end], 1)[known]
            labelled.append(replace(item, times=times) if task.per_frame else item)
    if not labelled:
        raise InputError(
            f"Dataset '{dataset.name}' has the classes {some(sorted(unseen))}, and the training "
            f"set {some(task.names)}. Name them alike with --manifest or --test-manifest."
        )
    if unseen:
        notes.append(
            f"Test clips of classes that training lacks are left out: {', '.join(sorted(unseen))}."
        )
    return task, labelled
