"""Making a finished run visible to readers, as a dataset."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from ...data_manifests import Clip, InputError, Source, paused_gc, unique_name
from ..files import write_json
from ..graph.keys import Digests, clip_key
from ..running.planner import Plan
from .datasets import StoredDataset, check_name, clip_table, open_store, table_clips, write_dataset
from .folder import Store

MEDIA_FIELDS = ("path", "audio_path", "start", "end", "fps", "frame_labels")
_origin = attrgetter("id", "face", "text", *MEDIA_FIELDS)


def earlier_dataset(store: Store, source: Source, name: str | None) -> StoredDataset | None:
    """The dataset that this run will update, if there is one."""
    name = check_name(source.name if name is None else name, "dataset")
    return open_store(store.root, name) if name in store.dataset_names() else None


def refuse_namesake(plan: Plan, source: Source, earlier: StoredDataset) -> None:
    """Two corpora that each have a `clips.csv` must not replace one another."""
    if earlier.source == source.location or not len(earlier) or not plan.clips:
        return
    recordings = {found.video for _, found in plan.clips}
    if not any(clip.digests.video in recordings for clip in earlier.values()):
        raise InputError(
            f"The store's dataset '{earlier.name}' holds other recordings, from {earlier.source}. "
            f"Name these with --dataset, or give --dataset {earlier.name} to mean that one."
        )


def _record_former(
    store: Store,
    name: str,
    clips: Iterable[tuple[Clip, Digests]],
    before: Iterable[tuple[Clip, Digests]],
) -> None:
    """Note the clips that leave a table or never reach it, so that `store drop` can trace them."""
    staying = {(_origin(clip), digests) for clip, digests in clips}
    if former := [pair for pair in before if (_origin(pair[0]), pair[1]) not in staying]:
        path = store.layout.former(name) / f"{unique_name()}.json"
        write_json(path, clip_table(former, {}, ""))


@paused_gc()
def publish(
    plan: Plan, source: Source, name: str, earlier: StoredDataset | None, failed: Mapping[str, str]
) -> None:
    """Set the dataset's clips and point its names at this run's features."""
    if earlier is not None and not earlier.is_current():
        earlier = earlier_dataset(plan.store, source, name)
    features = {label: plan.graph.feature(key) for label, key in plan.keys.items()}
    known = (earlier.features if earlier is not None else {}) | features
    pairs = {clip.id: (clip, found) for clip, found in plan.clips}
    for id in failed.keys() & pairs.keys():
        stored = (clip_key(f.reads, *pairs[id]) in plan.store.shards(f.key) for f in known.values())
        if not any(stored):
            del pairs[id]
    failures = dict(failed)
    if earlier is not None and (len(pairs) < len(source.clips) or not source.complete):
        # A file that is out of reach, or still being copied, does not cost a clip what it has.
        read = {clip.id for clip, _ in plan.clips}
        for clip in source.clips:
            if clip.id in earlier and clip.id not in read:
                before = earlier[clip.id]
                same = all(getattr(before.record, f) == getattr(clip, f) for f in MEDIA_FIELDS)
                pairs[clip.id] = (clip if same else before.record, before.digests)
        pairs = {clip.id: pairs[clip.id] for clip in source.clips if clip.id in pairs}
        if not source.complete:
            named = {clip.id for clip in source.clips}
            pairs = {
                id: (c.record, c.digests) for id, c in earlier.items() if id not in named
            } | pairs
            failures = {id: why for id, why in earlier.failed.items() if id not in named} | failures
    if not pairs and earlier is None:
        return
    table = clip_table(pairs.values(), failures, source.location)
    if earlier is not None:
        features = {label: f for label, f in features.items() if earlier.features.get(label) != f}
        table = None if earlier.snapshot()["table"] == table else table
    if table is not None:
        before = [] if earlier is None else table_clips(earlier.snapshot()["table"])
        unstored = failed.keys() - pairs.keys() - set(() if earlier is None else earlier.failed)
        digests = {clip.id: found for clip, found in plan.clips if clip.id in unstored}
        unread = Digests("", "")
        before += [(c, digests.get(c.id, unread)) for c in source.clips if c.id in unstored]
        if before:
            _record_former(plan.store, name, pairs.values(), before)
    if table is not None or features:
        write_dataset(plan.store, name, table, features)
