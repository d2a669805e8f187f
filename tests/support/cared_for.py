"""A small corpus that is really planned and published, with made-up rows and no workers."""

import hashlib
import os
import wave
from dataclasses import replace
from pathlib import Path

import numpy as np

from emofeat.data_manifests import Clip
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.flows.extraction.update import Update
from emofeat.pipeline import Rows, Scanner, Spec, open_store
from emofeat.pipeline.care import drop
from emofeat.pipeline.graph.keys import clip_key
from emofeat.pipeline.running.units import UnitReport
from emofeat.pipeline.store import leases
from emofeat.pipeline.store.leases import lease
from emofeat.pipeline.store.shards import Result


class Tracks(Scanner):
    kind = "tracks"
    reads = ("video",)
    keep = True


class Looks(Scanner):
    kind = "looks"
    tracks: Spec = Tracks()
    setting: int = 0


class Followed(Scanner):
    kind = "followed"
    reads = ("video", "face")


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
    """An extraction of a manifest, or with `whole` off of loose clips.

    Gives what it computed, as pairs of a clip's id and a feature's kind.
    """
    update = Update(Request(list(clips), root, dataset=name, device="cpu"), dict(specs))
    if whole:
        origins = ["/data/list.csv"] * len(clips)
        update.source = replace(update.source, origins=origins, manifests=origins[:1])
    with lease(update.store.create(), update.graph):
        plan = update.plan()
        update.memo.save()
        compute(plan, unit=unit)
        if before_publishing:
            before_publishing()
        update.store.refresh()
        update.publish({})
    return {(job.clip.id, key.partition("-")[0]) for job in plan.jobs for key in job.keep}


def compute(plan, request=None, unit=256):
    for first in range(0, len(plan.jobs), unit):
        for key, node in plan.graph.items():
            jobs = [job for job in plan.jobs[first : first + unit] if key in job.keep]
            if found := [clip_key(node.reads, job.clip, job.digests) for job in jobs]:
                results = {clip: Result(rows_for(key, clip)) for clip in found}
                plan.store.shards(key).write(plan.graph.feature(key), results, {"device": "cpu"})
    return UnitReport()


def extract(sources, root, specs=SPECS, **options):
    """The real run, but for its workers."""
    return run_extraction(Request(sources, root, device="cpu", **options), compute, dict(specs))


def drop_while_waiting(monkeypatch, root, speaker):
    """The next command that takes a lease waits for a `drop` that had started before it."""

    def write(_):
        monkeypatch.setattr(leases._LeaseFile, "write", real)
        drop(root, speakers=[speaker], yes=True)

    real = leases._LeaseFile.write
    monkeypatch.setattr(leases._LeaseFile, "write", write)


def assert_whole(dataset, ids=None):
    dataset = open_store(dataset) if isinstance(dataset, Path) else dataset
    assert len(dataset) and (ids is None or list(dataset) == list(ids))
    for clip in dataset.values():
        for name in dataset.features:
            feature, key = clip.locate(name)
            expected = rows_for(feature.key, key).values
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
    shard, _ = dataset.store.shards(dataset.feature(name).key).index[dataset[id].locate(name)[1]]
    flip(shard.path, shard.path.read_bytes().index(dataset[id][name].values.tobytes()))


def killed_at(step, call):
    """Call in a child that dies, with no tidying, at its `step`th change to the disk.

    Gives whether it did die.
    """
    if not (child := os.fork()):
        steps = iter(range(step))

        def counted(change):
            def changing(path, *rest, **named):
                if (named or os.path.lexists(path)) and next(steps, None) is None:
                    os._exit(9)
                return change(path, *rest, **named)

            return changing

        try:
            os.replace, os.rename, os.unlink = map(counted, (os.replace, os.rename, os.unlink))
            call()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return code == 9
