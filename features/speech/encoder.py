"""One forward pass of a speech encoder, and the features that share it: `wav2vec2`,
`wav2vec2_stats` and `whisper_stats`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from ...data_manifests import Clip, InputError
from ...pipeline import Empty, Row, Rows, Runtime, Scanner, digest_of
from ..audio.spectra import Framing, mel_bank
from ..media.audio import SoundFeature, per_sound
from ..media.container import has_audio
from ..media.sound import Sound
from ..networks.hub import HubWeights, read_record
from ..networks.pretrained import HubModel
from ..networks.runtime import Blueprint, Network, Precision, load_network
from ..networks.weights import Weights
from .detection import VoiceActivity, speech_span

Layer = int | Literal["conv"]
RATE = 16_000
FAMILIES = ("wav2vec2", "hubert", "wavlm", "whisper")
# Longer sound is taken in windows, each with context on both sides that yields no rows.
WINDOW_SECONDS, CONTEXT_SECONDS = 30, 2
SHORTEST = 400
# transformers 5 saves a processor's settings in the second file.
PREPROCESSOR = "preprocessor_config.json|processor_config.json"


def whisper_input(samples: np.ndarray, bands: int) -> np.ndarray:
    power = Framing(400, 400, 160).power_of(np.pad(samples, 200, "reflect"))[:-1]
    levels = np.log10(np.maximum(power @ mel_bank(RATE, 400, bands, "slaney"), 1e-10))
    return (np.maximum(levels, levels.max() - 8).T + 4) / 4


def preprocessing(weights: Weights | HubWeights) -> dict[str, Any]:
    """The settings of the model's feature extractor, or {} if it was published without any."""
    settings = read_record(weights, PREPROCESSOR)
    return settings.get("feature_extractor", settings)


