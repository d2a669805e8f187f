"""`spectrogram_image` and `spectrogram_patches`: sound as pictures, for an image network."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from ...data_manifests import Clip
from ...pipeline import Row
from ..images.crops import Images
from ..images.steps import apply_steps
from ..media.audio import Audio
from ..media.container import has_audio
from ..media.sound import Sound
from .spectra import Framing, mel_bank
from .spectrogram import Spectrogram

RATE, N_FFT, HOP = 16_000, 1024, 64
BLACK_DB, WHITE_DB = -70, 40
Window = Annotated[int, Field(ge=16, le=N_FFT)]


class SpectrogramImage(Images):
    """Three log-mel spectrograms as red, green and blue. Time runs across, and pitch upwards."""

    kind = "spectrogram_image"

    windows: tuple[Window, Window, Window] = (128, 256, 512)
    """In samples at 16 kHz."""
    bands: int = Field(default=64, ge=1, le=256)
    floor: float = Field(default=80.0, gt=0)
    """Black is this many dB below white, which is the channel's peak."""

    def inputs(self) -> tuple[Audio]:
        return (Audio(),)

    def has_input(self, clip: Clip) -> bool:
        return has_audio(clip)

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        sound = next(inputs[0]).value.at(RATE)
        image = np.dstack([self._channel(sound, window) for window in self.windows])
        yield Row(apply_steps(image, self.steps), sound.start, sound.end)

    def _channel(self, sound: Sound, window: int) -> np.ndarray:
        framing = Framing(N_FFT, window, HOP)
        frames = framing.count(sound)
        columns = min(frames, self.size)
        sums, counts = np.zeros((columns, self.bands)), np.zeros((columns, 1))
        peak = -100 + self.floor  # digital silence stays black
        bank = mel_bank(RATE, N_FFT, self.bands, "htk")
        for block, levels in framing.decibels(sound, bank, self.floor):
            indices = np.array(block) * columns // frames
            np.add.at(sums, indices, levels)
            np.add.at(counts, indices, 1)
            peak = max(peak, levels.max())
        shades = 255 * (1 + (sums / counts - peak) / self.floor)
        image = cv2.resize(shades.T[::-1], (self.size, self.size))
        return image.round().clip(0, 255).astype(np.uint8)


class SpectrogramPatches(Images):
    """A spectrogram cut into grey pictures of equal length. The last is filled up with silence."""

    kind = "spectrogram_patches"

    spectrogram: Spectrogram = Spectrogram(bands=64)
    rows: int = Field(default=107, ge=2, le=4096)
    """Rows of the spectrogram in each picture."""

    def has_input(self, clip: Clip) -> bool:
        return has_audio(clip)

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        while rows := list(islice(inputs[0], self.rows)):
            shades = np.interp([row.value for row in rows], [BLACK_DB, WHITE_DB], [0, 255])
            shades = np.pad(shades, [(0, self.rows - len(rows)), (0, 0)])
            image = cv2.resize(shades.T[::-1], (self.size, self.size)).round().astype(np.uint8)
            yield Row(apply_steps(image, self.steps), rows[0].start, rows[-1].end)
