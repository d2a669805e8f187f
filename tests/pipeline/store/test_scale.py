"""What makes large stores quick, counted and not timed. benchmarks/store.py has the times."""

from collections import Counter

from emofeat.pipeline import digests, open_store
from emofeat.pipeline.store.shards import Shard
from tests.support.cared_for import people, run, shards_of


def test_a_rerun_reads_each_index_once_and_no_media_or_values(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", -1)
    root, clips = tmp_path / "store", people(tmp_path, each=10)
    run(root, clips)
    opened, inspect = Counter(), Shard._inspect
    monkeypatch.setattr(Shard, "_inspect", lambda s, f: opened.update([s.path]) or inspect(s, f))
    monkeypatch.setattr(Shard, "read", None)
    monkeypatch.setattr(digests, "digest", None)
    assert len(open_store(root)) == 20 and not opened
    assert not run(root, clips)
    assert opened == Counter(set(shards_of(root, "*")) - set(shards_of(root, "tracks")))
