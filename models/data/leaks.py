"""Refusing a column that gives away the target, be it a feature or the groups of `--normalise`."""

from collections.abc import Sequence

import numpy as np
import scipy

from ...data_manifests import InputError, column_key
from ..tasks import Classes, Numbers, Task
from .examples import valid_rows
from .groups import group_of
from .inputs import Input
from .labels import Labelled
from .records import column

MOST_CLIPS = 2000
FRAMES_IN_A_CLIP = 20
LEAST_EVIDENCE = 4  # rows that a column must explain, so that a rare value is no proof
EXCEPTIONS = 0.03  # labels may have been corrected since the import
SAME_ORDER = 0.9995  # rank correlation
MOST_CODES = 30  # a column with more values than this is a measurement, and not a code
NUMBER_BINS = 5
MOST_ASSOCIATION = 0.4


def check_group_column(task: Task, clips: Sequence[Labelled], name: str) -> None:
    """Removing a group's mean marks its clips as members, so a group must say little of a label."""
    groups = np.unique([group_of(clip.record, name) for clip in clips], return_inverse=True)[1]
    groups = groups.repeat([len(clip.truth) for clip in clips])
    for labels in _categories(task, np.concatenate([clip.truth for clip in clips])):
        if (
            share := max(_explained(labels, groups), _explained(groups, labels))
        ) > MOST_ASSOCIATION:
            raise InputError(
                f"--normalise {name} would give away the target: `{name}` and `{task.target}` "
                f"explain {share:.0%} of each other's variation, and the limit is "
                f"{MOST_ASSOCIATION:.0%}. Name another column, or leave out --normalise."
            )


def _categories(task: Task, truth: np.ndarray) -> list[np.ndarray]:
    """The truth as integers: the class, each number's quintile, or whether each label holds."""
    if isinstance(task, Classes):
        return [truth.argmax(1)]
    if isinstance(task, Numbers):
        edges = np.quantile(truth, np.arange(1, NUMBER_BINS) / NUMBER_BINS, 0)
        return list((truth[:, None] > edges).sum(1).T)
    return list(truth.T.astype(int))


def _explained(categories: np.ndarray, by: np.ndarray) -> float:
    """How much less often two rows differ in their category if they have the same value of `by`.

    This is Goodman and Kruskal's tau, over pairs of different rows, so that chance gives 0.
    """
    table = np.zeros((by.max() + 1, categories.max() + 1))
    np.add.at(table, (by, categories), 1)

    def differing(counts: np.ndarray) -> float:
        counts = counts[counts.sum(1) > 1]
        sizes = counts.sum(1)
        return float(((sizes**2 - (counts**2).sum(1)) / (sizes - 1)).sum() / max(1, sizes.sum()))

    overall = differing(table.sum(0, keepdims=True))
    return 1 - differing(table) / overall if overall and table.sum(1).max() > 1 else 0


