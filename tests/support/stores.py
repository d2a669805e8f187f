"""Stores filled with made-up rows, for tests that need no extraction."""

import hashlib

from emofeat.pipeline import Feature, Store, open_store
from emofeat.pipeline.graph.keys import Digests, clip_key
from emofeat.pipeline.store.changes import Outcome, publish
from emofeat.pipeline.store.clip_tables import Member
from emofeat.pipeline.store.shards import Result
from emofeat.pipeline.store.versions import Contents, History


def make_store(root, clips, features, modalities=None, columns=None, dataset="made-up"):
    """`features` maps names to {clip id: Rows}. Clips with equal paths are one recording."""
    store = Store(root).create()
    digests = {c.id: Digests(*[hashlib.sha256(c.path.encode()).hexdigest()] * 2) for c in clips}
    named = {}
    for name, rows in features.items():
        feature = named[name] = Feature(
            key=f"made_up-{hashlib.sha256(f'{dataset} {name}'.encode()).hexdigest()[:32]}",
            reads=("id", "video"),
            modality=(modalities or {}).get(name),
            columns=(columns or {}).get(name),
            recipe={"kind": "made_up"},
            identity={},
        )
        results = {
            clip_key(feature.reads, clip, digests[clip.id]): Result(rows[clip.id])
            for clip in clips
            if clip.id in rows
        }
        store.shards(feature.key).write(feature, results)
    set_dataset(store, dataset, [Member(clip, digests[clip.id]) for clip in clips], named)
    return open_store(root, dataset)


def set_dataset(store, name, members, features):
    publish(History(store, name), "made up", lambda before: Outcome(Contents(members, features)))
