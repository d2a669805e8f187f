"""A decoded picture, from which parts are cut without converting the whole of it."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import av
import cv2
import numpy as np

PQ, HLG = 16, 18  # FFmpeg's numbers for these transfer functions
WHITE_NITS, HLG_PEAK_NITS = 203, 1000
KNEE = 0.8  # brighter light than this, as a share of white, is compressed
LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
PLANAR = {f"yuv{kind}{layout}p" for kind in ("", "j") for layout in (420, 422, 444)}
# Red's and blue's share of luma by FFmpeg's colour space number. Untagged video is BT.601.
LUMA_SHARES = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
FULL_RANGE = 2


def _nits(signal: np.ndarray, transfer: int) -> np.ndarray:
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return 10_000 * ratio**6.277395
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal * signal / 3, bright)
    return HLG_PEAK_NITS * scene * (scene @ LUMA)[..., None] ** 0.2


def tone_mapped(signal: np.ndarray, transfer: int) -> np.ndarray:
    """From HLG or PQ in BT.2020 RGB to BT.709 in 8 bits (ITU-R BT.2100 and BT.2408)."""
    light = np.maximum(_nits(signal.clip(0, 1), transfer) / WHITE_NITS @ BT2020_TO_709.T, 0)
    excess = np.maximum(light - KNEE, 0)
    light += excess / (1 + excess / (1 - KNEE)) - excess
    return (255 * light ** (1 / 2.4) + 0.5).astype(np.uint8)


@dataclass(frozen=True)
class Geometry:
    """The picture as a player shows it: upright, with square pixels."""

    width: int
    height: int
    to_stored: np.ndarray
    """3x3, from a point in the shown picture to its place in the stored one, from 0 to 1."""

    @classmethod
    def of(
        cls, width: int, height: int, aspect: float = 1.0, turn: np.ndarray | None = None
    ) -> Geometry:
        forward = np.eye(3)
        forward[:2, :2] = (np.eye(2) if turn is None else turn) @ np.diag([width * aspect, height])
        corners = forward[:2, :2] @ np.array([[0, 1, 0, 1], [0, 0, 1, 1]])
        forward[:2, 2] = -corners.min(axis=1)
        shown = np.ptp(corners, axis=1)
        return cls(round(shown[0]), round(shown[1]), np.linalg.inv(forward))


@cache
def _to_rgb(space: int, full: bool) -> np.ndarray:
    red, blue = LUMA_SHARES.get(space, (0.299, 0.114))
    green = 1 - red - blue
    matrix = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    ) * ([1, 1, 1] if full else [255 / 219, 255 / 224, 255 / 224])
    offset = -matrix @ [0 if full else 16, 128, 128]
    return np.column_stack([matrix, offset]).astype(np.float32)


class Frame:
    """Y, U and V planes as the decoder gave them, or one plane of RGB."""

    def __init__(
        self,
        planes: list[np.ndarray],
        geometry: Geometry,
        span: tuple[float, float],
        colour: np.ndarray | None = None,
        hdr: int | None = None,
    ) -> None:
        self.hdr = hdr
        """The transfer function of a picture with high dynamic range. Its planes have 10 bits."""
        self.planes, self.geometry, self.colour = planes, geometry, colour
        self.width, self.height = geometry.width, geometry.height
        self.span = span
        """When the clip's first frame starts and its last one ends."""
        self.number = 0
        """Its index in the recording's timeline."""
        self.is_sampled = True
        """Whether it is one of the clip's `sampled_frames`."""
        self.nbytes = sum(plane.nbytes for plane in planes)

    @classmethod
    def decoded(cls, frame: av.VideoFrame, geometry: Geometry, span: tuple[float, float]) -> Frame:
        layout = frame.format
        full = frame.color_range == FULL_RANGE or layout.name.startswith("yuvj")
        colour = _to_rgb(frame.colorspace, full)
        fields = 2 if frame.interlaced_frame else 1  # the two fields are different instants
        hdr = frame.color_trc if frame.color_trc in (PQ, HLG) else None
        if hdr or layout.name in PLANAR:
            stored: Any = (frame.reformat(format="yuv420p10le") if hdr else frame).planes
            dtype = "<u2" if hdr else "u1"
            planes = [
                np.frombuffer(plane, dtype).reshape(plane.height, -1)[::fields, : plane.width]
                for plane in stored
            ]
            return cls(planes, geometry, span, colour, hdr)
        return cls([frame.to_ndarray(format="rgb24")[::fields]], geometry, span)

    def cut(
        self,
        matrix: np.ndarray,
        width: int,
        height: int,
        grey: bool = False,
        interpolation: int = cv2.INTER_LINEAR,
    ) -> np.ndarray:
        """An RGB or grey image. `matrix` (3x3) takes its points to points of the shown picture."""
        to_stored = (self.geometry.to_stored @ matrix)[:2].tolist()
        planes = self.planes[:1] if grey and not self.hdr else self.planes
        parts = [_warp(plane, to_stored, width, height, interpolation) for plane in planes]
        if self.colour is None or self.hdr:
            image = self._rgb(cv2.merge(parts))
            return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if grey else image
        if grey:
            gain = float(self.colour[0, 0])
            return cv2.addWeighted(parts[0], gain, parts[0], 0, -16 * gain if gain > 1 else 0)
        return self._rgb(cv2.merge(parts))

    def _rgb(self, merged: np.ndarray) -> np.ndarray:
        if self.colour is None:
            return merged
        if self.hdr:
            signal = cv2.transform(merged.astype(np.float32) / 4, self.colour) / 255
            return tone_mapped(signal, self.hdr)
        return cv2.transform(merged, self.colour)

    def region(
        self, box: tuple[float, ...] | np.ndarray, width: int, height: int, grey: bool = False
    ) -> np.ndarray:
        """The part within left, top, right and bottom, scaled to this size."""
        left, top, right, bottom = box[:4]
        across, down = (right - left) / width, (bottom - top) / height
        matrix = np.array([[across, 0, left], [0, down, top], [0, 0, 1]])
        return self.cut(matrix, width, height, grey)

    def scaled(self, scale: float, grey: bool = False) -> np.ndarray:
        """The whole picture at this many pixels to one of its own."""
        width, height = (max(1, round(side * scale)) for side in (self.width, self.height))
        return self.region((0, 0, width / scale, height / scale), width, height, grey)

    def thumbnail(self) -> np.ndarray:
        """16x16 RGB, however the picture is turned; only good for comparing frames."""
        sparse = [
            cv2.resize(plane, (64, 64), interpolation=cv2.INTER_NEAREST) for plane in self.planes
        ]
        small = cv2.resize(cv2.merge(sparse), (16, 16), interpolation=cv2.INTER_AREA)
        return self._rgb(small)


