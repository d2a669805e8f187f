"""Plots as SVG paths on a square that stretches to any window.

All words stay outside the SVG, as HTML that the templates escape, so they keep their size on a
narrow window and their contrast in the dark.
"""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..pipeline import Rows

SIDE = 1000
MOST_POINTS = 1500
# Middle tones, which show on white and on black. The last is for all that has no colour.
PALETTE = (
    "#3b82d6", "#e8791d", "#2fa36b", "#d9455f", "#9467d9", "#a5713f", "#e072be", "#17b0c4",
    "#a9ad1f", "#5560b8", "#f0b323", "#1f7d7d", "#8fb8f0", "#b5481c", "#7ccf7a", "#f29a9a",
    "#bf3fb4", "#cfa982", "#6b8f23", "#66d1bd", "#c2a5f0", "#9c3d62", "#8a7a12", "#4d7d99",
    "#8b919a",
)  # fmt: skip
GREY = len(PALETTE) - 1
HEAT = (
    (12, 10, 36),
    (74, 26, 112),
    (168, 48, 118),
    (240, 112, 80),
    (252, 200, 110),
    (255, 252, 210),
)

Style = Literal["line", "dashed", "dots", "spots", "fill"]


class Mark(NamedTuple):
    style: Style
    path: str
    colour: int
    name: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    integer_ticks: bool = False
    """Ticks fall on whole numbers only."""
    ticked: bool = True

    @classmethod
    def around(cls, values: ArrayLike, title: str = "", ticked: bool = True) -> Self:
        """An axis that holds every finite value, with a little room."""
        found = np.asarray(values, float).ravel()
        found = found[np.isfinite(found)]
        low, high = (found.min(), found.max()) if len(found) else (0, 1)
        room = 0.06 * (high - low) or 0.5
        return cls(float(low - room), float(high + room), title, ticked=ticked)

    def index(self, values: ArrayLike) -> np.ndarray:
        """From 0 at the low end to 1 at the high end."""
        return ((np.asarray(values, float) - self.low) / (self.high - self.low or 1)).clip(0, 1)

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        """Round values: how far along each is in per cent, and its text."""
        if not (self.ticked and self.high > self.low):
            return []
        rough = max((self.high - self.low) / most, self.integer_ticks)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        numbers = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(round(100 * float(self.index(n * step)), 2), f"{n * step:,.8g}") for n in numbers]


def colour(index: int) -> int:
    return min(index, GREY)


def spread(count: int, most: int) -> np.ndarray:
    """Up to `most` indices, evenly from the first of `count` to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def middles(rows: Rows) -> np.ndarray:
    return (rows.start + rows.end) / 2


def broken_at(gaps: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points of a line that breaks after each point whose flag in `gaps` is true."""
    after = np.flatnonzero(gaps) + 1
    return np.insert(x, after, x[after]), np.insert(y.astype(float), after, np.nan)


def runs_of(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last index of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2] - 1