def _prepared(samples: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    if config["bands"]:
        return whisper_input(samples, config["bands"])[None]
    if not config["do_normalize"]:
        return samples[None]
    return ((samples - samples.mean()) / np.sqrt(samples.var() + np.float32(1e-7)))[None]


@dataclass
class Encoded:
    """What is wanted of one window of frames."""

    frames: Rows
    """Each frame's times, and as its value the sample that it is centred on."""
    values: dict[Layer, np.ndarray]
    """Those layers whose every frame is wanted."""
    speech: np.ndarray
    """The indices of the frames that lie in the speech."""
    moments: np.ndarray
    """(layers, 2, width): each hidden state's mean and variance over those, if they are wanted."""


def _reduced(
    layers: Sequence[Layer], own: slice, speech: list[int], outputs: Sequence[Any]
) -> list[Any]:
    """The chosen layers' frames, then each hidden state's mean and variance over the speech."""
    convolved, *states = (output[0, own] for output in outputs)
    wanted = [convolved if layer == "conv" else states[layer] for layer in layers]
    for heard in (state[speech] for state in states if speech):
        wanted += [mean := heard.mean(0), ((heard - mean) ** 2).mean(0)]
    return wanted


class SpeechModel(HubModel, SoundFeature):
    """A network that hears a clip's sound, and depends on where the speech in it is."""

    def prerequisites(self) -> tuple[VoiceActivity]:
        """It only counts in the key, since `activity_of` computes it within this pass."""
        return (VoiceActivity(),)

    def has_input(self, clip: Clip) -> bool:
        return has_audio(clip)

    def memory(self) -> int:
        return 900 + 2 * self.locate().megabytes()


class SpeechEncoder(SpeechModel):
    """Rows of `Encoded`. Clips are not batched, since padding would change their values."""

    kind = "speech_encoder"
    version = 2
    dtype = None
    records = ("config.json", f"{PREPROCESSOR}?")
    unhashed = (*HubModel.unhashed, "depth", "layers", "moments")

    precision: Precision = "float32"
    trim: bool = False
    depth: int | None = None
    """The deepest hidden state that any feature wants; None for all."""
    layers: frozenset[Layer] = frozenset()
    moments: bool = False
    """What its features want: these layers' frames, and the moments of all."""

    def merged(self, other: Self) -> Self:
        deeper = max(self, other, key=lambda spec: math.inf if spec.depth is None else spec.depth)
        wanted = {"layers": self.layers | other.layers, "moments": self.moments or other.moments}
        return deeper.model_copy(update=wanted)

    def weight_digests(self) -> list[str]:
        """Of the preprocessor's settings, only `do_normalize` changes the values."""
        weights = self.locate()
        digests = weights.digests()[: len(weights.checkpoint) + 1]
        if preprocessing(weights).get("do_normalize", True):
            return digests
        return [*digests, digest_of({"do_normalize": False})]

    def config(self) -> dict[str, Any]:
        weights = self.locate()
        config = read_record(weights, "config.json")
        if config.get("model_type") not in FAMILIES:
            raise InputError(
                f"{self.model} is not a speech encoder of these: {', '.join(FAMILIES)}."
            )
        layers = config.get("encoder_layers") or config["num_hidden_layers"]
        if (self.depth or 0) > layers:
            raise InputError(f"{self.model} has hidden states 0 to {layers}, and no {self.depth}.")
        bands = config["num_mel_bins"] if config["model_type"] == "whisper" else None
        depth = layers if self.depth is None else self.depth
        do_normalize = preprocessing(weights).get("do_normalize", True)
        return config | {"bands": bands, "depth": depth, "do_normalize": do_normalize}

    def prepare(self, clips: Sequence[Clip]) -> bool:
        if any(map(self.has_input, clips)):
            self.config()  # refuses an unsuitable model before its checkpoint is downloaded
        return super().prepare(clips)

    def memory(self) -> int:
        return 500 + self.locate().megabytes()

    def network(self, runtime: Runtime) -> Network:
        config = self.config()

        def blueprint() -> Blueprint:
            from .modules import WaveEncoder, WhisperEncoder

            family = WhisperEncoder if config["bands"] else WaveEncoder
            noise = np.random.default_rng(0).normal(0, 0.1, 9000).astype(np.float32)
            examples = (_prepared(part, config) for part in (noise[:6400], noise))
            return Blueprint(family(self.files(), config["depth"]), next(examples), next(examples))

        identity = [self.kind, self.version, self.weight_digests(), config["depth"]]
        return load_network(identity, blueprint, runtime, self.precision)

    def load(self, runtime: Runtime) -> Callable[..., Any]:
        config, network = self.config(), self.network(runtime)
        bands, layers = config["bands"], list(self.layers)
        hop = 320 if bands else math.prod(config["conv_stride"])

        def encode(sound: Sound) -> Iterator[Row]:
            sound = sound.at(RATE)
            first, last = speech_span(sound) if self.trim else (0, len(sound))
            if last - first < SHORTEST:
                raise Empty("too short")
            spoken = 0, 0
            with suppress(Empty):
                spoken = speech_span(sound) if self.moments else spoken
            for read, kept in _windows(first, last, hop):
                prepared = _prepared(sound.read(read.start, read.stop), config)
                # Whisper centres a frame on its hop; the others start a 400-sample field there.
                starts = read.start + hop * np.arange(_frame_count(prepared.shape[-1], config))
                own = slice(*np.searchsorted(starts, [kept.start, kept.stop]).tolist())
                centres = starts[own] + (0 if bands else SHORTEST // 2)
                frames = sound.rows(centres, centres - hop / 2, centres + hop / 2)
                is_spoken = (centres >= spoken[0]) & (centres < spoken[1])
                speech = np.flatnonzero(frames.valid & is_spoken)
                found = network.run(prepared, partial(_reduced, layers, own, speech.tolist()))
                moments = np.array(found[len(layers) :], float)
                moments = moments.reshape(-1, 2, moments.shape[-1]) if len(speech) else moments
                values = dict(zip(layers, found, strict=False))
                yield Row(Encoded(frames, values, speech, moments), frames.start[0], frames.end[-1])

        return per_sound(encode)


def _frame_count(length: int, config: dict[str, Any]) -> int:
    if config["bands"]:
        return (length + 1) // 2
    for kernel, stride in zip(config["conv_kernel"], config["conv_stride"], strict=True):
        length = (length - kernel) // stride + 1
    return length


def _windows(first: int, last: int, hop: int) -> Iterator[tuple[range, range]]:
    """The samples to encode, and those whose frames to keep, on one grid of frames."""
    longest = WINDOW_SECONDS * RATE // hop * hop
    context = CONTEXT_SECONDS * RATE // hop * hop
    start = first
    while True:
        read = max(first, start - context)
        if last - read <= longest:
            yield range(read, last), range(start, last)
            return
        yield range(read, read + longest), range(start, read + longest - context)
        start = read + longest - context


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
