"""Copies between folders, and through an S3 server on loopback."""

import json
from dataclasses import replace
from itertools import count

import pytest
from moto.server import ThreadedMotoServer
from s3fs import S3FileSystem

from emofeat.data_manifests import InputError
from emofeat.models import train
from emofeat.pipeline import Store, care, open_store
from emofeat.pipeline.store.places import Bucket
from emofeat.pipeline.store.publishing import newest_contents
from emofeat.pipeline.store.versions import History
from tests.support.made_up_tasks import clips_of, two_bit_store
from tests.support.stores import set_dataset

BUCKETS = count()


@pytest.fixture(scope="module")
def server():
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "made-up")
        yield S3FileSystem(use_listings_cache=False)
    server.stop()


@pytest.fixture
def url(server):
    server.mkdir(name := f"bucket{next(BUCKETS)}")
    return f"s3://{name}/team/store"


@pytest.fixture(params=["folder", "s3"])
def elsewhere(request, tmp_path):
    return request.getfixturevalue("url") if request.param == "s3" else tmp_path / "elsewhere"


def made(folder, clips=None):
    return two_bit_store(folder, clips).store.root


def test_there_and_back(elsewhere, command, tmp_path):
    home, back = made(tmp_path / "home"), tmp_path / "back"
    for pair in ((home, elsewhere), (elsewhere, back)):
        first, second = (json.loads(command("store", "copy", *pair, "--json")[1]) for _ in range(2))
        assert (first["shards"], first["datasets"]) == (2, {"made-up": {"clips": 96, "added": 96}})
        assert (second["bytes"], second["datasets"]) == (0, {"made-up": {"clips": 96}})
    assert command("store", "verify", "--store", back)[0] == 0
    assert len(care.log(back)) == 1
    one, other = (train(s, tmp_path / f"{s.name}-run", model="linear") for s in (home, back))
    assert one.metrics == other.metrics


def test_two_halves_merge_and_the_later_labels_win(elsewhere, tmp_path):
    clips = clips_of()
    care.copy(made(tmp_path / "a", clips[:50]), elsewhere)
    relabelled = [replace(clips[49], label="new"), *clips[50:]]
    report = care.copy(made(tmp_path / "b", relabelled), elsewhere)
    assert report.datasets == {"made-up": {"clips": 96, "added": 46, "relabelled": 1}}
    care.copy(elsewhere, tmp_path / "both")
    both = open_store(tmp_path / "both")
    assert (
        all(len(clip["face"]) for clip in both.values())
        and both[clips[49].id].record.label == "new"
    )


def test_other_datasets_clips_stay_at_home(tmp_path):
    store = Store(made(tmp_path / "home"))
    _, contents = newest_contents(History(store, "made-up"))
    set_dataset(store, "few", contents.members[:5], contents.features)
    care.copy(store.root, tmp_path / "away", ["few"])
    away = open_store(tmp_path / "away")
    assert len(away.store.shards(away.features["face"].key).index) == len(away) == 5


def test_an_id_never_passes_to_another_recording(tmp_path):
    other = [replace(clips_of()[0], path="/media/other.mp4")]
    with pytest.raises(InputError, match="the id 's0_000' is /media/other"):
        care.copy(made(tmp_path / "b", other), made(tmp_path / "a"))


@pytest.mark.parametrize("files_sent", range(1, 9))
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
    assert care.copy(home, url).shards <= (0 if files_sent >= 7 else 2)
    care.copy(url, tmp_path / "back")
    assert not care.verify(tmp_path / "back").faults and len(open_store(tmp_path / "back")) == 96


def test_two_copies_at_once_lose_nothing(url, tmp_path, monkeypatch):
    clips, send_version = clips_of(), Bucket.send_version

    def overtaken(bucket, history):
        monkeypatch.setattr(Bucket, "send_version", send_version)
        care.copy(made(tmp_path / "b", clips[50:]), url)
        return send_version(bucket, history)

    monkeypatch.setattr(Bucket, "send_version", overtaken)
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
