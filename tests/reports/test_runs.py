import csv

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from emofeat.data_manifests import Clip
from emofeat.models import compare
from emofeat.reports import comparison_page, run_page, train
from tests.reports.conftest import HOSTILE, cells
from tests.support.made_up_tasks import clips_of, frame_store, two_bit_store

LAYERED = {"face": (0, 4, (12,), np.float16), "voice": (1, 0, (3, 8), np.float16)}


@pytest.fixture(scope="module")
def run(hostile, tmp_path_factory):
    return train(hostile.store.root, tmp_path_factory.mktemp("runs") / "<b>run", split="speakers:2")


def test_the_page_says_what_the_run_holds(run, look):
    page, metrics = look(run.path / "report.html"), run.metrics
    low, high = metrics["intervals"]["uar"]
    assert cells(page, "#scores")[1] == [
        "UAR",
        f"{metrics['uar']:.1%}",
        f"{low:.1%} to {high:.1%}",
        f"{metrics['majority']['uar']:.1%}",
    ]
    held = run.predictions
    matrix = confusion_matrix(held.truth.argmax(1), held.scores.argmax(1))
    assert cells(page, ".matrix") == [
        [name, *map(str, row)] for name, row in zip(run.task.names, matrix, strict=True)
    ]
    assert cells(page, "#mistakes")[0][:4] == ["<b>s0_000", "<i>s0", "=1+1", HOSTILE[0]]
    text = page.inner_text("body")
    assert run.config["split_description"] in text
    for part in ("Run <b>run", "By fold", "By speaker", "By <u>sex", "Training loss", "Modalities"):
        assert part in text
    assert set(HOSTILE) <= set(page.locator("svg title").all_text_contents())
    assert page.locator("q, u, s").count() == 0


def test_the_runs_table_is_inert_in_a_spreadsheet(run):
    with (run.path / "predictions.csv").open(encoding="utf-8", newline="") as file:
        found = {cell for row in csv.reader(file) for cell in row}
    assert "'=1+1" in found and not any(cell.startswith(("=", "@", "+")) for cell in found)


def test_a_run_prints_its_scores(run):
    assert f"uar {run.metrics['uar']:.3f}" in repr(run)


def test_comparison(run, hostile, look, tmp_path):
    base = train(
        hostile.store.root, run.path.with_name("=base"), model="majority", split="speakers:2"
    )
    found = compare([base, run])
    page = look(comparison_page(found, tmp_path / "page.html"))
    gap = 100 * (run.metrics["accuracy"] - base.metrics["accuracy"])
    rows = [row[:2] for row in cells(page, "main")]
    assert ["<b>run", f"{gap:+.1f}"] in rows and ["=base", "the base"] in rows
    assert look(comparison_page(compare([run]), tmp_path / "page.html")).title() == "1 run compared"
    assert "Learning curves" not in look(base.path / "report.html").inner_text("body")


def test_numbers_for_each_clip_with_layers(look, tmp_path):
    store = two_bit_store(tmp_path / "store", clips_of(4, 8), LAYERED).store.root
    run = train(store, tmp_path / "run", target="valence,arousal", split="official")
    page = look(run_page(run.path, tmp_path / "elsewhere.html"))
    assert cells(page, "#scores")[0][:2] == ["CCC, valence", f"{run.metrics['ccc']['valence']:.3f}"]
    assert {"Predicted valence", "Predicted arousal", "voice"} <= set(
        page.locator(".legend b").all_inner_texts()
    )
    errors = np.linalg.norm(run.predictions.scores - run.predictions.truth, axis=1)
    assert cells(page, "#mistakes")[0][0] == run.predictions.ids[errors.argmax()]


@pytest.mark.parametrize("classes", [False, True])
def test_labels_for_each_frame(classes, look, tmp_path):
    store = frame_store(tmp_path / "store", classes, speakers=3, each=2).store.root
    run = train(store, tmp_path / "run", model="concat", split="official", options={"epochs": 3})
    page = look(run.path / "report.html")
    text = page.inner_text("body")
    assert "An interval takes at least 4 test speakers" in text and "Validation loss" in text
    assert len(cells(page, "#mistakes")) == 2  # one frame of each test clip
    traces = page.locator(".traces path.line").evaluate_all(
        "all => all.map(p => p.getAttribute('d'))"
    )
    # Two clips, two targets, true and predicted; each is broken where there are no labels.
    assert [trace.count("M") for trace in traces] == ([] if classes else [2] * 8)


def test_many_classes_and_no_speakers(look, tmp_path):
    clips = [Clip(f"c{n:03}", f"/{n}.mp4", label=f"class{n % 40}") for n in range(160)]
    store = two_bit_store(tmp_path / "store", clips).store.root
    page = look(train(store, tmp_path / "run", model="knn", split="random:2").path / "report.html")
    assert "Speakers are not known" in page.locator(".note").first.inner_text()
    assert page.get_by_alt_text("True class").count() == 1
