"""Stores in a bucket, on an S3 server on loopback."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from emofeat.data_manifests import InputError
from emofeat.pipeline import Store, care, open_store
from emofeat.pipeline.store import backends
from emofeat.pipeline.store.backends import Bucket
from tests.pipeline.care.test_copying import made
from tests.pipeline.care.test_dropping import BERTRAM, left, long_history, traces
from tests.support.cared_for import assert_whole, people, run
from tests.support.made_up_tasks import clips_of


@pytest.mark.parametrize("files_sent", range(1, 8))
def test_a_copy_that_is_cut_off_shows_nothing_and_resumes(files_sent, url, tmp_path, monkeypatch):
    home, sent, send = made(tmp_path / "home"), count(1), Bucket.send

    def cut_off(bucket, paths):
        for path in paths:
            send(bucket, [path])
            if next(sent) >= files_sent:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Bucket, "send", cut_off)
        care.copy(home, url)
    assert care.copy(url, tmp_path / "early").datasets == {}
    assert care.copy(home, url).shards <= (0 if files_sent >= 6 else 2)
    care.copy(url, tmp_path / "back")
    assert not care.verify(tmp_path / "back").faults and len(open_store(tmp_path / "back")) == 96


def test_two_copies_at_once_lose_nothing(url, tmp_path, monkeypatch):
    clips, commit = clips_of(), Bucket.commit

    def overtaken(bucket):
        monkeypatch.setattr(Bucket, "commit", commit)
        care.copy(made(tmp_path / "b", clips[50:]), url)
        return commit(bucket)

    monkeypatch.setattr(Bucket, "commit", overtaken)
    assert care.copy(made(tmp_path / "a", clips[:50]), url).datasets["made-up"]["clips"] == 96


def test_damage_on_the_way_is_found(server, url, tmp_path):
    care.copy(made(tmp_path / "home"), url)
    name = server.glob(f"{url}/features/*/*.h5")[0]
    data = bytearray(server.cat_file(name))
    data[-5] ^= 1
    server.pipe_file(name, bytes(data))
    with pytest.raises(InputError, match="is damaged"):
        care.copy(url, tmp_path / "back")
    assert Store(tmp_path / "back").dataset_names() == []


def test_places_that_are_no_store(server, url, tmp_path):
    with pytest.raises(InputError, match="There is no store at s3://"):
        care.copy(url, tmp_path / "back")
    server.pipe_file(f"{url}/thesis.txt", b"mine")
    with pytest.raises(InputError, match="holds other files"):
        care.copy(made(tmp_path / "home"), url)


@pytest.mark.parametrize("answer", ["409 ConditionalRequestConflict", "412 PreconditionFailed"])
def test_several_copies_at_once_to_a_new_prefix(answer, s3, url, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "lost_race", answer)
    stores = [made(tmp_path / str(n), clips_of()[n::3]) for n in range(3)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda store: care.copy(store, url), stores))
    assert care.copy(url, tmp_path / "back").datasets["made-up"]["clips"] == 96
    assert all(len(clip) == 2 for clip in open_store(tmp_path / "back").values())


def test_a_conflict_with_a_writer_that_then_fails(s3, url, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "CONFLICT_PAUSES", (0, 0, 0))
    monkeypatch.setattr(s3, "next_answers", ["409 ConditionalRequestConflict"] * 5)
    with pytest.raises(InputError, match="keeps reporting a conflict"):
        care.copy(home := made(tmp_path / "home"), url)
    assert care.copy(home, url).datasets["made-up"]["added"] == 96


@pytest.mark.parametrize("fault", [("ignores", True), ("next_answers", ["501 NotImplemented"])])
def test_a_server_without_conditional_writes(fault, s3, server, url, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, *fault)
    with pytest.raises(InputError, match="does not support conditional writes"):
        care.copy(made(tmp_path / "home"), url)
    assert [name for name in server.find(url) if not name.endswith("/format.json")] == []


def test_folder_markers_are_no_files(server, url, tmp_path):
    def mark(*folders):
        for folder in folders:
            key = f"team/store/{folder}"
            server.call_s3("put_object", Bucket=url.split("/")[2], Key=key, Body=b"")

    mark("", "datasets/")
    run(tmp_path / "home", people(tmp_path))
    care.copy(tmp_path / "home", url)
    mark("erased/", *(f"receipts/{key}/" for key in Store(tmp_path / "home").feature_keys()))
    care.drop(url, speakers=["annabel"], yes=True)
    care.copy(url, tmp_path / "back")
    assert_whole(tmp_path / "back", BERTRAM)


@pytest.mark.parametrize(
    ("pattern", "cut"), [("features/*/*.h5", 1), ("receipts/*/*", 9), ("datasets/*/tables/*", 9)]
)
def test_copying_again_repairs_a_truncated_object(pattern, cut, server, url, tmp_path):
    care.copy(home := made(tmp_path / "home"), url)
    name = server.glob(f"{url}/{pattern}")[0]
    server.pipe_file(name, (whole := server.cat_file(name))[:-cut])
    if pattern.startswith("receipts"):  # the shard has all that its receipt had
        assert care.copy(url, tmp_path / "back").shards == 2
    else:
        with pytest.raises(InputError, match=f"^{url}/.* is damaged"):
            care.copy(url, tmp_path / "back")
    care.copy(home, url)
    assert server.cat_file(name) == whole


@pytest.mark.parametrize(
    "address",
    [
        "sftp://ann:s3cr/et@127.0.0.1/store",
        "ftp://ann:s3cr@et@127.0.0.1/store",
        "s3://key:s3cret@bucket/store",
        "local:///store",
        "simplecache::s3://bucket/store",
    ],
)
def test_other_urls_are_refused_without_their_passwords(address, server, command, tmp_path):
    home = made(tmp_path / "home")
    for words in (
        ["copy", home, address],
        ["copy", address, home],
        ["drop", "--store", address, "--clip", "a"],
    ):
        code, *printed = command("store", *words)
        assert code == 2 and "s3cr" not in str(printed)
        assert "neither a folder" in str(printed) or "has a password" in str(printed)
    assert "s3cr" not in str(command("store", "ls", "--store", address))


def downloaded(server, url, folder):
    server.get(f"{url}/", str(folder), recursive=True)
    return folder


def test_a_person_is_erased_in_a_bucket_and_no_push_brings_them_back(
    server, url, command, tmp_path
):
    needles = long_history(tmp_path, stale := tmp_path / "stale")
    server.put(f"{stale}/", url, recursive=True)  # with old versions and pins
    before = server.find(url, detail=True)
    words = "store", "drop", "--store", url, "--speaker", "annabel", "--json"
    shown = json.loads(command(*words)[1])
    assert server.find(url, detail=True) == before
    assert json.loads(command(*words, "--yes")[1]) == shown | {"deleted": True}
    assert care.copy(stale, url).shards == 0
    after = downloaded(server, url, tmp_path / "after")
    assert not left(after, needles) and not care.verify(after).faults
    assert_whole(open_store(after, "talks"), BERTRAM)


def test_a_drop_downloads_only_the_shards_that_it_rewrites(s3, server, url, tmp_path):
    run(tmp_path / "home", people(tmp_path), unit=3)
    care.copy(tmp_path / "home", url)
    s3.downloads.clear()
    care.drop(url, clips=["annabel_0"], yes=True)
    assert sum(name.endswith(".h5") for name in s3.downloads) == 3  # of 6
    after = downloaded(server, url, tmp_path / "after")
    assert not care.verify(after).faults and len(list(after.glob("features/*/spec.json"))) == 2
    assert_whole(after, ["annabel_1", "annabel_2", *BERTRAM])


def test_a_drop_that_a_push_overtakes_starts_again(server, url, tmp_path, monkeypatch):
    clips, commit = people(tmp_path), Bucket.commit
    run(tmp_path / "a", clips[1:])
    run(tmp_path / "b", clips)
    care.copy(tmp_path / "a", url)

    def overtaken(bucket):
        monkeypatch.setattr(Bucket, "commit", commit)
        care.copy(tmp_path / "b", url)
        return commit(bucket)

    monkeypatch.setattr(Bucket, "commit", overtaken)
    care.drop(url, speakers=["annabel"], yes=True)
    after = downloaded(server, url, tmp_path / "after")
    assert not left(after, traces(tmp_path / "b"))
    assert_whole(after, BERTRAM)


def test_an_interrupted_drop_is_finished_by_the_next(server, url, tmp_path, monkeypatch):
    run(home := tmp_path / "home", people(tmp_path, each=1), unit=2)
    care.copy(home, url)
    delete = Bucket._delete

    def stop_after_one(bucket, paths):
        for path in paths:
            delete(bucket, [path])
            raise KeyboardInterrupt

    monkeypatch.setattr(Bucket, "_delete", stop_after_one)
    for step in count():
        with pytest.raises(KeyboardInterrupt):
            care.drop(url, speakers=["annabel"], yes=True)
        if not left(after := downloaded(server, url, tmp_path / str(step)), traces(home)):
            break
    assert step > 3 and not care.verify(after).faults
    assert_whole(after, ["bertram_0"])
