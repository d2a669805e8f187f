"""`transcript`: the manifest's text, else what a local Whisper hears."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from ...data_manifests import Clip, InputError
from ...pipeline import Empty, Row, Runtime, Scanner, read_json
from ..media.audio import Audio
from ..media.container import has_audio, is_pictures, probe
from ..media.sound import Sound
from ..networks.hub import HubWeights, from_hub
from ..networks.libraries import transformers_model
from ..networks.pretrained import Pretrained
from ..networks.weights import Weights
from ..speech.detection import VoiceActivity, speech_span
from ..speech.encoder import RATE, SpeechEncoder, whisper_input

WINDOW = 30 * RATE
# Given silence or noise, Whisper writes a plausible phrase, but also says that it heard no speech.
NO_SPEECH = 0.6
UNKNOWN_SECONDS = 1.0  # how long a text lasts beside pictures that have no sound


class Transcript(Pretrained, Scanner):
    """One row of text, or for long sound one for each stretch of up to 30 seconds."""

    kind = "transcript"
    version = 2
    default_input = False
    dtype = "str"
    reads = ("text",)
    keep = True
    empty = "no speech"

    model: str = "openai/whisper-base"
    language: str | None = None
    """A code such as `en`; by default Whisper decides for each row."""

    def inputs(self) -> tuple[Audio]:
        return (Audio(),)

    def prerequisites(self) -> tuple[VoiceActivity]:
        """It only counts in the key, since `speech_span` computes it within this pass."""
        return (VoiceActivity(),)

    def locate(self) -> Weights | HubWeights:
        records = ("config.json", "generation_config.json", "tokenizer.json|vocab.json")
        return from_hub(self.model, self.model, self.weights, self.revision, records)

    def has_input(self, clip: Clip) -> bool:
        return not (clip.text or "").strip() and has_audio(clip)

    def prepare(self, clips: Sequence[Clip]) -> bool:
        if super().prepare(clips) and self.language:
            codes = read_json(self.files().records[1]).get("lang_to_id", ())
            if f"<|{self.language}|>" not in codes:
                raise InputError(f"transcript.language: {self.model} has no '{self.language}'.")
        return True  # clips with text have rows, and need no weights

    def memory_beside_gpu(self) -> int:
        return self.memory()  # only the encoder runs on the GPU, and each worker holds a decoder

    def memory(self) -> int:
        return 900 + 2 * self.locate().megabytes()

    def load(self, runtime: Runtime) -> Callable[[Clip, Iterator[Row]], Iterator[Row]]:
        # Loaded at the first clip without text, since many corpora have none.
        whisper = cache(lambda: _Whisper(self, runtime))

        def scan(clip: Clip, audio: Iterator[Row]) -> Iterator[Row]:
            if text := (clip.text or "").strip():
                yield Row(text, *_span(clip, audio))
                return
            sound = next(audio).value.at(RATE)
            for first, last in _stretches(sound):
                if text := whisper().transcribe(sound.read(first, last)):
                    yield Row(text, sound.start + first / RATE, sound.start + last / RATE)

        return scan


def _span(clip: Clip, audio: Iterator[Row]) -> tuple[float, float]:
    try:
        row = next(audio)
    except Empty:
        start = clip.start or 0
        length = None if is_pictures(clip.path) else probe(clip.path).duration
        return start, clip.end or length or start + UNKNOWN_SECONDS
    return row.start, row.end


def _stretches(sound: Sound) -> Iterator[tuple[int, int]]:
    """The speech in pieces that fit Whisper, cut at the quietest moment of their last 5 s."""
    first, last = speech_span(sound)
    first, last = max(0, first - RATE // 4), min(len(sound), last + RATE // 4)
    while last - first > WINDOW:
        tail = first + WINDOW - 5 * RATE
        levels = sound.read(tail, first + WINDOW).reshape(-1, RATE // 10).std(axis=1)
        cut = tail + int(levels.argmin()) * (RATE // 10) + RATE // 20
        yield first, cut
        first = cut
    yield first, last


class _Whisper:
    def __init__(self, spec: Transcript, runtime: Runtime) -> None:
        import torch
        import transformers

        torch.set_num_threads(runtime.threads)
        weights = spec.files()
        kind = transformers.WhisperForConditionalGeneration
        self.model: Any = transformers_model(kind, weights)
        self.model.model.encoder.layers = torch.nn.ModuleList()  # the exported encoder does this
        self.model.generation_config = transformers.GenerationConfig.from_pretrained(weights.folder)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(weights.folder)
        encoder = SpeechEncoder(model=spec.model, weights=spec.weights, revision=spec.revision)
        self.encode = encoder.network(runtime).run
        multilingual = getattr(self.model.generation_config, "is_multilingual", False)
        self.options = {"language": spec.language, "task": "transcribe"} if multilingual else {}

    def transcribe(self, samples: np.ndarray) -> str:
        import torch
        from transformers.modeling_outputs import BaseModelOutput

        if not samples.any():
            return ""
        # Unlike its encoder's features, Whisper's decoder only works on a padded window.
        mel = whisper_input(
            np.pad(samples, (0, WINDOW - len(samples))), self.model.config.num_mel_bins
        )
        settings = self.model.generation_config
        states: Any = torch.from_numpy(self.encode(mel[None], itemgetter(slice(-1, None)))[0])
        encoded = BaseModelOutput(states)
        with torch.inference_mode():
            start = torch.tensor([[settings.decoder_start_token_id]])
            logits = self.model(encoder_outputs=encoded, decoder_input_ids=start).logits[0, 0]
            if logits.softmax(0)[settings.no_timestamps_token_id - 1] > NO_SPEECH:
                return ""
            # Nobody speaks 12 tokens a second; this ends a decoder that repeats itself.
            most = 16 + 12 * len(samples) // RATE
            tokens = self.model.generate(
                encoder_outputs=encoded, max_new_tokens=most, **self.options
            )
        return self.tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
