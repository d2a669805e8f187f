"""`spectrogram`, `logmel` and `mfcc`, equal to torchaudio's."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ...pipeline import Rows
from ..media.audio import SoundFeature
from ..media.sound import Sound
from .spectra import Framing, MelScale, mel_bank


class Spectrogram(SoundFeature):
    """Power in dB. Lengths are in samples."""

    kind = "spectrogram"

    rate: int = Field(default=16_000, ge=4000, le=192_000)
    n_fft: int = Field(default=400, ge=16, le=16_384)
    window: int | None = Field(default=None, ge=16)
    """By default `n_fft`."""
    hop: int = Field(default=160, ge=1)
    bands: int | None = Field(default=None, ge=1)
    """Mel bands; without them, every bin of the transform."""
    mel_scale: MelScale = "htk"
    floor: float | None = Field(default=None, gt=0)
    """How many dB below the clip's peak to cut off."""

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if (self.window or 0) > self.n_fft:
            raise ValueError("`window` cannot be longer than `n_fft`")
        return self

    def project(self, decibels: np.ndarray) -> np.ndarray:
        return decibels

    def measure(self, sound: Sound) -> Iterator[Rows]:
        sound = sound.at(self.rate)
        framing = Framing(self.n_fft, self.window or self.n_fft, self.hop)
        bank = mel_bank(self.rate, self.n_fft, self.bands, self.mel_scale) if self.bands else None
        for block, decibels in framing.decibels(sound, bank, self.floor):
            yield framing.rows(sound, block, self.project(decibels))


class Mfcc(Spectrogram):
    kind = "mfcc"

    coefficients: int = Field(default=25, ge=1)
    bands: int | None = Field(default=64, ge=1)
    floor: float | None = Field(default=80.0, gt=0)

    @model_validator(mode="after")
    def _enough_bands(self) -> Self:
        if self.coefficients > (self.bands or 0):
            raise ValueError("there cannot be more `coefficients` than `bands`")
        return self

    def project(self, decibels: np.ndarray) -> np.ndarray:
        """The orthonormal DCT-II."""
        bands = decibels.shape[1]
        angles = np.outer(np.arange(bands) + 0.5, np.arange(self.coefficients)) * np.pi / bands
        basis = np.cos(angles)
        return decibels @ (basis / np.linalg.norm(basis, axis=0))
