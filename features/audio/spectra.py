"""Short-time analysis in blocks, shared by every spectral feature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...pipeline import Empty, Rows
from ..media.sound import Sound

BLOCK_FRAMES = 3001
MelScale = Literal["htk", "slaney"]


@dataclass(frozen=True)
class Framing:
    """Frames centred on every `hop`-th sample, as torchaudio and librosa lay them."""

    n_fft: int
    window: int
    hop: int
    padding: Literal["reflect", "constant", "edge"] = "reflect"

    def count(self, sound: Sound) -> int:
        if len(sound) < self.window:
            raise Empty("too short")
        return 1 + (len(sound) - self.n_fft % 2) // self.hop

    def blocks(self, sound: Sound) -> Iterator[range]:
        count = self.count(sound)
        return (range(at, min(at + BLOCK_FRAMES, count)) for at in range(0, count, BLOCK_FRAMES))

    def samples(self, sound: Sound, block: range) -> np.ndarray:
        """What these frames cover, padded where that is beyond the sound's ends."""
        first = block.start * self.hop - self.n_fft // 2
        last = first + (len(block) - 1) * self.hop + self.n_fft
        # A whole frame more is read, since a reflection may reach back past a short last block.
        lead = min(max(first, 0), self.n_fft)
        padding = max(0, -first), max(0, last - len(sound))
        return np.pad(sound.read(first - lead, last), padding, self.padding)[lead:]

    def frames(self, samples: np.ndarray) -> np.ndarray:
        return sliding_window_view(samples, self.n_fft)[:: self.hop]

    def power_of(self, samples: np.ndarray) -> np.ndarray:
        spectrum = np.fft.rfft(self.frames(samples) * _hann(self.window, self.n_fft))
        return spectrum.real**2 + spectrum.imag**2

    def power(self, sound: Sound, block: range) -> np.ndarray:
        """(frames, bins). The latest block is kept for the next feature that wants it."""
        if sound.shared.get(self, (None,))[0] != block:
            sound.shared[self] = block, self.power_of(self.samples(sound, block))
        return sound.shared[self][1]

    def decibels(
        self, sound: Sound, bank: np.ndarray | None, floor: float | None
    ) -> Iterator[tuple[range, np.ndarray]]:
        """Each block in dB, cut off `floor` dB below the peak of the whole sound."""

        def levels(block: range) -> np.ndarray:
            power = self.power(sound, block)
            return 10 * np.log10(np.maximum(power if bank is None else power @ bank, 1e-10))

        blocks = list(self.blocks(sound))
        first = levels(blocks[0])
        lowest = -np.inf
        if floor is not None:
            lowest = max([first.max(), *(levels(block).max() for block in blocks[1:])]) - floor
        for block in blocks:
            yield block, np.maximum(levels(block) if block.start else first, lowest)

    def rows(self, sound: Sound, block: range, values: np.ndarray) -> Rows:
        """Each row covers the hop around its frame's centre."""
        centres = np.array(block) * self.hop
        return sound.rows(values, centres - self.hop / 2, centres + self.hop / 2)


@cache
def _hann(window: int, n_fft: int) -> np.ndarray:
    before = (n_fft - window) // 2
    periodic = np.hanning(window + 1)[:-1]
    return np.pad(periodic, (before, n_fft - window - before)).astype(np.float32)


@cache
def mel_bank(rate: int, n_fft: int, bands: int, scale: MelScale) -> np.ndarray:
    """(bins, bands) triangles: torchaudio's default with `htk`, librosa's with `slaney`."""
    if scale == "htk":
        edges = 700 * (np.geomspace(1, 1 + rate / 1400, bands + 2) - 1)
    else:  # linear up to 1 kHz, which is 15 mel, and logarithmic above
        step = np.log(6.4) / 27
        mels = np.linspace(0, 15 + np.log(rate / 2000) / step, bands + 2)
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    bank = np.stack([np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(bands)], 1)
    return (bank if scale == "htk" else bank * 2 / (edges[2:] - edges[:-2])).astype(np.float32)
