import errno
import os

import pytest

from emofeat.data_manifests import InputError
from emofeat.pipeline import open_store
from emofeat.pipeline.care import collect_garbage, drop, list_store, verify
from tests.support.cared_for import assert_whole, contents, people, run

BERTRAM = [f"bertram_{number}" for number in range(3)]
COMMANDS = {
    "gc": lambda root: collect_garbage(root, yes=True, keep_days=0),
    "drop": lambda root: drop(root, speakers=["annabel"], yes=True),
}


@pytest.fixture(params=COMMANDS)
def command(request):
    return request.param


@pytest.fixture
def root(tmp_path, command):
    """Of each feature's three shards, one goes whole, one is rewritten and one stays."""
    run(root := tmp_path / "store", clips := people(tmp_path))
    if command == "gc":
        run(root, clips[3:])
    return root


def limit(patch, root, extra):
    """Refuse files once the store is more than `extra` bytes larger than it is now."""

    def used():
        return sum(map(len, contents(root).values()))

    def fsync(descriptor):
        if used() > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")

    capacity = used() + extra
    patch.setattr(os, "fsync", fsync)


def assert_finished(root):
    assert [feature.clips for feature in list_store(root).features] == [3, 3, 3]
    assert_whole(open_store(root), BERTRAM)
    assert not verify(root).faults


def test_deleting_whole_shards_frees_the_room_to_rewrite_the_others(root, command, monkeypatch):
    limit(monkeypatch, root, -3000)
    COMMANDS[command](root)
    assert_finished(root)


def test_with_no_room_at_all_the_command_says_how_much_it_needs(root, command, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Free 3 MB"):
        limit(patch, root, -(10**9))
        COMMANDS[command](root)
    assert [feature.clips for feature in list_store(root).features] == [4, 4, 4]
    COMMANDS[command](root)
    assert_finished(root)


def test_the_reserve_of_an_earlier_release_is_deleted(root, command):
    (root / "reserve").write_bytes(b"room")
    COMMANDS[command](root)
    assert not (root / "reserve").exists()
