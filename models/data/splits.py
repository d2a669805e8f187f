"""Folds that keep each speaker, and each recording, on one side."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...data_manifests import SPLIT_NAMES, InputError, natural_order, some, spellings, suggest
from .groups import dialogue_of, group_of
from .labels import Labelled
from .records import column, columns

VALIDATION_FOLDS = 5  # a fifth of the training speakers


@dataclass(frozen=True)
class Fold:
    """Indices into the list of clips."""

    name: str
    train: np.ndarray
    test: np.ndarray
    dev: np.ndarray | None = None
    """Given validation clips. Without them, validation speakers come out of `train`."""


@dataclass(frozen=True)
class Split:
    name: str
    """As `--split` takes it."""
    folds: list[Fold]
    description: str
    """The split in plain words."""
    groups: np.ndarray
    """For each clip, a number shared by the clips that must stay together."""
    unit: str
    """What those groups are, such as `speakers`."""
    shares_speakers: bool | None
    """None where the speakers are not known."""


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()


def _sharing(keys: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    """Link the clips that have the same key, if they have any."""
    first: dict[Hashable, int] = {}
    return ((first.setdefault(key, index), index) for index, key in enumerate(keys) if key)


def _same_speaker(clips: Sequence[Labelled]) -> Iterator[tuple[int, int]]:
    return _sharing(group_of(clip.record, "speaker") for clip in clips)


def _same_recording(clips: Sequence[Labelled]) -> Iterator[tuple[int, int]]:
    """Clips that share moments of a file. Without speakers, sharing the file is enough."""
    files = defaultdict(list)
    for index, item in enumerate(clips):
        clip, digests = item.record, item.stored.digests
        span = (clip.start or 0, clip.end or math.inf) if column(clip, "speaker") else (0, math.inf)
        for digest in {digests.video, digests.audio} - {""}:
            files[digest].append((*span, index))
    for segments in files.values():
        reach, holder = -math.inf, 0
        for start, end, index in sorted(segments):
            if start < reach:
                yield holder, index
            if end > reach:
                reach, holder = end, index


def _components(count: int, links: Sequence[tuple[int, int]]) -> np.ndarray:
    """A group number for each clip, equal for clips that are linked directly or through others."""
    ends = np.array(links, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), (count, count))
    return connected_components(graph, directed=False)[1].astype(int)


def inseparable(clips: Sequence[Labelled]) -> np.ndarray:
    """A group number for each clip, shared by the clips of one speaker or recording."""
    return _components(len(clips), [*_same_speaker(clips), *_same_recording(clips)])


def assign_folds(groups: np.ndarray, count: int, salt: object = "") -> np.ndarray:
    """A fold for each clip: whole groups, the largest first, each to the smallest fold."""
    names, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = sorted(range(len(names)), key=lambda n: (-sizes[n], _digest(f"{salt} {names[n]}")))
    totals, folds = np.zeros(count), np.zeros(len(names), int)
    for group in order:
        folds[group] = totals.argmin()
        totals[folds[group]] += sizes[group]
    return folds[indices]


def hold_out(groups: np.ndarray, salt: object) -> np.ndarray:
    """Which clips to validate on: whole groups, or none where there is only one."""
    count = min(VALIDATION_FOLDS, len(np.unique(groups)))
    if count < 2:
        return np.zeros(len(groups), bool)
    folds = assign_folds(groups, count, salt)
    return folds == np.abs(np.bincount(folds) / len(folds) - 1 / VALIDATION_FOLDS).argmin()


def _each_out(values: Sequence[str]) -> list[Fold]:
    array = np.array(values)
    return [
        Fold(name, np.flatnonzero((array != name) & (array != "")), np.flatnonzero(array == name))
        for name in sorted(set(values) - {""}, key=natural_order)
    ]


def _by_column(clips: Sequence[Labelled], name: str, notes: list[str]) -> tuple[list[Fold], str]:
    values = [column(item.record, name) or "" for item in clips]
    values = list(map(spellings(values).__getitem__, values))
    if not any(values):
        known = columns([item.record for item in clips])
        raise InputError(
            f"No clip has a `{name}` column. Add one and give the manifest as --manifest, or use "
            f"--split speakers:5. Other columns: {suggest(name, known)}"
        )
    if blank := [item.record.id for item, value in zip(clips, values, strict=True) if not value]:
        notes.append(f"{len(blank)} clips have no `{name}` and are left out ({some(blank)}).")
    parts = np.array([SPLIT_NAMES.get(value.strip().casefold(), value) for value in values])
    found = set(parts.tolist()) - {""}
    if len(found) < 2:
        raise InputError(f"Every clip's `{name}` is '{found.pop()}', so nothing can be held out.")
    if not found & set(SPLIT_NAMES):
        return _each_out(values), f"each of the {len(found)} values of `{name}` is tested in turn"
    if "train" not in found or found - set(SPLIT_NAMES):
        raise InputError(
            f"`{name}` holds {', '.join(sorted(found))}. Use train with dev or test or both, or "
            "else only names of folds."
        )
    train, dev, test = (np.flatnonzero(parts == part) for part in ("train", "dev", "test"))
    if not len(test):
        return [Fold("dev", train, dev)], "trained on train and scored on dev"
    if not len(dev):
        return [Fold("test", train, test)], "trained on train and scored on test"
    return [Fold("test", train, test, dev)], "trained on train, validated on dev, scored on test"


def _by_group(
    clips: Sequence[Labelled], groups: np.ndarray, how: str, notes: list[str]
) -> tuple[list[Fold], str]:
    kind, _, number = how.partition(":")
    nameless = [item.record.id for item in clips if not column(item.record, "speaker")]
    if kind != "random" and nameless:
        raise InputError(
            f"{len(nameless)} of {len(clips)} clips have no speaker ({some(nameless)}). Add a "
            "`speaker` column to the manifest and give it as --manifest clips.csv; nothing is "
            "extracted again. With no speakers at all, --split random:5 splits by recording, and "
            "overstates the score on new people."
        )
    available, unit = groups.max() + 1, "recordings" if kind == "random" else "speakers"
    if kind != "random" and available < len({first for first, _ in _same_speaker(clips)}):
        notes.append("Speakers who share a recording or a dialogue are kept in the same fold.")
    count = available if kind == "loso" else int(number or min(5, available))
    if not 2 <= count <= available:
        advice = f"Use --split {kind}:{min(available, 5)}." if available > 1 else "Add more."
        raise InputError(
            f"--split {how} needs two folds or more and as many separate {unit}, and there are "
            f"{available}. {advice}"
        )
    if kind == "loso":
        members = defaultdict(set)
        for group, item in zip(groups, clips, strict=True):
            members[group].add(item.record.speaker)
        names = ["+".join(sorted(members[group])) for group in range(available)]
        return _each_out([names[g] for g in groups]), f"Each of {count} speakers is tested in turn"
    folds = _each_out([f"fold{fold + 1}" for fold in assign_folds(groups, count)])
    return folds, f"{count} folds of whole {unit}; every clip is tested once"


def _crossing(fold: Fold, components: np.ndarray) -> list[int]:
    """The test clips that share a group with a training or validation clip."""
    seen = fold.train if fold.dev is None else np.concatenate([fold.train, fold.dev])
    return fold.test[np.isin(components[fold.test], components[seen])].tolist()


def make_split(
    how: str,
    clips: Sequence[Labelled],
    notes: list[str],
    first_test: int | None = None,
    whole_dialogues: bool = False,
) -> Split:
    """The folds that `--split` names, or one fold that tests the clips from `first_test` on.

    They do not depend on the seed, so that any two runs can be compared clip by clip.
    """
    links = {"speaker": list(_same_speaker(clips)), "recording": list(_same_recording(clips))}
    links["dialogue"] = list(_sharing(dialogue_of(c.record) for c in clips if whole_dialogues))
    groups = _components(len(clips), [link for kind in links.values() for link in kind])
    ignoring_speakers = links["recording"] + links["dialogue"]
    official = how == "official" and first_test is None
    is_random = how.partition(":")[0] == "random" and first_test is None
    if first_test is not None:
        indices = np.arange(len(clips))
        one, other = clips[0].stored.dataset.name, clips[-1].stored.dataset.name
        folds = [Fold(other, indices[:first_test], indices[first_test:])]
        words = f"Trained on dataset '{one}' and tested on dataset '{other}'"
    elif official or re.fullmatch(r"column:.+", how):
        folds, words = _by_column(clips, "split" if official else how.partition(":")[2], notes)
        words = f"The official split: {words}" if official else f"From the manifest: {words}"
    elif re.fullmatch(r"loso|(speakers|random)(:\d{1,6})?", how):
        units = _components(len(clips), ignoring_speakers) if is_random else groups
        folds, words = _by_group(clips, units, how, notes)
    else:
        raise InputError(
            f"'{how}' is not a split. Use speakers:K, loso, official, column:NAME or random:K."
        )
    shared = {}
    for what in links:
        components = _components(len(clips), links[what])
        shared[what] = [clips[n].record for fold in folds for n in _crossing(fold, components)]
        if shared[what] and (what == "dialogue" or not (official or is_random)):
            clip = shared[what][0]
            who = f"speaker '{clip.speaker}'" if what == "speaker" else f"the {what}"
            raise InputError(
                f"This split puts {who} of clip '{clip.id}' in both training and test, which "
                f"inflates scores. Keep each {what} on one side in the manifest (different people "
                "need different names), or use --split speakers:5."
            )
    known = all(column(item.record, "speaker") for item in clips)
    if shared["speaker"]:
        count = len({clip.speaker for clip in shared["speaker"]})
        words += f". It shares {count} speakers between training and test, so scores on new "
        words += "people will be lower."
        if whole_dialogues:  # speakers would join all dialogues in one group
            groups = _components(len(clips), ignoring_speakers)
    elif known:
        words += ". No test speaker is seen in training."
    else:
        words += ". Speakers are not known, so one person may be in both training and test."
    if shared["recording"]:
        words += f" {len(shared['recording'])} test clips share a recording with training."
    how += f":{len(folds)}" if how in ("speakers", "random") else ""
    shares_speakers = True if shared["speaker"] else False if known else None
    return Split(how, folds, words, groups, _unit(clips, groups, links), shares_speakers)


def _unit(clips: Sequence[Labelled], groups: np.ndarray, links: dict[str, list[Any]]) -> str:
    for what, own in links.items():
        is_known = what != "speaker" or all(column(item.record, "speaker") for item in clips)
        if is_known and np.array_equal(_components(len(clips), own), groups):
            return f"{what}s"
    return "groups of clips that share a speaker, a recording or a dialogue"
