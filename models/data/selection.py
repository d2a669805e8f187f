"""The clips, labels, features and folds that a run learns from and is tested on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, compress
from pathlib import Path

import torch

from ...data_manifests import InputError, some, suggest
from ...pipeline import StoredClip, StoredDataset, open_store
from ..settings import DEFAULTS, ExperimentSettings
from .batches import Reading
from .examples import Examples, read_examples
from .groups import FEWEST_IN_A_GROUP, companions, group_of, in_small_groups, tell_speakers_apart
from .inputs import Input, check_extracted, check_same, find_inputs
from .labels import Labelled, WrittenLabels, choose_target
from .leaks import check_group_column, check_no_leak
from .records import find_column, matching, records
from .splits import Split, make_split


class Selection:
    """The clips of a test dataset come after the others."""

    def __init__(
        self, store: str | Path | StoredDataset, settings: ExperimentSettings = DEFAULTS
    ) -> None:
        if settings.test_dataset and settings.split:
            raise InputError("--test-dataset is a split in itself. Leave out --split.")
        if settings.test_manifest and not settings.test_dataset:
            raise InputError("--test-manifest relabels the dataset that --test-dataset names.")
        source = store if isinstance(store, StoredDataset) else open_store(store, settings.dataset)
        self.settings, self.datasets, self.notes = settings, [source], []
        if settings.test_dataset:
            self.datasets.append(open_store(source.store.root, settings.test_dataset))
        pairs = zip(self.datasets, (settings.manifest, settings.test_manifest), strict=False)
        listed, unlisted = zip(*(records(*pair, self.notes) for pair in pairs), strict=True)
        kept = self._matching(listed)
        self._read_labels(kept)
        labelled = {id(clip.stored) for clip in self.clips}
        has_context = settings.context != "none"
        pool = chain(*listed, *unlisted) if settings.normalise or has_context else chain(*kept)
        stored, others = [c.stored for c in self.clips], [c for c in pool if id(c) not in labelled]
        tell_speakers_apart(stored + others)
        self.normalise = settings.normalise and find_column(
            [clip.record for clip in stored], settings.normalise
        )
        found = companions(stored, others, self.normalise, has_context)
        self.companions = [Labelled.blank(clip, self.task) for clip in found]
        """They are never trained on or scored, and count only as context and for groups' means."""
        if self.normalise:
            self._keep_large_groups(self.normalise)
        if any(clip.weight != 1 for clip in self.clips):
            if not any(clip.weight for clip in self.clips):
                raise InputError("Every clip's `weight` is 0, so there is nothing to learn from.")
            self.notes.append("Training clips count by their `weight`. Test clips count equally.")

    def _matching(self, listed: Sequence[list[StoredClip]]) -> Sequence[list[StoredClip]]:
        """Each dataset's clips that meet `where`. A value need occur in only one dataset."""
        if not (where := " and ".join(self.settings.where)):
            return listed
        passes = iter(matching([clip.record for clip in chain(*listed)], self.settings.where))
        kept = [[clip for clip in clips if next(passes)] for clips in listed]
        for dataset, before, after in zip(self.datasets, listed, kept, strict=True):
            if not after:
                raise InputError(f"No clip meets --where {where} in dataset '{dataset.name}'.")
            self.notes.append(
                f"{len(after):,} of the {len(before):,} clips of '{dataset.name}' have {where}."
            )
        return kept

    def _read_labels(self, kept: Sequence[list[StoredClip]]) -> None:
        given = self.settings
        target = choose_target(self.datasets[0], [clip.record for clip in kept[0]], given.target)
        written = [WrittenLabels(clips, target) for clips in kept]
        self.task = written[0].task(given.task, given.map)
        if self.task.merged:
            classes = {name for labels in written for name in labels.classes(self.task)}
            if unknown := self.task.merged.keys() - classes:
                name = min(unknown)
                raise InputError(f"--map: there is no class '{name}'. {suggest(name, classes)}")
        self.clips = [c for part in written for c in part.read(self.task, self.notes, given.where)]

    def _keep_large_groups(self, name: str) -> None:
        if name in self.task.target.split(","):
            raise InputError(f"--normalise {name} would need the labels of the test clips.")
        small = in_small_groups([clip.record for clip in self.everything], name)
        if left_out := list(compress(self.clips, small)):
            lack = f"{FEWEST_IN_A_GROUP} clips or more with their `{name}` to take a mean from"
            if len(left_out) == len(self.clips):
                raise InputError(f"--normalise {name}: no clips have {lack}.")
            ids = some(clip.record.id for clip in left_out)
            self.notes.append(f"{len(left_out)} clips lack {lack}, and are left out ({ids}).")
            self.clips = list(compress(self.clips, (not is_small for is_small in small)))
            self.companions += [Labelled.blank(clip.stored, self.task) for clip in left_out]
        check_group_column(self.task, self.clips, name)
        self.notes.append(
            f"The mean of each `{name}` is removed from its clips' features. A test {name}'s mean "
            "comes from its own clips, without their labels, so these scores do not hold for a "
            "single clip of a new one."
        )

    @property
    def everything(self) -> list[Labelled]:
        return self.clips + self.companions

    @property
    def first_test(self) -> int | None:
        """Where the clips of the test dataset begin, if there is one."""
        own = sum(clip.stored.dataset is self.datasets[0] for clip in self.clips)
        return own if len(self.datasets) > 1 else None

    @cached_property
    def split(self) -> Split:
        given = self.settings
        how = f"dataset:{given.test_dataset}" if given.test_dataset else given.split or "speakers"
        return make_split(
            how.strip(), self.clips, self.notes, self.first_test, given.context != "none"
        )

    def inputs(self, names: Sequence[str] | None) -> list[Input]:
        """The named features, or else every one that is fit to learn from."""
        source, own = self.datasets[0], self.clips[: self.first_test]
        inputs = find_inputs(source, [clip.stored for clip in own], names)
        for item in inputs:
            for other in self.datasets[1:]:
                check_same(item.name, source.feature(item.name), other.feature(item.name))
            check_extracted(item.name, [clip.stored for clip in self.clips])
        check_no_leak(self.task, own, inputs, self.settings.honest)
        return inputs

    def read(
        self,
        readings: Mapping[Input, Reading],
        device: torch.device,
        window: float | None = None,
        memory: float | None = None,
    ) -> Examples:
        """The examples of the labelled clips, followed by those of their companions."""
        clips = self.clips if self.task.per_frame else self.everything
        examples = source = read_examples(clips, readings, device, window=window, memory=memory)
        if not self.normalise:
            return examples
        if self.task.per_frame:  # windows without labels count towards a mean too
            blanks = [Labelled.blank(clip.stored, self.task) for clip in self.everything]
            source = read_examples(blanks, readings, device, window=window, memory=memory)
        groups = [group_of(clip.record, self.normalise) for clip in self.everything]
        return examples.normalised(groups, source)
