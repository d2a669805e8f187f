"""`prosody`, whose columns after the first two equal librosa's, and `audio_stats`."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from ...data_manifests import Clip
from ...pipeline import Row, Rows, Scanner
from ..media.audio import SoundFeature
from ..media.sound import Sound
from .spectra import Framing, mel_bank

RATE, FRAME, HOP = 16_000, 1024, 160
FRAMING = Framing(FRAME, FRAME, HOP, "constant")
# librosa reports an onset this many frames after the rise in level, to undo the centring.
ONSET_DELAY = FRAME // (2 * HOP)


def _frame_means(samples: np.ndarray, width: int) -> np.ndarray:
    running = np.concatenate([[0], samples.cumsum(dtype=np.float64)])
    return (running[width:] - running[:-width])[::HOP] / FRAME


class Prosody(SoundFeature):
    kind = "prosody"
    version = 2
    measured_where: ClassVar = {"pitch": "voicing"}

    min_pitch: float = Field(default=65.0, ge=50, le=200)
    max_pitch: float = Field(default=1600.0, gt=200, le=2000)

    def columns(self) -> tuple[str, ...]:
        return (
            "pitch",
            "voicing",
            "rms",
            "zero_crossing_rate",
            "spectral_centroid",
            "onset_strength",
        )

    def measure(self, sound: Sound) -> Iterator[Rows]:
        from .pitch import pitch  # SciPy is slow to import, and planning a run does not need it

        sound = sound.at(RATE)
        hertz = np.fft.rfftfreq(FRAME, 1 / RATE).astype(np.float32)
        previous, delayed = None, np.zeros(ONSET_DELAY)
        for block, levels in FRAMING.decibels(sound, mel_bank(RATE, FRAME, 128, "slaney"), 80):
            rises = np.diff(levels, axis=0, prepend=levels[:1] if previous is None else previous)
            onsets = np.concatenate([delayed, np.maximum(rises, 0).mean(axis=1)])
            previous, delayed = levels[-1:], onsets[len(block) :]

            rms = np.sqrt(_frame_means(FRAMING.samples(sound, block) ** 2, FRAME))
            negative = Framing(FRAME, FRAME, HOP, "edge").samples(sound, block) < -1e-10
            crossings = _frame_means(negative[1:] != negative[:-1], FRAME - 1)
            magnitude = np.sqrt(FRAMING.power(sound, block))
            centroid = magnitude @ hertz / np.maximum(magnitude.sum(axis=1), 1e-30)
            voice = pitch(sound, block, HOP, self.min_pitch, self.max_pitch)
            columns = [voice, rms, crossings, centroid, onsets[: len(block)]]
            yield FRAMING.rows(sound, block, np.column_stack(columns))


MEASURES = ("spectral_centroid", "zero_crossing_rate", "pitch", "rms", "onset_strength")
SUMMARIES = {"mean": np.mean, "std": np.std, "min": np.min, "median": np.median, "max": np.max}


class AudioStats(Scanner):
    """Five statistics of five measures. Pitch counts voiced frames only, and is 0 with none."""

    kind = "audio_stats"

    prosody: Prosody = Prosody()

    def columns(self) -> tuple[str, ...]:
        return tuple(f"{measure}_{summary}" for measure in MEASURES for summary in SUMMARIES)

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        rows = Rows.stack(list(inputs[0]))
        tracks = dict(zip(self.prosody.columns(), rows.values[rows.valid].T, strict=True))
        voiced = tracks["pitch"][tracks["voicing"] > 0]
        tracks["pitch"] = voiced if len(voiced) else np.zeros(1)
        values = [summary(tracks[name]) for name in MEASURES for summary in SUMMARIES.values()]
        yield Row(values, rows.start[0], rows.end[-1])
