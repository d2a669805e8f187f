"""Clips that are read together: the groups that are normalised, and the turns of dialogues."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import compress

from ...data_manifests import Clip, InputError, numeric_cells, some, with_distinct_speakers
from ...pipeline import StoredClip
from .records import cell_key, column

FEWEST_IN_A_GROUP = 8


def group_of(clip: Clip, name: str) -> str:
    return cell_key(name, column(clip, name) or "")


def in_small_groups(clips: Sequence[Clip], name: str) -> list[bool]:
    """Whether each clip has too few others with its value in this column to take a mean from."""
    groups = [group_of(clip, name) for clip in clips]
    sizes = Counter(groups)
    return [not group or sizes[group] < FEWEST_IN_A_GROUP for group in groups]


def check_groups(clips: Sequence[Clip], name: str, companions: Sequence[Clip] = ()) -> None:
    small = compress(clips, in_small_groups([*clips, *companions], name))
    if sizes := Counter(column(clip, name) or f"no `{name}`" for clip in small):
        raise InputError(
            f"This model removes the mean of each `{name}`, which takes {FEWEST_IN_A_GROUP} clips "
            f"or more of each. There are: {some(f'{n} with {g}' for g, n in sizes.items())}. "
            f"Give a manifest with a `{name}` column and more clips, or train without --normalise."
        )


def dialogue_of(clip: Clip) -> Hashable:
    name = group_of(clip, "dialogue") or None
    return name and (column(clip, "corpus"), name)


def check_turns(clips: Sequence[Clip]) -> None:
    if alone := [clip.id for clip in clips if not dialogue_of(clip)]:
        raise InputError(
            f"This model reads the turns around a clip, and {len(alone):,} clips have no "
            f"`dialogue` and `turn` ({some(alone)}). Give those columns, with `id`, as --manifest."
        )
    dialogues(clips)


def tell_speakers_apart(clips: Sequence[StoredClip]) -> None:
    """Change the clips' records, so that each person has one name and each name one person."""
    for clip, record in zip(clips, with_distinct_speakers([c.record for c in clips]), strict=True):
        clip.record = record


def companions(
    clips: Sequence[StoredClip], others: Sequence[StoredClip], normalise: str | None, context: bool
) -> list[StoredClip]:
    """Those of a dataset's other clips that are turns of these clips' dialogues, or that count
    towards their groups' means. Labels, `--where` and a manifest's choice of clips play no part.
    """
    keys = [dialogue_of] if context else []
    keys += [partial(group_of, name=normalise)] if normalise else []
    found: list[StoredClip] = []
    for key in keys:
        wanted = {key(clip.record) for clip in (*clips, *found)} - {None, ""}
        found += [clip for clip in others if key(clip.record) in wanted]
        others = [clip for clip in others if key(clip.record) not in wanted]
    return found


def dialogues(clips: Sequence[Clip]) -> list[list[int]]:
    """The indices of each dialogue's clips, in the order of their turns."""
    numbers = numeric_cells(column(clip, "turn") or "" for clip in clips)
    found: dict[Hashable, dict[float, int]] = defaultdict(dict)
    for index, clip in enumerate(clips):
        if not (dialogue := dialogue_of(clip)):
            continue
        if math.isnan(turn := numbers.get(column(clip, "turn") or "", math.nan)):
            raise InputError(f"Clip '{clip.id}' has a `dialogue`, so its `turn` must be a number.")
        if (other := found[dialogue].setdefault(turn, index)) != index:
            raise InputError(
                f"Clips '{clips[other].id}' and '{clip.id}' are both turn {turn:g} of dialogue "
                f"'{column(clip, 'dialogue')}'. Give each dialogue a name of its own."
            )
    return [[turns[turn] for turn in sorted(turns)] for turns in found.values()]
