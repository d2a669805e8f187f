"""`speech`: Silero's probability that somebody is speaking, every 32 ms."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...pipeline import Empty, Rows, Runtime
from ..media.audio import SoundFeature, per_sound
from ..media.sound import Sound
from ..networks.runtime import compile_graph, read_graph
from ..networks.weights import Weights, in_package

RATE, HOP, CONTEXT, STATE = 16000, 512, 64, (1, 1, 128)
ROWS_AT_ONCE = 512


def _weights() -> Weights:
    return in_package("silero_vad", "silero_vad_16k_sequence.onnx")


class Speech(SoundFeature):
    kind = "speech"
    keep = True

    def columns(self) -> tuple[str, ...]:
        return ("probability",)

    def weight_digests(self) -> list[str]:
        return _weights().digests()

    def load(self, runtime: Runtime) -> Callable[..., Iterable[Any]]:
        graph = read_graph(_weights().checkpoint[0].read_bytes(), ".onnx")
        run = compile_graph(graph, runtime.threads)

        def measure(sound: Sound) -> Iterator[Rows]:
            sound, state = sound.at(RATE), [np.zeros(STATE, np.float32)] * 2
            if len(sound) < HOP:
                raise Empty("too short")
            for first in range(0, len(sound), ROWS_AT_ONCE * HOP):
                starts = np.arange(first, min(len(sound), first + ROWS_AT_ONCE * HOP), HOP)
                samples = sound.read(first - CONTEXT, starts[-1] + HOP)
                padding = 0 if first else CONTEXT, max(0, starts[-1] + HOP - len(sound))
                frames = sliding_window_view(np.pad(samples, padding), CONTEXT + HOP)[::HOP]
                probabilities, *state = run(frames.copy(), *state)
                yield sound.rows(probabilities.reshape(-1, 1), starts, starts + HOP)

        return per_sound(measure)
