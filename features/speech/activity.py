"""`speech`: Silero's probability that somebody is speaking, every 32 ms."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...pipeline import Empty, Rows
from ..media.audio import SoundFeature
from ..media.sound import Sound
from ..networks.runtime import compile_graph, read_graph
from ..networks.weights import Weights, in_package

RATE, HOP, CONTEXT, STATE = 16000, 512, 64, (1, 1, 128)
ROWS_AT_ONCE = 512


def _weights() -> Weights:
    return in_package("silero_vad", "silero_vad_16k_sequence.onnx")


@cache
def _network() -> Callable[..., list[np.ndarray]]:
    return compile_graph(read_graph(_weights().checkpoint[0].read_bytes(), ".onnx"), threads=1)


def blocks_of(sound: Sound) -> Iterator[np.ndarray]:
    """The samples in blocks of (rows, HOP). Zeros fill the last row."""
    if len(sound) < HOP:
        raise Empty("too short")
    for first in range(0, len(sound), ROWS_AT_ONCE * HOP):
        samples = sound.read(first, first + ROWS_AT_ONCE * HOP)
        yield np.pad(samples, (0, -len(samples) % HOP)).reshape(-1, HOP)


def silero(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The probability of speech in each HOP samples of consecutive blocks."""
    samples, state, found = np.zeros(CONTEXT, np.float32), [np.zeros(STATE, np.float32)] * 2, []
    for block in blocks:
        samples = np.concatenate([samples[-CONTEXT:], block.ravel()], dtype=np.float32)
        frames = sliding_window_view(samples, CONTEXT + HOP)[::HOP]
        probabilities, *state = _network()(frames.copy(), *state)
        found.append(probabilities.ravel())
    return np.concatenate(found)


class Speech(SoundFeature):
    kind = "speech"
    keep = True

    def columns(self) -> tuple[str, ...]:
        return ("probability",)

    def weight_digests(self) -> list[str]:
        return _weights().digests()

    def values(self, sound: Sound) -> np.ndarray:
        return silero(blocks_of(sound))[:, None]

    def measure(self, sound: Sound) -> Iterator[Rows]:
        sound = sound.at(RATE)
        starts = np.arange(0, len(sound), HOP)
        yield sound.rows(self.values(sound), starts, starts + HOP)
