import shutil

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from emofeat.data_manifests import Clip, InputError
from emofeat.pipeline import Rows, open_store
from emofeat.reports import inspect
from emofeat.reports.datasets import principal
from emofeat.reports.survey import Reader, Survey
from tests.reports.conftest import HOSTILE, cells
from tests.support import extraction, recordings
from tests.support.stores import make_store


def test_clips_with_least_face_and_sound_come_first(filmed, look, tmp_path):
    found = inspect(filmed, tmp_path / "page.html")
    assert found.coverage["crops"].lacking == {"no face": 1, "no video": 1}
    page = look(found.page)
    assert cells(page, "#least-face") == [
        ["nobody", "no face"],
        ["sound", "no video"],
        ["gap", "66.7%"],
    ]
    sound = cells(page, "#least-sound")
    assert [row[0] for row in (*sound[:2], sound[-1])] == ["mute", "quiet", "sound"]
    level = 10 * np.log10(np.mean((2 * recordings.voice(1.2)) ** 2))
    assert float(sound[-1][1].removesuffix(" dB")) == pytest.approx(level, abs=1)
    assert cells(page, "#coverage")[1][:4] == ["logmel", "4", "1 no audio", "64 float32"]
    assert "1 failed clip" in page.inner_text("body")


@pytest.mark.parametrize("feature", ["logmel", "mfcc", "audio_stats"])
def test_any_measure_of_sound_ranks_clips_by_level(feature, tmp_path):
    gains = {"a": 1, "b": 0.1}
    clips = [
        Clip(id, str(recordings.write(tmp_path / f"{id}.wav", sound=gain * recordings.voice())))
        for id, gain in gains.items()
    ]
    extraction.run(clips, tmp_path / "store", [feature])
    survey = Survey(Reader(open_store(tmp_path / "store")))
    quiet, loud = survey.sound
    assert (quiet.id, loud.value - quiet.value) == ("b", pytest.approx(20, abs=0.5))
    assert survey.seconds == pytest.approx({"a": 1, "b": 1})


def test_names_stay_text_and_points_change_colour(hostile, look, tmp_path):
    page = look(inspect(hostile, tmp_path / "page.html").page)
    assert page.title() == "Dataset <q>set"
    assert dict(cells(page, "#labels")) == dict(zip(HOSTILE, ["11", "13", "12", "12"], strict=True))
    assert sorted(page.locator(".by-a span").all_inner_texts()) == sorted(HOSTILE)
    assert page.locator("q, u, s").count() == 0

    def colours():
        """Each point's colour, with the label and speaker that it names."""
        read = "all => all.map(p => [getComputedStyle(p).stroke, ...p.textContent.split(', ')])"
        return page.locator(".cloud path").evaluate_all(read)

    assert len(colours()) == 2 * 48
    for choice, place in (("label", 2), ("speaker", 3)):
        page.get_by_label(choice).check()
        assert len({point[0] for point in colours()}) == 4
        assert len({(point[0], point[place]) for point in colours()}) == 4


def test_projection_is_scikit_learns():
    random = np.random.default_rng(0)
    hidden = random.normal(size=(200, 3)) * [3, 2, 1]
    vectors = (hidden @ random.normal(size=(3, 60)) + random.normal(5, 2, (200, 60))).astype("f4")
    vectors[:, 7] = 0.3
    points, shares = principal(vectors)
    reference = PCA(2)
    expected = reference.fit_transform(scale(vectors.astype(float)))
    np.testing.assert_allclose(points * np.sign((points * expected).sum(0)), expected, atol=1e-2)
    np.testing.assert_allclose(shares, reference.explained_variance_ratio_, atol=1e-3)


def test_ten_thousand_clips_make_a_small_page(tmp_path):
    clips = [
        Clip(f"clip{n}", f"/{n}.mp4", label=str(n % 7), speaker=str(n % 900)) for n in range(10_000)
    ]
    values = np.random.default_rng(0).normal(size=(len(clips), 1, 8)).astype(np.float16)
    rows = {clip.id: Rows.of(row, 0, 2) for clip, row in zip(clips[5:], values, strict=False)}
    found = inspect(make_store(tmp_path / "store", clips, {"face": rows}), tmp_path / "page.html")
    assert (found.clips, found.coverage["face"].lacking) == (10_000, {"not extracted": 5})
    assert found.page.stat().st_size < 200_000


def test_features_without_variety_times_or_numbers(look, tmp_path):
    clips = [Clip(id, f"/{n}.mp4") for n, id in enumerate(("a", "b", "caf\udce9"))]
    rows = {
        "same": Rows.of(np.ones((1, 3), "f4"), 0, 0),
        "words": Rows.of(["hello"], 0, 0),
        "single": Rows.of(np.ones(2, "f4"), 0, 0),
        "empty": Rows.empty("no face"),
    }
    features = {name: dict.fromkeys((clip.id for clip in clips), one) for name, one in rows.items()}
    store = make_store(tmp_path / "store", clips, features)
    page = look(inspect(store, tmp_path / "page.html").page)
    assert sorted(page.locator(".cloud title").all_text_contents()) == ["a", "b", "caf\\udce9"]
    assert "Duration" not in page.inner_text("body")
    assert look(inspect(store, tmp_path / "page.html", "a").page).title() == "Clip a"
    with pytest.raises(InputError, match="'words' is not an embedding"):
        inspect(store, tmp_path / "page.html", features=["words"])


def test_damage_is_named_and_the_rest_is_shown(filmed, tmp_path):
    store = shutil.copytree(filmed, tmp_path / "store")
    (shard,) = store.glob("features/prosody-*/*.h5")
    shard.write_bytes(shard.read_bytes()[:100])
    found = inspect(store, tmp_path / "page.html")
    assert found.coverage["prosody"].lacking == {"damaged": 5}
    assert found.coverage["logmel"].clips == 4
    assert len(found.damage) == 1 and shard.name in found.page.read_text()