def _warp(
    plane: np.ndarray, to_stored: list[list[float]], width: int, height: int, interpolation: int
) -> np.ndarray:
    rows, window, factors = [], [], []
    for (across, down, shift), side in zip(to_stored, plane.shape[1::-1], strict=True):
        across, down, shift = across * side, down * side, shift * side
        # Whole blocks of pixels are averaged first: that is quick, and prevents aliasing.
        factor = min(side, max(1, int(math.hypot(across, down) + 0.4)))
        low = shift + min(0, across * width) + min(0, down * height) - 2 * factor
        high = shift + max(0, across * width) + max(0, down * height) + 2 * factor
        first = min(max(0, int(low)), side - factor)
        blocks = max(1, (min(side, int(high) + factor) - first) // factor)
        window.append(slice(first, first + blocks * factor))
        factors.append((factor, blocks))
        # OpenCV counts from the middle of the first pixel, on both sides.
        centre = (shift + (across + down) / 2 - first) / factor - 0.5
        rows.append([across / factor, down / factor, centre])
    part = plane[window[1], window[0]]
    if factors[0][0] > 1 or factors[1][0] > 1:
        part = cv2.resize(part, (factors[0][1], factors[1][1]), interpolation=cv2.INTER_AREA)
    flags, border = interpolation | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    return cv2.warpAffine(part, np.array(rows), (width, height), flags=flags, borderMode=border)
