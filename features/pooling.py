"""`mean`: one row for a clip, from the valid rows of another feature."""

from collections.abc import Iterator

import numpy as np

from ..data_manifests import Clip
from ..pipeline import Row, Scanner, Spec


class Mean(Scanner):
    kind = "mean"
    dtype = "any"

    of: Spec

    def columns(self) -> tuple[str, ...] | None:
        return self.of.columns()

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        total, times = np.zeros(()), []
        for row in inputs[0]:
            if row.valid:
                total = total + row.value
                times.append((row.start, row.end))
        if times:
            dtype = np.float16 if self.of.dtype == "float16" else np.float32
            yield Row((total / len(times)).astype(dtype), times[0][0], times[-1][1])
