"""`speech_classifier`: the named outputs of an audio classification model from the Hub."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from pydantic import Field

from ...data_manifests import InputError
from ...pipeline import Empty, Row, Runtime
from ..media.audio import per_sound
from ..media.sound import Sound
from ..networks.hub import read_record
from ..networks.runtime import Blueprint, load_network
from ..networks.weights import Weights
from .detection import activity_of
from .encoder import PREPROCESSOR, SpeechModel, preprocessing

# The classes that transformers' AutoModelForAudioClassification builds have these endings.
ARCHITECTURES = ("ForSequenceClassification", "ForAudioClassification")
SHORTEST_SECONDS = 0.1


class SpeechClassifier(SpeechModel):
    """One row for a clip, or one for each of the equal windows into which long sound is cut."""

    kind = "speech_classifier"
    empty = "no speech"
    records = ("config.json", PREPROCESSOR)

    output: Literal["scores", "logits"] = "scores"
    """Scores are what transformers' pipeline gives: probabilities, or a regression's values."""
    seconds: float = Field(default=30.0, ge=1, le=30)
    """The longest window. A model that takes less than this gets windows that it can take."""

    def memory_beside_gpu(self) -> int:
        return 500  # the preprocessor imports transformers and torch in each worker

    def config(self) -> dict[str, Any]:
        config = read_record(self.locate(), "config.json")
        architecture = (config.get("architectures") or ["model with no named architecture"])[0]
        if not architecture.endswith(ARCHITECTURES):
            raise InputError(
                f"{self.model} is a {architecture}, which is not one of transformers' audio "
                "classifiers. Choose one that is, or use this model in `wav2vec2_stats`."
            )
        return config

    def columns(self) -> tuple[str, ...]:
        # transformers leaves the labels out of config.json when they are its default two.
        labels = self.config().get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        return tuple(str(labels[index]) for index in sorted(labels, key=int))

    def load(self, runtime: Runtime) -> Callable[..., Any]:
        from .modules import AudioClassifier, feature_extractor

        weights = self.files()
        extractor, width = feature_extractor(weights), len(self.columns())
        rate, seconds = extractor.sampling_rate, min(self.seconds, _most_seconds(weights))

        def prepared(samples: np.ndarray) -> np.ndarray:
            made = extractor(samples, sampling_rate=rate, return_tensors="np")
            return made[extractor.model_input_names[0]].astype(np.float32)

        def blueprint() -> Blueprint:
            noise = np.random.default_rng(0).normal(0, 0.1, rate).astype(np.float32)
            return Blueprint(AudioClassifier(weights), prepared(noise[::2]), prepared(noise))

        network = load_network([self.kind, self.version, weights.digests()], blueprint, runtime)

        def classify(sound: Sound) -> Iterator[Row]:
            if sound.end - sound.start < SHORTEST_SECONDS:
                raise Empty("too short")
            is_speech, sound = activity_of(sound).is_speech, sound.at(rate)
            count = math.ceil(len(sound) / (seconds * rate))
            edges = np.linspace(0, len(sound), count + 1).astype(int)
            for first, last in pairwise(edges):
                rows = slice(*(len(is_speech) * at // len(sound) for at in (first, last)))
                values, valid = np.zeros(width), bool(is_speech[rows].any())
                if valid:
                    logits, scores = network.run(prepared(sound.read(first, last)))
                    values = (scores if self.output == "scores" else logits)[0]
                yield Row(values, sound.start + first / rate, sound.start + last / rate, valid)

        return per_sound(classify)


def _most_seconds(weights: Weights) -> float:
    """Whisper's and the Audio Spectrogram Transformer's preprocessors cut longer sound off."""
    settings = preprocessing(weights)
    frames_of_10_ms = settings.get("max_length") or math.inf
    return settings.get("chunk_length") or frames_of_10_ms / 100
