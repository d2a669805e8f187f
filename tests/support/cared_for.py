"""A small corpus that is really planned and published, with made-up rows and no workers."""

import hashlib
import os
import wave
from pathlib import Path

import numpy as np

from emofeat.data_manifests import Clip, Source
from emofeat.pipeline import Rows, Scanner, Spec, Store, open_store
from emofeat.pipeline.digests import DigestMemo
from emofeat.pipeline.graph.keys import clip_key
from emofeat.pipeline.graph.nodes import Graph
from emofeat.pipeline.running.planner import make_plan
from emofeat.pipeline.store.leases import lease
from emofeat.pipeline.store.publishing import earlier_dataset, publish
from emofeat.pipeline.store.shards import Result


class Tracks(Scanner):
    kind = "tracks"
    reads = ("video",)
    keep = True


class Looks(Scanner):
    kind = "looks"
    tracks: Spec = Tracks()
    setting: int = 0


class Words(Scanner):
    kind = "words"
    reads = ("text",)


SPECS = {"looks": Looks(), "words": Words()}


def rows_for(feature_key, key):
    """Rows that no other feature or clip has."""
    seed = hashlib.sha256(f"{feature_key} {key}".encode())
    values = np.random.default_rng(list(seed.digest())).random((3, 8), np.float32)
    return Rows.of([seed.hexdigest()] if "words" in feature_key else values, 0, 1)


def write_wav(path, seed=None):
    noise = np.random.default_rng(list((seed or Path(path).name).encode()))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(noise.integers(-3000, 3000, 3200, np.int16).tobytes())


def people(folder, speakers=("annabel", "bertram"), each=3):
    clips = []
    for speaker in speakers:
        for id in (f"{speaker}_{number}" for number in range(each)):
            write_wav(path := folder / f"{id}.wav")
            clips.append(Clip(id, str(path), speaker=speaker, text=f"said by {id}"))
    return clips


def run(root, clips, specs=SPECS, name="talks", unit=2, whole=True, before_publishing=None):
    """An extraction. Gives what it computed, as pairs of a clip's id and a feature's kind."""
    store, source = Store(root).create(), Source(list(clips), name, "", whole)
    earlier = earlier_dataset(store, source, name)
    with lease(store, Graph(specs.values())):
        memo = DigestMemo(root / "digests.json")
        plan = make_plan(source.clips, specs, Graph(specs.values()), store, memo)
        memo.save()
        for first in range(0, len(plan.jobs), unit):
            for key, node in plan.graph.items():
                jobs = [job for job in plan.jobs[first : first + unit] if key in job.keep]
                if found := [clip_key(node.reads, job.clip, job.digests) for job in jobs]:
                    results = {clip: Result(rows_for(key, clip)) for clip in found}
                    store.shards(key).write(plan.graph.feature(key), results, {"device": "cpu"})
        if before_publishing:
            before_publishing()
        publish(plan, source, name, earlier, plan.failed)
    return {(job.clip.id, key.partition("-")[0]) for job in plan.jobs for key in job.keep}


def assert_whole(dataset, ids=None):
    dataset = open_store(dataset) if isinstance(dataset, Path) else dataset
    assert len(dataset) and (ids is None or list(dataset) == list(ids))
    for clip in dataset.values():
        for name, feature in dataset.features.items():
            expected = rows_for(feature.key, clip.key(name)).values
            np.testing.assert_array_equal(clip[name].values, expected)


def shards_of(root, kind):
    return sorted(root.glob(f"features/{kind}-*/*.h5"))


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def flip(path, position, bits=0xFF):
    data = bytearray(path.read_bytes())
    data[position] ^= bits
    path.write_bytes(data)


def damage(dataset, id, name):
    """Flip one byte of a clip's values."""
    shard, _ = dataset.store.shards(dataset.feature(name).key).index[dataset[id].key(name)]
    flip(shard.path, shard.path.read_bytes().index(dataset[id][name].values.tobytes()))


def killed_at(step, call):
    """Call in a child that dies, with no tidying, at its `step`th change to the disk.

    Gives whether it did die.
    """
    if not (child := os.fork()):
        steps = iter(range(step))

        def counted(change):
            def changing(path, *rest, **named):
                if os.path.lexists(path) and next(steps, None) is None:
                    os._exit(9)
                return change(path, *rest, **named)

            return changing

        try:
            os.replace, os.unlink = counted(os.replace), counted(os.unlink)
            call()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return code == 9