def check_no_leak(
    task: Task, clips: Sequence[Labelled], inputs: Sequence[Input], honest: Sequence[str]
) -> None:
    """An imported column is a recoding if the label decides its value, if its few values decide
    the label, or if it ranks the clips as a target does. A measurement that merely separates the
    classes is none of these.
    """
    sample = clips[:: -(-len(clips) // MOST_CLIPS)]
    for item in (item for item in inputs if item.kind == "imported"):
        if not (rows := [found for clip in sample if (found := _paired(task, clip, item))]):
            continue
        values, truth, written, speakers = map(np.concatenate, zip(*rows, strict=True))
        leaking = _same_order(values, truth)
        for labels in (written, truth, *(truth.T if len(task.names) <= 20 else ())):
            labels = np.unique(labels, axis=0, return_inverse=True)[1]
            leaking |= _decided_by(values, labels, _sources(labels, speakers))
        for labels in _categories(task, truth):
            sources = _sources(labels, speakers)
            leaking |= [_decides(codes, labels, sources) for codes in values.T]
        names = sample[0].stored.dataset.feature(item.name).columns or range(len(leaking))
        for name in (str(names[index % len(names)]) for index in np.flatnonzero(leaking)):
            if column_key(name) not in map(column_key, honest):
                raise InputError(
                    f"Column '{name}' of {item.name} is a recoding of the target `{task.target}`, "
                    f"so a model would read its answers there. Import {item.name} again with "
                    f"--columns that leave it out. If it was measured without the labels, give "
                    f"--honest {name}."
                )


def _paired(task: Task, clip: Labelled, item: Input) -> tuple[np.ndarray, ...] | None:
    """A clip's values, truth, written label and speaker: one row, or a few labelled frames."""
    if (rows := valid_rows(clip.stored, item)) is None:
        return None
    values, times = rows[0].reshape(len(rows[0]), -1), rows[1]
    speaker = group_of(clip.record, "speaker") or clip.record.id
    if clip.times is None:
        written = repr([column(clip.record, name) for name in task.target.split(",")])
        return np.median(values, 0, keepdims=True), clip.truth, *np.array([[written], [speaker]])
    frames = slice(None, None, -(-len(clip.times) // FRAMES_IN_A_CLIP))
    at = np.searchsorted(times[:, 1], clip.times[frames].mean(1)).clip(max=len(times) - 1)
    return values[at], clip.truth[frames], np.full(len(at), ""), np.full(len(at), speaker)


def _sources(labels: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """A number for each row, shared by the rows that count as one piece of evidence.

    Where most speakers have one label, anything about a speaker, such as their age, goes with it.
    """
    people = np.unique(speakers, return_inverse=True)[1]
    has_one_label = _distinct(people, labels) == 1
    return people if has_one_label.mean() > 0.5 else np.arange(len(labels))


def _distinct(groups: np.ndarray, members: np.ndarray) -> np.ndarray:
    """How many different members each group has. Both are numbered from 0."""
    return np.bincount(np.unique(groups * (members.max() + 1) + members) // (members.max() + 1))


def _decides(values: np.ndarray, labels: np.ndarray, sources: np.ndarray) -> bool:
    """Whether this column is a code that gives the label of most rows of two labels or more."""
    kinds, codes = np.unique(values, return_inverse=True)
    if len(kinds) > MOST_CODES:
        return False
    table = np.zeros((len(kinds), labels.max() + 1))
    np.add.at(table, (codes, labels), 1)
    is_pure = table.max(1) >= (1 - EXCEPTIONS) * table.sum(1)
    is_proven = is_pure & (_distinct(codes, sources) >= LEAST_EVIDENCE)
    return int((table[is_proven].sum(0) > table.sum(0) / 2).sum()) >= 2


def _decided_by(values: np.ndarray, group: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Which columns vary, but hardly at all among the rows of one `group`, which is the label."""
    sizes, shared = np.bincount(group), np.flatnonzero(_distinct(group, sources) > 1)
    if len(shared) < 2 or sizes[shared].sum() < len(values) / 2:
        return np.zeros(values.shape[1], bool)
    before = _exceptions(values[np.isin(group, shared)])
    after = np.sum([_exceptions(values[group == n]) for n in shared], 0)
    return (before >= LEAST_EVIDENCE) & (after <= EXCEPTIONS * before)


def _exceptions(values: np.ndarray) -> np.ndarray:
    """For each column, how many rows differ from its middle value."""
    return (values != np.quantile(values, 0.5, 0, method="lower")).sum(0)


def _same_order(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    def unit_ranks(table: np.ndarray) -> np.ndarray:
        ranks = scipy.stats.rankdata(table, axis=0) - (len(table) + 1) / 2
        return ranks / np.linalg.norm(ranks, axis=0).clip(1e-12)

    varied = _exceptions(truth) >= 2 * LEAST_EVIDENCE
    correlations = unit_ranks(values).T @ unit_ranks(truth[:, varied])
    return np.abs(correlations).max(1, initial=0) >= SAME_ORDER
