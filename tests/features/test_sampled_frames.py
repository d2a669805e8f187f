"""Faces are sought in about 10 frames a second, and no value depends on what else is decoded."""

import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.faces import mtcnn
from emofeat.features.faces.boxes import centres, overlaps
from emofeat.features.media import video
from emofeat.features.media.video import Video
from tests.support.extraction import assert_same, compute
from tests.support.recordings import picture, talking, write

SMALL_CROPS = {"kind": "crops", "size": 32}


@pytest.fixture(scope="module")
def swaying(tmp_path_factory):
    return write(tmp_path_factory.mktemp("media") / "swaying.mp4", talking(80))


def test_the_interpolated_track_is_near_that_of_every_frame(swaying, monkeypatch):
    exact = compute(swaying, {"faces": {"every_frame": True}})["faces"]
    calls, refine = [], mtcnn.Mtcnn.refine
    monkeypatch.setattr(mtcnn.Mtcnn, "refine", lambda *given: calls.append(1) or refine(*given))
    found = compute(swaying, ["faces"])["faces"]
    assert len(calls) <= 32 and found.valid.all()
    np.testing.assert_array_equal(found.start, exact.start)
    assert overlaps(found.values, exact.values).min() > 0.85


def test_pictures_that_nothing_reads_or_refers_to_are_not_decoded(swaying, monkeypatch):
    decoded, decode = [], video._decode
    counting = lambda *given: (decoded.append(1) or pair for pair in decode(*given))  # noqa: E731
    monkeypatch.setattr(video, "_decode", counting)
    assert len(compute(swaying, {"crops": SMALL_CROPS})["crops"]) == 16
    assert 32 <= len(decoded) < 70


@pytest.mark.parametrize("segment", [{}, {"start": 0.7, "end": 2.9}])
def test_values_do_not_depend_on_the_other_features_of_a_run(swaying, segment):
    clip, recipe = Clip("a", str(swaying), **segment), {"faces": None, "crops": SMALL_CROPS}
    alone = compute(clip, recipe)
    beside = compute(clip, recipe | {"each": SMALL_CROPS | {"select": "all"}})
    assert len(beside["each"]) == len(alone["faces"])
    for name in recipe:
        assert_same(alone[name], beside[name])


@pytest.mark.parametrize("cut", range(38, 42))
def test_no_box_is_interpolated_across_a_cut(tmp_path, cut):
    before, after = picture((80, 120, 0.4)), picture((240, 100, 0.5), shade=170)
    path = write(tmp_path / "a.mp4", [before] * cut + [after] * (80 - cut))
    faces = compute(path, ["faces"])["faces"]
    expected = np.where(np.arange(80) < cut, 80, 240)[faces.valid]
    np.testing.assert_allclose(centres(faces.values[faces.valid])[:, 0], expected, atol=10)
    assert faces.valid.sum() >= 78


def test_skipping_changes_no_pixel_of_real_videos(data):
    meld = sorted(data.glob("meld/dev_splits_complete/*.mp4"))[:3]
    awkward = [data / "awkward" / name for name in ("variable_rate.mp4", "audio_starts_late.mkv")]
    for path in [*meld, *awkward, data / "wild/test_non_zero_start.mp4"]:
        clip = Clip("a", str(path))
        expected = (row for row in Video().scan(clip) if row.value.is_sampled)
        for row, other in zip(Video(every_frame=False).scan(clip), expected, strict=True):
            assert row.start == other.start
            assert np.array_equal(row.value.planes[0], other.value.planes[0]), path.name
