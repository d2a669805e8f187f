from dataclasses import replace

import pytest

from emofeat.models.predictions import Predictions, predicted
from emofeat.models.tasks import Classes, Numbers
from emofeat.reports import prediction_page
from tests.reports.conftest import HOSTILE, cells

CLASSES = Classes("label", HOSTILE[:2])
NUMBERS = Numbers("valence,arousal", ("valence", "arousal"))


def interview(task):
    """Eight seconds: two windows of the first class, one with nothing, and one of the second."""
    rows = [(0.9, 0.1), (0.7, 0.3), None, (0.2, 0.8)]
    windows = [predicted(task, "talk", (2 * n, 2 * n + 2), row) for n, row in enumerate(rows)]
    windows[0] = replace(windows[0], transcript=HOSTILE[2], polarity=0.5)
    attention = {"<s>face": [[0, 2, 0.25], [2, 4, 0.5]], "imported": [[0, 0, 0.25]]}
    told = {"attention": attention, "transcript": HOSTILE[2], "polarity": 0.5}
    return predicted(
        task, "<b>talk", (0, 8), (0.6, 0.4), windows=windows, missing={"voice": "no audio"}, **told
    )


def page_of(task, clips, tmp_path, failed=()):
    found = Predictions("default", task, ["face", "voice"], clips, list(failed), 1.0)
    return prediction_page(found, tmp_path / "page.html")


def test_timeline_histogram_heat_map_attention_and_words(look, tmp_path):
    page = look(page_of(CLASSES, [interview(CLASSES)], tmp_path))
    assert page.inner_text("h1") == "Predictions for <b>talk"
    assert cells(page, "#clip-1") == [
        [HOSTILE[0], "60.0%"],
        ["=1+1", "40.0%"],
        [HOSTILE[0], "4.0 s"],
        ["=1+1", "2.0 s"],
    ]
    bands = page.locator(".strip path.fill").evaluate_all(
        "all => all.map(p => p.getAttribute('d'))"
    )
    assert bands == ["M0 1000H500V0H0z", "M750 1000H1000V0H750z"]
    assert page.locator(".area:has(img) span").all_inner_texts() == list(HOSTILE[:2])
    text = page.inner_text("body")
    for part in (
        "Attention on <s>face, 75% of all",
        "without voice (no audio)",
        "polarity +0.50",
        HOSTILE[2],
    ):
        assert part in text


def test_numbers(look, tmp_path):
    page = look(page_of(NUMBERS, [interview(NUMBERS)], tmp_path))
    assert page.inner_text("h2") == "valence 0.60, arousal 0.40"
    assert page.locator("path.line:has-text('valence')").get_attribute("d").count("M") == 2


@pytest.mark.parametrize("task", [CLASSES, NUMBERS])
def test_many_clips_stay_small(task, look, tmp_path):
    clips = [predicted(task, f"clip{n}", (0, n % 3), (n % 4 / 4, 0.6)) for n in range(10_000)]
    path = page_of(task, clips, tmp_path)
    assert path.stat().st_size < 200_000
    rows = cells(look(path), "main")
    assert task is NUMBERS or rows[:2] == [[HOSTILE[0], "2,500"], ["=1+1", "7,500"]]


def test_when_every_clip_fails(look, tmp_path):
    failed = [{"id": "<b>x", "reason": "nothing to predict from"}]
    page = look(page_of(CLASSES, [predicted(CLASSES, "<b>x", (0, 0), None)], tmp_path, failed))
    assert cells(page, "main") == [["<b>x", "nothing to predict from"]]
