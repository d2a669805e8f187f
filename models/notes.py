"""What a run tells its reader beside the scores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..data_manifests import counted, some
from .data.inputs import Input, length, why_absent
from .data.labels import Labelled
from .data.selection import Selection
from .fitting.folds import Trainer
from .fitting.options import WeightedOptions
from .results.metrics import HeldOut
from .tasks import Classes, Probabilities

NEARLY_ALL = 0.95


def notes_on_run(
    chosen: Selection, trainer: Trainer, fits: Sequence[Mapping[str, Any]], held: HeldOut
) -> Iterator[str]:
    task, options = chosen.task, trainer.candidates[0]
    yield from _gaps(chosen.clips, trainer.inputs)
    yield from _choices(fits, "windows" if task.per_frame else "clips")
    if isinstance(options, WeightedOptions) and options.rebalance and not options.rebalances:
        yield "`class_weights` takes the place of `rebalance`, since both would correct twice."
    if isinstance(task, Probabilities):
        for fold in chosen.split.folds:
            seen = np.concatenate([chosen.clips[index].truth for index in fold.train]).any(0)
            if lacking := np.array(task.names)[~seen].tolist():
                yield f"The training clips of {fold.name} lack the class {some(lacking)}."
    if isinstance(task, Classes):
        shares = task.chosen(held.scores).mean(0)
        if shares.max() >= NEARLY_ALL:
            yield f"{shares.max():.0%} of the predictions are '{task.names[shares.argmax()]}'."


def _gaps(clips: Sequence[Labelled], inputs: Sequence[Input]) -> Iterator[str]:
    for item in inputs:
        absent = [c.stored for c in clips if not length(c.stored, item.name)]
        if reasons := Counter(why_absent(clip, item.name) for clip in absent):
            causes = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
            yield f"{item.name} is missing for {len(absent)} clips ({causes})."
        pairs = ((c.stored.locate(item.name)[0], c.stored.dataset) for c in clips)
        if old := sum(found is not dataset.feature(item.name) for found, dataset in pairs):
            yield (
                f"{old:,} of the {len(clips):,} clips have {item.name} values from "
                "before an upgrade of that feature. Extract them again to bring them up to date."
            )


def _choices(fits: Sequence[Mapping[str, Any]], unit: str) -> Iterator[str]:
    """Notes on what the search chose, and on any sampling."""
    chosen = [fit["chosen"] for fit in fits if "chosen" in fit]
    picks = Counter(" ".join(f"{n}={v}" for n, v in pick.items()) for pick in chosen)
    if picks:
        listed = (f"{pick} in {counted(count, 'fold')}" for pick, count in picks.most_common())
        yield f"The search chose {', '.join(listed)}. The bundle has the first."
    largest = dict(sorted(pair for fit in fits for pair in fit["sampled"].items()))
    for step, (used, offered) in largest.items():
        yield f"{step} used a random sample of {used:,} of up to {offered:,} training {unit}."
