import hashlib
import os

import pytest

from emofeat.pipeline import digests
from emofeat.pipeline.digests import DigestMemo


def remembered(memo_file, path):
    memo = DigestMemo(memo_file)
    found = memo.digests([str(path)])[str(path)]
    memo.save()
    return found


@pytest.fixture
def media(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", -1)
    (tmp_path / "a.wav").write_bytes(b"first")
    return tmp_path / "a.wav"


def test_an_unchanged_file_is_read_once(tmp_path, media, monkeypatch):
    first = remembered(tmp_path / "memo", media)
    monkeypatch.setattr(digests, "digest", None)
    assert first == remembered(tmp_path / "memo", media) == hashlib.sha256(b"first").hexdigest()


def test_new_bytes_under_the_old_size_and_time_are_noticed(tmp_path, media):
    before = media.stat()
    remembered(tmp_path / "memo", media)
    while media.stat().st_ctime_ns == before.st_ctime_ns:
        media.write_bytes(b"other")
        os.utime(media, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert remembered(tmp_path / "memo", media) == hashlib.sha256(b"other").hexdigest()


@pytest.mark.parametrize("junk", ["", "{", "[]"])
def test_a_damaged_memo_only_costs_time(tmp_path, media, junk):
    (tmp_path / "memo").write_text(junk)
    assert remembered(tmp_path / "memo", media) == hashlib.sha256(b"first").hexdigest()