@dataclass
class Plot:
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    image: str | None = None
    """A picture that fills the plot, as a data address."""
    rows: Sequence[str] = ()
    """Names of equal bands from the top down, in place of ticks."""

    @property
    def legend(self) -> list[Mark]:
        return list({mark.name: mark for mark in self.marks if mark.name}.values())

    def points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        """Each point as a path writes it; empty where it is not a number."""
        across, down = (SIDE * self.x.index(x)).tolist(), (SIDE * (1 - self.y.index(y))).tolist()
        pairs = zip(across, down, strict=True)
        return ["" if math.isnan(a + d) else f"{a:.0f} {d:.0f}" for a, d in pairs]

    def line(
        self, x: ArrayLike, y: ArrayLike, colour: int = 0, name: str = "", style: Style = "line"
    ) -> Self:
        """A line that breaks where `y` is not a number. A long one keeps its extremes."""
        x, y = np.asarray(x, float), np.asarray(y, float)
        if len(x) > MOST_POINTS:
            firsts = np.unique((SIDE // 2 * self.x.index(x)).astype(int), return_index=True)[1]
            y = np.column_stack([np.fmin.reduceat(y, firsts), np.fmax.reduceat(y, firsts)]).ravel()
            x = x[firsts].repeat(2)
        points, firsts_lasts = self.points(x, y), zip(*runs_of(~np.isnan(y)), strict=True)
        path = "".join(f"M{' '.join(points[first : last + 1])}h0" for first, last in firsts_lasts)
        self.marks.append(Mark(style, path, colour, name))
        return self

    def dots(
        self, x: ArrayLike, y: ArrayLike, colour: int = 0, name: str = "", style: Style = "dots"
    ) -> Self:
        path = "".join(f"M{point}h0" for point in dict.fromkeys(self.points(x, y)) if point)
        self.marks.append(Mark(style, path, colour, name))
        return self

    def boxes(
        self,
        left: ArrayLike,
        right: ArrayLike,
        bottom: ArrayLike,
        top: ArrayLike,
        colour: int = 0,
        name: str = "",
    ) -> Self:
        """Rectangles, none of them too narrow to see."""
        across = (SIDE * self.x.index(side) for side in (left, right))
        down = (SIDE * (1 - self.y.index(side)) for side in (bottom, top))
        sides = np.column_stack(np.broadcast_arrays(*across, *down)).round().astype(int).tolist()
        parts = (f"M{a} {c}H{max(b, a + 1)}V{d}H{a}z" for a, b, c, d in sides)
        self.marks.append(Mark("fill", "".join(dict.fromkeys(parts)), colour, name))
        return self

    def heat(self, start: np.ndarray, end: np.ndarray, shares: np.ndarray) -> Self:
        """Rows of values from 0 to 1 as columns of colour, first on top. Gaps stay clear."""
        edges = np.linspace(self.x.low, self.x.high, SIDE + 1)
        centres = (edges[:-1] + edges[1:]) / 2
        known = ~np.isnan(shares[:, 0])
        start, end, shares = start[known], end[known], shares[known]
        if len(start) > SIDE:  # several rows fall in one column, which shows their mean
            firsts = np.unique(np.searchsorted(edges, (start + end) / 2), return_index=True)[1]
            counts = np.diff(firsts, append=len(start))
            shares = np.add.reduceat(shares, firsts) / counts[:, None]
            start, end = start[firsts], end[firsts + counts - 1]
        nearest = np.searchsorted((end[:-1] + start[1:]) / 2, centres)
        covered = (start[nearest] < edges[1:]) & (end[nearest] > edges[:-1])
        self.image = heat_image(np.where(covered, shares[nearest].T, np.nan))
        return self


def histogram(values: np.ndarray, title: str, counting: str = "clips") -> Plot:
    counts, edges = np.histogram(values, int(np.clip(2 * math.sqrt(len(values)), 5, 40)))
    gap = 0.06 * (edges[1] - edges[0])
    heights = Axis(0, 1.08 * counts.max(), counting, integer_ticks=True)
    return Plot(Axis.around(edges, title), heights).boxes(
        edges[:-1] + gap, edges[1:] - gap, 0, counts
    )


def _address(image: Image.Image, kind: str, **options: int) -> str:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def photograph(pixels: np.ndarray) -> str:
    """RGB or grey pixels as a data address."""
    return _address(Image.fromarray(pixels.squeeze()), "jpeg", quality=82)


def heat_image(shares: np.ndarray) -> str:
    """Values from 0 to 1 in colour, as a data address. What is not a number is transparent."""
    levels = np.where(np.isnan(shares), 64, 63 * shares.clip(0, 1)).round().astype(np.uint8)
    steps, known = np.linspace(0, 1, 64), np.linspace(0, 1, len(HEAT))
    colours = np.column_stack([np.interp(steps, known, part) for part in np.array(HEAT).T])
    image = Image.fromarray(levels)
    image.putpalette(colours.astype(np.uint8).tobytes() + bytes(3))
    return _address(image, "png", transparency=64)
