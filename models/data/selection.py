"""The clips, labels and features that a run learns from and is tested on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import torch

from ...data_manifests import Clip, InputError, some, suggest, with_distinct_speakers
from ...pipeline import StoredDataset, open_store
from .batches import Reading
from .examples import Examples, read_examples
from .groups import FEWEST_IN_A_GROUP, group_of, in_small_groups
from .inputs import Input, check_extracted, check_same, find_inputs
from .labels import Labelled, WrittenLabels, choose_target
from .leaks import check_no_leak
from .records import Where, conditions, find_column, matching, records


class Selection:
    def __init__(
        self,
        store: str | Path | StoredDataset,
        dataset: str | None = None,
        manifest: str | Path | None = None,
        target: str | None = None,
        kind: str | None = None,
        where: Where | None = None,
        merged: Mapping[str, str] | None = None,
        normalise: str | None = None,
        test: tuple[str, str | Path | None] | None = None,
    ) -> None:
        """`test` is the name and manifest of another dataset, whose clips come last."""
        source = store if isinstance(store, StoredDataset) else open_store(store, dataset)
        self.datasets, self.where, self.notes = [source], conditions(where), []
        listed = self._records(source, manifest)
        target = choose_target(source, listed, target)
        written = [WrittenLabels([(source[clip.id], clip) for clip in listed], target)]
        if test:
            self.datasets.append(other := open_store(source.store.root, test[0]))
            tested = self._records(other, test[1])
            written.append(WrittenLabels([(other[clip.id], clip) for clip in tested], target))
        self.task = written[0].task(kind, merged or {})
        if self.task.merged:
            classes = {name for labels in written for name in labels.classes(self.task)}
            if unknown := self.task.merged.keys() - classes:
                name = min(unknown)
                raise InputError(f"--map: there is no class '{name}'. {suggest(name, classes)}")
        self.clips = [c for part in written for c in part.read(self.task, self.notes, self.where)]
        self.unlabelled = [
            Labelled.blank(stored, record, self.task)
            for labels in written
            for stored, record in labels.left_out
        ]
        """They are never trained on or scored, and count only as context and for groups' means."""
        self._tell_speakers_apart()
        self.normalise = normalise and find_column(listed, normalise)
        if self.normalise:
            self._keep_large_groups(self.normalise)
        if any(clip.weight != 1 for clip in self.clips):
            if not any(clip.weight for clip in self.clips):
                raise InputError("Every clip's `weight` is 0, so there is nothing to learn from.")
            self.notes.append("Training clips count by their `weight`. Test clips count equally.")

    def _records(self, dataset: StoredDataset, manifest: str | Path | None) -> list[Clip]:
        listed = records(dataset, manifest, self.notes)
        if not self.where:
            return listed
        kept = matching(listed, self.where)
        self.notes.append(
            f"{len(kept):,} of the {len(listed):,} clips of '{dataset.name}' have "
            f"{' and '.join(self.where)}."
        )
        return kept

    def _tell_speakers_apart(self) -> None:
        renamed = iter(with_distinct_speakers([clip.record for clip in self.everything]))
        self.clips = [replace(clip, record=next(renamed)) for clip in self.clips]
        self.unlabelled = [replace(clip, record=next(renamed)) for clip in self.unlabelled]

    def _keep_large_groups(self, name: str) -> None:
        if name in self.task.target.split(","):
            raise InputError(f"--normalise {name} would need the labels of the test clips.")
        small = in_small_groups([clip.record for clip in self.everything], name)
        if left_out := [clip.record.id for clip in compress(self.clips, small)]:
            lack = f"{FEWEST_IN_A_GROUP} clips or more with their `{name}` to take a mean from"
            if len(left_out) == len(self.clips):
                raise InputError(f"--normalise {name}: no clips have {lack}.")
            self.notes.append(
                f"{len(left_out)} clips lack {lack}, and are left out ({some(left_out)})."
            )
            self.clips = list(compress(self.clips, (not is_small for is_small in small)))
        self.notes.append(
            f"The mean of each `{name}` is removed from its clips' features. A test {name}'s mean "
            "comes from its own clips, without their labels, so these scores do not hold for a "
            "single clip of a new one."
        )

    @property
    def everything(self) -> list[Labelled]:
        return self.clips + self.unlabelled

    @property
    def first_test(self) -> int | None:
        """Where the clips of the test dataset begin, if there is one."""
        own = sum(clip.stored.dataset is self.datasets[0] for clip in self.clips)
        return own if len(self.datasets) > 1 else None

    def inputs(self, names: Sequence[str] | None) -> list[Input]:
        """The named features, or else every one that is fit to learn from."""
        source, own = self.datasets[0], self.clips[: self.first_test]
        inputs = find_inputs(source, [clip.stored for clip in own], names)
        for item in inputs:
            for other in self.datasets[1:]:
                check_same(item.name, source.feature(item.name), other.feature(item.name))
            check_extracted(item.name, [clip.stored for clip in self.clips])
        check_no_leak(self.task, own, inputs)
        return inputs

    def read(
        self,
        readings: Mapping[Input, Reading],
        device: torch.device,
        unlabelled: bool = False,
        window: float | None = None,
        memory: float | None = None,
    ) -> Examples:
        """Unlabelled clips follow the others, if they are asked for or count towards a mean."""
        unlabelled = (unlabelled or bool(self.normalise)) and not self.task.per_frame
        clips = self.everything if unlabelled else self.clips
        examples = read_examples(clips, readings, device, window=window, memory=memory)
        if not self.normalise:
            return examples
        return examples.normalised([group_of(clip.record, self.normalise) for clip in clips])
