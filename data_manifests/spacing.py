"""Rows and frames that come at regular steps, some of which are absent."""

import re
import statistics
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def ends_of(starts: np.ndarray) -> np.ndarray:
    """End each row where the next starts. If most rows are evenly spaced, gaps are left open."""
    import numpy as np  # here, because reading a manifest must not wait for it

    steps = np.diff(starts)
    usual = np.median(steps)
    is_gap = (steps > 1.5 * usual) & (np.mean(abs(steps - usual) <= usual / 4) >= 0.75)
    return np.append(np.where(is_gap, starts[:-1] + usual, starts[1:]), starts[-1] + usual)


def frame_positions(files: Sequence[Path]) -> list[int]:
    """Find each image's frame index. If images are missing, the numbers in the names give it.

    Numbers count from 1, unless there is a 0 or they start far from there.
    """
    found = [re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", file.stem) for file in files]
    numbers = [int(match[2]) for match in found if match]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    is_series = len(numbers) == len(files) and len({(m[1], m[3]) for m in found if m}) == 1
    if not (is_series and steps and min(steps) == 1 == statistics.median_low(steps)):
        return list(range(len(files)))
    first = numbers[0] if numbers[0] > len(numbers) else min(numbers[0], 1)
    return [number - first for number in numbers]
