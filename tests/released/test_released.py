"""Stores and runs that a release wrote open whole. `write.py` made each archive."""

import json
import shutil
import tarfile
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from emofeat.data_manifests import read_manifest
from emofeat.flows import extract_here
from emofeat.flows.predicting import predict
from emofeat.models import compare, open_run
from emofeat.pipeline import Store, open_store
from emofeat.pipeline.care import collect_garbage, drop, list_store, log, restore, verify
from emofeat.pipeline.importing import import_features
from emofeat.pipeline.store.versions import migrate
from emofeat.reports.runs import run_page
from tests.released.write import MODELS, RECIPE
from tests.support.cared_for import Words, contents, extract, killed_at

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """Each archive's folder, by its commit."""
    folders = {}
    for path in ARCHIVES:
        folder = folders[path.name.partition(".")[0]] = tmp_path_factory.mktemp("released")
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folders


@pytest.fixture(scope="module", params=[path.name.partition(".")[0] for path in ARCHIVES])
def released(request, unpacked):
    return unpacked[request.param]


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


def test_an_extraction_recomputes_only_the_features_that_changed(released, tmp_path):
    store = shutil.copytree(released / "store", tmp_path / "store")
    before = open_store(store)
    report = extract_here(released / "clips.csv", store)
    after = open_store(store)
    assert (report.failed, report.replaced, report.new_settings) == ([], [], [])
    for name, counts in report.features.items():
        is_unchanged = after.features[name].key == before.features[name].key
        assert counts.computed == (0 if is_unchanged else 11)
    assert list(after) == list(before)
    assert all((after[id]["units"].values == before[id]["units"].values).all() for id in before)
    ceiling = {"max_pitch": 600}  # the default in these releases, which their stores keep
    recipe = RECIPE | {"prosody": ceiling, "audio_stats": {"prosody": ceiling}}
    assert extract_here(released / "clips.csv", store, recipe={"features": recipe}).computed == 0


def test_an_old_import_does_not_stay_with_another_channel(released, tmp_path):
    store = shutil.copytree(released / "store", tmp_path / "store")
    first, *others = read_manifest(released / "clips.csv")
    before = {clip.id: open_store(store)[clip.id]["units"].values.tolist() for clip in others}
    report = extract([replace(first, channel=0)], store, {"words": Words()}, dataset="clips")
    assert report.lost_imports == {"units": [first.id]}
    collect_garbage(store, yes=True, keep_days=0)
    clips = (clip for clip in open_store(store).values() if "units" in clip)
    assert {clip.record.id: clip["units"].values.tolist() for clip in clips} == before


def test_text_clips_keep_their_ids_and_imports_when_their_rows_are_sorted(unpacked, tmp_path):
    store = shutil.copytree(unpacked["1c61f9f"] / "texts", tmp_path / "store")
    header, *rows = (unpacked["1c61f9f"] / "texts.csv").read_text().splitlines()
    (tmp_path / "texts.csv").write_text("\n".join([header, "New.,joy", *rows[::-1]]))
    extract(tmp_path / "texts.csv", store, {"words": Words()})
    clips = open_store(store)
    found = {
        id: (clip.record.text, clip.record.label, clip["x"].values.item())
        for id, clip in clips.items()
        if "x" in clip
    }
    assert len(clips) == 5 and found == {
        "text1": ("Good.", "joy", 1),
        "text2": ("Bad.", "anger", 2),
        "text3": ("Yeah.", "joy", 3),
        "text4": ("Yeah.", "neutral", 4),
    }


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
    assert [entry.version for entry in log(store)] in ([0], [1, 2, 3])
    assert list_store(store).datasets[0].clips == 11
    assert contents(store) == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_first_write_migrates_format_1_wherever_it_is_killed(unpacked, tmp_path):
    released = unpacked["13e1f1a"]
    expected = json.loads((released / "expected.json").read_text())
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
