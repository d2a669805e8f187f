import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.media import video
from emofeat.pipeline import open_store
from emofeat.pipeline.digests import DigestMemo
from emofeat.reports import inspect, replay
from emofeat.reports.clips import ClipContent
from emofeat.reports.plots import photograph
from emofeat.reports.survey import Reader
from tests.reports.conftest import HOSTILE
from tests.support import extraction, recordings


def content(store, id):
    dataset = open_store(store)
    return ClipContent(Reader(dataset), dataset[id], DigestMemo(store / "digests.json"))


def assert_crops_are_the_stored(choice, rows):
    stored = dict(zip(rows.start.tolist(), rows.values, strict=True))
    assert len(choice.crops) == min(len(rows), replay.MOST_CROPS)
    for crop in choice.crops:
        assert crop.address == photograph(stored[crop.time])


def test_crops_boxes_and_entropy_are_those_of_extraction(filmed):
    (sheet,), rows = content(filmed, "gap").sheets, open_store(filmed)["gap"]["crops"]
    assert_crops_are_the_stored(sheet.choices[0], rows)
    played = sheet.replay
    assert [bool(frame.box) for frame in played.frames] == [
        not 0.39 < frame.time < 0.79 for frame in played.frames
    ]
    left, top, right, bottom = map(
        int, played.frames[0].box.translate(str.maketrans("MHVz", "    ")).split()[:4]
    )
    assert left < 1000 * 150 / 320 < right and top < 500 < bottom and right - left < 500
    assert np.isnan(played.entropy).tolist() == [False] * 10 + [True] * 10 + [False] * 10
    best = [5 * n + played.entropy[5 * n : 5 * n + 5].argmax() for n in (0, 1, 4, 5)]
    assert sheet.track.start[best].tolist() == rows.start.tolist()


def test_every_kind_of_clip_makes_a_page(filmed, look, tmp_path):
    found = inspect(filmed, tmp_path / "page.html", ["gap", "mute", "nobody", "sound"])
    assert found.notes == []
    page = look(found.page)

    def shown(n):
        titles = page.locator(f"#clip-{n} .legend b").all_inner_texts()
        counts = [
            page.locator(f"#clip-{n} {part}").count()
            for part in (".frames img", ".box", ".crops img")
        ]
        return [title.split()[0].strip(":,") for title in titles], counts

    sound = ["Spectrogram", "Pitch", "Energy"]
    assert shown(1) == (["Face", "Entropy", *sound], [12, 8, 4])
    assert shown(2) == (["Face", "Entropy"], [6, 6, 6])
    assert shown(3) == (sound, [6, 0, 0])
    assert shown(4) == (sound, [0, 0, 0])
    edges = "all => all.map(area => area.getBoundingClientRect()).map(r => r.left + ' ' + r.right)"
    assert len(set(page.locator("#clip-1 .area").evaluate_all(edges))) == 1


def test_a_clips_text_stays_text(hostile, look, tmp_path):
    page = look(inspect(hostile, tmp_path / "page.html", ["<b>s0_000"]).page)
    assert page.inner_text("h1") == "Clip <b>s0_000"
    assert page.inner_text("blockquote") == HOSTILE[0]
    assert "label =1+1" in page.inner_text("body")


@pytest.mark.parametrize("fate", ["cannot be read", "has changed"])
def test_without_its_media_the_rest_is_shown(fate, clip, tmp_path):
    path = tmp_path / "clip.mp4"
    path.write_bytes(clip.read_bytes())
    extraction.run([path], tmp_path / "store", ["faces", "logmel"])
    before = content(tmp_path / "store", path.name)
    assert "Pitch (computed for this page), Hz" in [plot.y.title for plot, _ in before.plots]
    assert before.prosody[1].values[20:80, 0] == pytest.approx(140, abs=2)
    path.unlink()
    if fate == "has changed":
        recordings.write(path, recordings.talking(shift=60), recordings.voice())
    found = inspect(tmp_path / "store", tmp_path / "page.html", [path.name])
    text = found.page.read_text()
    assert len(found.notes) == 1 and fate in found.notes[0] and fate in text
    assert "image/jpeg" not in text and "Spectrogram (logmel)" in text and "Face: 100%" in text


def test_a_long_segment_is_decoded_only_near_what_is_shown(tmp_path, monkeypatch):
    frames = [recordings.picture((50 + n % 30, 40, 0.2), size=(128, 80)) for n in range(30)] * 50
    clip = Clip("long", str(recordings.write(tmp_path / "long.mp4", frames)), start=3.3, end=58)
    crops = {"size": 64, "select": {"count": 4}, "faces": {"detector": "cropped"}}
    extraction.run([clip], tmp_path / "store", {"crops": crops})
    decoded, decode = [], video._decode
    monkeypatch.setattr(video, "_decode", lambda *a: (decoded.append(1) or f for f in decode(*a)))
    shown = content(tmp_path / "store", "long")
    assert shown.notes == [] and len(decoded) < 500
    (sheet,) = shown.sheets
    assert_crops_are_the_stored(sheet.choices[0], open_store(tmp_path / "store")["long"]["crops"])
    times = [frame.time for frame in sheet.replay.frames]
    assert times == pytest.approx(np.linspace(3.32, 57.96, 12), abs=0.03)


def test_windows_means_and_frame_labels(clip, look, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_text("valence,arousal\n" + "0.5,-0.5\n" * 10 + "-5,-5\n" * 5 + "0.1,0.2\n" * 10)
    features = {
        "windows": {"kind": "crops", "size": 32, "select": {"method": "windows", "length": 10}},
        "average": {
            "kind": "mean",
            "of": {
                "kind": "crops",
                "grey": True,
                "margin": 0.5,
                "select": {"method": "uniform", "count": 5},
            },
        },
        "frame_labels": None,
    }
    record = replace(Clip("one", str(clip)), frame_labels=str(labels))
    assert extraction.run([record], tmp_path / "store", features).failed == []
    average, windows = content(tmp_path / "store", "one").sheets[0].choices
    assert [crop.time for crop in average.crops] == pytest.approx([0.08, 0.28, 0.48, 0.68, 0.88])
    assert [crop.time for crop in windows.crops] == pytest.approx([0, 0.4, 0.6])
    page = look(inspect(tmp_path / "store", tmp_path / "page.html", ["one"]).page)
    assert page.locator("path:has-text('valence')").get_attribute("d").count("M") == 2


def test_pages_need_no_network_library(filmed, tmp_path):
    code = (
        "import sys; from emofeat.reports import inspect, run_page, prediction_page;"
        "inspect(*sys.argv[1:3]); assert not inspect(*sys.argv[1:3], ['gap']).notes;"
        "assert not {'torch', 'openvino', 'prefect'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, filmed, tmp_path / "page.html"], check=True)


def test_real_recordings(data, look, tmp_path):
    names = ["awkward/face_gap.mp4", "awkward/phone_rotated.mp4", "awkward/variable_rate.mp4"]
    extraction.run([data / name for name in names], tmp_path / "store", {"crops": {"size": 128}})
    dataset = open_store(tmp_path / "store")
    for id in dataset:
        assert_crops_are_the_stored(
            content(tmp_path / "store", id).sheets[0].choices[0], dataset[id]["crops"]
        )
    page = look(inspect(dataset, tmp_path / "page.html", list(dataset)).page)
    assert 3 * 12 - 5 <= page.locator(".box").count() <= 3 * 12 - 3  # one clip has a gap
