"""`wav2vec2`, `wav2vec2_stats` and `whisper_stats`: what is kept of a speech encoder's pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from ...data_manifests import Clip
from ...pipeline import Row, Rows, Scanner
from ..networks.runtime import Precision
from .encoder import Encoded, SpeechEncoder


class EncoderFeature(Scanner):
    dtype = "float16"
    unhashed = ("weights", "revision")  # the encoder's digests stand for them

    model: str = "facebook/wav2vec2-base-960h"
    """Any Wav2Vec2, HuBERT, WavLM or Whisper model on the Hugging Face Hub."""
    weights: str | None = None
    revision: str | None = None
    precision: Precision = "float32"
    trim: bool = False
    """Cut leading and trailing silence before the encoder hears it."""

    def wanted(self) -> dict[str, Any]:
        """The `depth`, and the `layers` or `moments`, to ask of the encoder."""
        raise NotImplementedError

    def inputs(self) -> tuple[SpeechEncoder]:
        shared = {name: getattr(self, name) for name in EncoderFeature.model_fields}
        return (SpeechEncoder(**shared, **self.wanted()),)


class Wav2Vec2(EncoderFeature):
    kind = "wav2vec2"

    layer: NonNegativeInt | Literal["conv"] = 4
    """A hidden state as transformers numbers them, or the output of the convolutions."""

    def wanted(self) -> dict[str, Any]:
        return {"depth": 0 if self.layer == "conv" else self.layer, "layers": {self.layer}}

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Rows]:
        for row in inputs[0]:
            window: Encoded = row.value
            yield replace(window.frames, values=window.values[self.layer])


class Wav2Vec2Stats(EncoderFeature):
    """One row of (layers, 2 x width): the mean, then the deviation, over the speech."""

    kind = "wav2vec2_stats"
    empty = "no speech"

    layers: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)
    """By default every hidden state."""

    def wanted(self) -> dict[str, Any]:
        return {"depth": max(self.layers) if self.layers else None, "moments": True}

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Row]:
        count, sums, spans = 0, np.zeros(()), []
        for row in inputs[0]:
            window: Encoded = row.value
            if len(speech := window.speech):
                layers = list(self.layers) if self.layers else slice(None)
                mean, variance = window.moments[layers].swapaxes(0, 1)
                sums = sums + len(speech) * np.array([mean, variance + mean * mean])
                count += len(speech)
                spans += [window.frames.start[speech[0]], window.frames.end[speech[-1]]]
        if count:
            mean, square = sums / count
            deviation = np.sqrt(np.maximum(square - mean * mean, 0))
            yield Row(np.hstack([mean, deviation]), spans[0], spans[-1])


class WhisperStats(Wav2Vec2Stats):
    kind = "whisper_stats"

    model: str = "openai/whisper-small"
    trim: bool = True
