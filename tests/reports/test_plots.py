import base64
import io

import numpy as np
import pytest
from PIL import Image

from emofeat.reports.plots import HEAT, Axis, Plot


def picture(plot):
    return Image.open(io.BytesIO(base64.b64decode(plot.image.partition(",")[2]))).convert("RGBA")


@pytest.mark.parametrize(
    ("axis", "texts"),
    [
        (Axis(0, 1), ["0", "0.2", "0.4", "0.6", "0.8", "1"]),
        (Axis(-0.31, 0.12), ["-0.3", "-0.2", "-0.1", "0", "0.1"]),
        (Axis(1, 3, integer_ticks=True), ["1", "2", "3"]),
        (Axis(3600.1, 3602), ["3,600.5", "3,601", "3,601.5", "3,602"]),
        (Axis(2, 2), []),
    ],
)
def test_ticks_are_round(axis, texts):
    assert [text for _, text in axis.ticks()] == texts


def test_a_long_line_is_small_and_keeps_its_spike_and_its_gap():
    x, y = np.linspace(0, 1, 360_000), np.full(360_000, 0.5)
    y[90_001], y[180_000:200_000] = 1, np.nan
    path = Plot(Axis(0, 1), Axis(0, 1)).line(x, y).marks[0].path
    assert len(path) < 10_000 and path.count("M") == 2 and " 250 0 " in path


@pytest.mark.parametrize("rows", [4, 40_000])
def test_a_heat_map_puts_rows_at_their_times(rows):
    edges = np.linspace(2, 6, rows + 1)
    late = (edges[:-1] >= 4).astype(float)
    plot = Plot(Axis(0, 8), Axis(0, 1)).heat(edges[:-1], edges[1:], np.c_[late, 1 - late])
    image = picture(plot)
    top = [image.getpixel((column, 0)) for column in (245, 255, 495, 505, 745, 755)]
    assert [pixel[3] and pixel[:3] for pixel in top] == [0, HEAT[0], HEAT[0], HEAT[-1], HEAT[-1], 0]
    assert image.getpixel((300, 1))[:3] == HEAT[-1]


def test_a_short_gap_does_not_blank_a_long_heat_map():
    edges, shares = np.linspace(0, 1, 40_001), np.ones((40_000, 1))
    shares[::20] = np.nan
    plot = Plot(Axis(0, 1), Axis(0, 1)).heat(edges[:-1], edges[1:], shares)
    assert picture(plot).getcolors() == [(1000, (*HEAT[-1], 255))]
