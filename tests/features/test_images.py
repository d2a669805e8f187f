"""Frame selection and image steps."""

from itertools import combinations

import cv2
import numpy as np
import pytest

from emofeat.features.images import steps
from emofeat.features.images.steps import find_thresholds
from tests.support.extraction import compute
from tests.support.recordings import FPS, picture, talking, write


def selected(tmp_path, frames, select, detector="cropped"):
    recipe = {"faces": {"detector": detector}, "crops": {"select": select, "size": 16}}
    return compute(write(tmp_path / "a.mp4", frames), recipe)["crops"]


def places(times):
    return np.round(times * FPS).astype(int).tolist()


def ramp(height):
    return np.tile(
        np.linspace(120 - height, 120 + height, 96).astype(np.uint8)[:, None], (96, 1, 3)
    )


def test_entropy_takes_the_richest_frame_of_each_stretch(tmp_path):
    frames = [ramp(16 if n in (1, 9, 12) else 4) for n in range(15)]
    assert places(selected(tmp_path, frames, {"count": 3}).start) == [1, 9, 12]


def test_uniform_rate_and_short_clips(tmp_path):
    frames = [ramp(9)] * 15
    assert places(selected(tmp_path, frames, {"method": "uniform", "count": 3}).start) == [2, 7, 12]
    assert places(selected(tmp_path, frames, {"method": "rate"}).start) == [0, 5, 10]
    assert places(selected(tmp_path, frames[:3], "entropy").start) == [0, 1, 2]


def test_keyframes_follow_change_and_cuts(tmp_path):
    shades = [60] * 8 + [64] * 8 + [69] * 8 + [200] * 2 + [60] * 8
    frames = [picture(size=(32, 32), shade=shade) for shade in shades]
    assert places(selected(tmp_path, frames, "keyframes").start) == [0, 16, 24, 26]


@pytest.mark.parametrize(
    ("count", "options", "starts", "ends"),
    [
        (3, {}, [0], [3]),
        (32, {}, [0, 16], [16, 32]),
        (35, {}, [0, 16, 19], [16, 32, 35]),
        (35, {"length": 4, "stride": 4}, [0, 16, 20], [16, 32, 35]),
        (12, {"length": 8, "hop": 4}, [0, 4], [8, 12]),
    ],
)
def test_windows_drop_no_tail(tmp_path, count, options, starts, ends):
    rows = selected(tmp_path, [ramp(9)] * count, {"method": "windows", **options})
    assert (places(rows.start), places(rows.end)) == (starts, ends)
    assert rows.values.shape[1:] == (options.get("length", 16), 16, 16, 3)


@pytest.mark.parametrize("select", ["entropy", "uniform", "rate", "keyframes", "windows", "all"])
def test_nothing_is_selected_where_the_face_is_gone(tmp_path, select):
    rows = selected(tmp_path, talking(10) + [picture()] * 10 + talking(10), select, "mtcnn")
    assert {
        end <= 10 or start >= 20
        for start, end in zip(places(rows.start), places(rows.end), strict=True)
    } == {True}
    assert rows.start[0] < 0.4 < rows.start[-1]


def test_steps_equal_opencv_on_grey_and_keep_colours():
    colour = talking(1)[0]
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
    expected = {
        steps.Clahe(): cv2.createCLAHE(2.0, (8, 8)).apply(grey),
        steps.Equalise(): cv2.equalizeHist(grey),
        steps.Gamma(gamma=0.5): np.round(255 * (grey / 255) ** 0.5),
        steps.Sharpen(): np.clip(grey - cv2.Laplacian(grey, cv2.CV_32F), 0, 255),
    }
    for step, image in expected.items():
        np.testing.assert_array_equal(steps.apply_steps(grey, (step,))[..., 0], image)
        assert steps.apply_steps(colour, (step,)).shape == colour.shape


def between_classes(histogram, thresholds):
    parts = np.split(np.arange(256), thresholds)
    moments = [(histogram[part] @ part, histogram[part].sum()) for part in parts]
    mean = histogram @ np.arange(256) / histogram.sum()
    return sum(count * (moment / count - mean) ** 2 for moment, count in moments if count)


def test_grey_wolf_comes_within_a_thousandth_of_exhaustive_search():
    image = talking(1)[0][60:180, 100:200]
    histograms = np.stack([np.bincount(image[..., c].ravel(), minlength=256) for c in range(2)])
    found = find_thresholds(histograms, 2, 30, 50, seed=0)
    for histogram, thresholds in zip(histograms, found, strict=True):
        best = max(between_classes(histogram, pair) for pair in combinations(range(1, 256), 2))
        assert between_classes(histogram, thresholds) > 0.999 * best


def test_grey_wolf_is_seeded_and_leaves_one_level_a_class():
    image = talking(1)[0]
    segmented = steps.GreyWolf().apply(image)
    np.testing.assert_array_equal(segmented, steps.GreyWolf().apply(image))
    assert [len(np.unique(segmented[..., c])) for c in range(3)] == [5, 5, 5]
    assert np.abs(segmented.astype(int) - image).mean() < 6
    assert (steps.GreyWolf().apply(np.full((8, 8, 1), 7, np.uint8)) == 7).all()
