"""Stores and runs that a release wrote open whole. `write.py` made each archive."""

import json
import shutil
import tarfile
from itertools import count
from pathlib import Path

import pytest

from emofeat.features.frame_labels import FrameLabelRows
from emofeat.features.media.audio import Audio
from emofeat.features.media.video import Video
from emofeat.flows import extract_here
from emofeat.flows.predicting import predict
from emofeat.models import compare, open_run
from emofeat.pipeline import Store, open_store
from emofeat.pipeline.care import collect_garbage, drop, list_store, log, restore, verify
from emofeat.pipeline.importing import import_features
from emofeat.pipeline.store.versions import migrate
from emofeat.reports.runs import run_page
from tests.released.write import MODELS, RECIPE
from tests.support.cared_for import contents, killed_at

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def expected(released):
    return json.loads((released / "expected.json").read_text())


def assert_whole(store, expected):
    dataset = open_store(store)
    assert list(dataset) == list(expected["values"])
    for id, features in expected["values"].items():
        assert set(dataset[id]) == set(features)
        for name, (shape, total) in features.items():
            values = dataset[id][name].values
            assert list(values.shape) == shape
            assert values.astype(float).sum() == pytest.approx(total)


def test_the_store_opens_whole(released, expected):
    assert_whole(released / "store", expected)
    assert verify(released / "store", repair=False).faults == []


@pytest.mark.parametrize("recipe", [{"features": RECIPE}, None], ids=["given", "its own"])
def test_only_a_raised_version_recomputes(released, expected, recipe, tmp_path, monkeypatch):
    store = shutil.copytree(released / "store", tmp_path / "store")
    with monkeypatch.context() as patch:
        for raised in (Audio, Video, FrameLabelRows):
            patch.setattr(raised, "version", 1)
        report = extract_here(released / "clips.csv", store, recipe=recipe)
    assert (report.computed, report.cached) == (0, 11)
    assert_whole(store, expected)
    report = extract_here(released / "clips.csv", store, recipe=recipe)
    assert (report.computed, report.failed) == (11, [])


@pytest.mark.parametrize("model", MODELS)
def test_each_run_opens_and_predicts_as_it_did(released, expected, model):
    run = open_run(released / "runs" / model)
    assert compare([run]).rows[0]["accuracy"] == run.metrics["accuracy"]
    assert len(run.predictions.ids) == 11 and len(run.fits) == 3
    for clip in predict(run, store=released / "store").clips:
        assert clip.scores == pytest.approx(expected["predictions"][model][clip.id], abs=1e-4)


def test_a_run_predicts_from_media_and_has_a_page(released, expected):
    (clip,) = predict(released / "runs/default", [released / "clips/voice1_sad_1.mp4"]).clips
    assert clip.scores == pytest.approx(expected["predictions"]["default"][clip.id], abs=0.02)
    assert "voice1" in run_page(released / "runs/default").read_text()


def test_a_read_only_store_is_not_migrated_by_reading(released, expected, tmp_path):
    store = shutil.copytree(released / "store", tmp_path / "store")
    before = contents(store)
    assert_whole(store, expected)
    assert [entry.version for entry in log(store)] == [0] and list_store(store).datasets[
        0
    ].clips == 11
    assert contents(store) == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_first_write_migrates_it_wherever_it_is_killed(released, expected, tmp_path):
    (tmp_path / "more.csv").write_text("id,x\nvoice1_sad_1,1\n")
    for step in count():
        store = shutil.copytree(released / "store", tmp_path / str(step))
        died = killed_at(step, lambda store=store: migrate(Store(store)))
        assert_whole(store, expected)
        import_features(tmp_path / "more.csv", "more", store)
        restore(store, 1)
        assert_whole(store, expected)
        assert {path.name for path in store.glob("datasets/clips/[!.]*")} == {"tables", "versions"}
        if not died:
            break
    assert step > 10
    collect_garbage(store, yes=True, keep_days=0)
    assert_whole(store, expected)
    assert "voice4_sad_1" in drop(store, speakers=["voice4"], yes=True).clips["clips"]  # had left
    assert not any(b"voice4" in data for data in contents(store).values())
