"""`inspect`: a page for a dataset, or for some of its clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from ..data_manifests import InputError, suggest
from ..pipeline import StoredDataset, open_store
from ..pipeline.digests import DigestMemo
from .datasets import dataset_content
from .pages import check_page, write_page
from .survey import FeatureSummary, Reader, Survey

MOST_CLIPS = 100


@dataclass(frozen=True)
class Inspection:
    page: Path
    dataset: str
    clips: int
    """How many the page is about."""
    coverage: dict[str, FeatureSummary]
    """By feature, over those clips."""
    notes: list[str]
    """What could not be shown, and why."""
    damage: list[str]
    """A message for each damaged shard that was met."""
    seconds: float


def inspect(
    store: str | Path | StoredDataset,
    out: str | Path,
    clips: Sequence[str] = (),
    *,
    dataset: str | None = None,
    features: Sequence[str] | None = None,
) -> Inspection:
    """Write a page about a dataset, or about the clips with these ids.

    `features` names the embeddings that a dataset's page projects; by default, all.
    """
    began, ids = perf_counter(), list(dict.fromkeys([clips] if isinstance(clips, str) else clips))
    features = features.split(",") if isinstance(features, str) else features
    if len(ids) > MOST_CLIPS:
        raise InputError(f"A page shows up to {MOST_CLIPS} clips, not {len(ids):,}. Name fewer.")
    if ids and features is not None:
        raise InputError(
            "--features chooses what a dataset's page projects. Leave it out for clips."
        )
    check_page(out)
    opened = store if isinstance(store, StoredDataset) else open_store(store, dataset)
    for name in features or ():
        opened.feature(name)
    for id in ids:
        if id not in opened and id not in opened.failed:
            raise InputError(f"Dataset '{opened.name}' has no clip '{id}'. {suggest(id, opened)}")
    stored, reader, notes = [opened[id] for id in ids], Reader(opened), []
    if stored:
        from .clips import ClipContent  # a dataset's page needs no decoder

        memo = DigestMemo(opened.store.layout.digests)
        shown = [ClipContent(reader, clip, memo) for clip in stored]
        notes = [f"{clip.record.id}: {note}" for clip in shown for note in clip.notes]
        coverage = {
            name: FeatureSummary.of(feature, [clip.extents[name] for clip in shown])
            for name, feature in opened.features.items()
        }
        template, content = "clips.html", {"clips": shown}
    else:
        survey = Survey(reader)
        template, content = "dataset.html", dataset_content(survey, features)
        coverage = survey.coverage
    damage = list(reader.damage.values())
    page = write_page(out, template, dataset=opened, damage=damage, **content)
    count = len(stored or opened)
    return Inspection(page, opened.name, count, coverage, notes, damage, perf_counter() - began)
