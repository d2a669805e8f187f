"""A clip's sound in one channel, which features read in pieces and at the rate that they want."""

from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike

from ...pipeline import Rows

# Beyond this, about three minutes at 44.1 kHz, the samples wait in a nameless temporary file.
MEMORY_BYTES = 32 << 20
PIECE = 1 << 18


class Sound:
    """Float32 samples, with full scale at 1."""

    def __init__(self, pieces: Iterable[np.ndarray], rate: int, start: float) -> None:
        self.rate = rate
        self.start = start
        """The time of the first sample on the recording's clock."""
        self.gaps: list[tuple[float, float]] = []
        """Where the stream had no samples, and zeros stand in for them."""
        self.shared: dict[Any, Any] = {}
        """A cache of results that several features need, such as a spectrum."""
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 - lives as long as this
        for piece in pieces:
            self._file.write(np.ascontiguousarray(piece, np.float32).data)
        self._length = self._file.tell() // 4

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._length

    @property
    def end(self) -> float:
        return self.start + len(self) / self.rate

    def read(self, first: int = 0, last: int | None = None) -> np.ndarray:
        """The samples from `first` up to `last`, as far as there are any."""
        first, last = max(first, 0), len(self) if last is None else min(last, len(self))
        samples = np.empty(max(last - first, 0), np.float32)
        self._file.seek(4 * first)
        self._file.readinto(samples.view(np.uint8).data)
        return samples

    def at(self, rate: int) -> Sound:
        """The same sound at another sample rate."""
        if rate == self.rate:
            return self
        if rate not in self.shared:
            pieces = (self.read(first, first + PIECE) for first in range(0, len(self), PIECE))
            self.shared[rate] = Sound(resample(pieces, self.rate, rate), rate, self.start)
            self.shared[rate].gaps = self.gaps
        return self.shared[rate]

    def rows(self, values: ArrayLike, first: ArrayLike, last: ArrayLike) -> Rows:
        """Rows that each cover the samples from `first` to `last`. Those in a gap are not valid."""
        start, end = (self.start + np.clip(at, 0, len(self)) / self.rate for at in (first, last))
        valid = np.ones(np.shape(start), bool)
        for gap_start, gap_end in self.gaps:
            valid &= (start < gap_start) | (end > gap_end)
        return Rows.of(values, start, end, valid)


def resample(pieces: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    resampler = av.AudioResampler("flt", "mono", new_rate)
    for piece in pieces:
        frame = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
        frame.sample_rate = rate
        yield from (made.to_ndarray()[0] for made in resampler.resample(frame))
    yield from (made.to_ndarray()[0] for made in resampler.resample(None))
