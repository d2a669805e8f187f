"""`transcript`: the manifest's text, else what a local Whisper hears."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from ...data_manifests import Clip, InputError
from ...pipeline import Empty, Row, Runtime, read_json
from ..media.audio import Audio
from ..media.container import has_audio, is_pictures, probe
from ..media.sound import Sound
from ..networks.libraries import transformers_model
from ..speech.activity import HOP
from ..speech.detection import activity_of, speech_span
from ..speech.encoder import RATE, SpeechEncoder, SpeechModel, whisper_input

WINDOW = 30 * RATE
# Given silence or noise, Whisper writes a plausible phrase, but also says that it heard no speech.
NO_SPEECH = 0.6
# Seconds of speech from which Whisper tells the language well, and below which it only guesses.
AMPLE_SPEECH, LEAST_SPEECH = 2.0, 0.8
AROUND_SECONDS = 30  # how much of the recording is heard on each side of a clip with less speech
UNKNOWN_SECONDS = 1.0  # how long a text lasts beside pictures that have no sound


class Transcript(SpeechModel):
    """One row of text, or for long sound one for each stretch of up to 30 seconds."""

    kind = "transcript"
    version = 2
    default_input = False
    dtype = "str"
    reads = ("text",)
    keep = True
    empty = "no speech"
    records = ("config.json", "generation_config.json", "tokenizer.json|vocab.json")

    model: str = "openai/whisper-base"
    language: str | None = None
    """A code such as `en`; by default Whisper tells it from the speech in and around each row."""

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

    def load(self, runtime: Runtime) -> Callable[[Clip, Iterator[Row]], Iterator[Row]]:
        # Loaded at the first clip without text, since many corpora have none.
        whisper = cache(lambda: _Whisper(self, runtime))

        def scan(clip: Clip, audio: Iterator[Row]) -> Iterator[Row]:
            if text := (clip.text or "").strip():
                yield Row(text, *_span(clip, audio))
                return
            sound = next(audio).value.at(RATE)
            for first, last in _stretches(sound):
                language = self.language
                if whisper().is_multilingual and not language:
                    sample = _language_sample(clip, sound, first, last)
                    language = None if sample is None else whisper().language_of(sample)
                if text := whisper().transcribe(sound.read(first, last), language):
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
        if _seconds_of_speech(sound, first, cut):
            yield first, cut
        first = cut
    yield first, last


def _seconds_of_speech(sound: Sound, first: int = 0, last: int | None = None) -> float:
    rows = slice(first // HOP, last and last // HOP + 1)
    return activity_of(sound).is_speech[rows].sum() * HOP / RATE


def _language_sample(clip: Clip, sound: Sound, first: int, last: int) -> np.ndarray | None:
    """The speech nearest to a short stretch, or None if the stretch must tell its own language.

    It comes from the clip's own recording, whose digest is in the clip's key.
    """
    if (own := _seconds_of_speech(sound, first, last)) >= AMPLE_SPEECH:
        return None
    middle = sound.start + (first + last) / 2 / RATE
    if _seconds_of_speech(sound) < AMPLE_SPEECH and (clip.start or clip.end):
        start, end = max(0, sound.start - AROUND_SECONDS), sound.end + AROUND_SECONDS
        around = Clip("", clip.audio_path or clip.path, start=start, end=end)
        around = replace(around, channel=clip.channel, audio_track=clip.audio_track)
        sound = next(Audio().scan(around)).value.at(RATE)
    if (seconds := _seconds_of_speech(sound)) < LEAST_SPEECH:
        raise Empty("too little speech to tell its language; set transcript.language")
    if seconds <= own:
        return None
    starts = HOP * np.flatnonzero(activity_of(sound).is_speech)
    nearest = abs(sound.start + starts / RATE - middle).argsort()[: WINDOW // HOP]
    return np.concatenate([sound.read(start, start + HOP) for start in np.sort(starts[nearest])])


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
        self.is_multilingual = getattr(self.model.generation_config, "is_multilingual", False)

    def _encoded(self, samples: np.ndarray) -> Any:
        import torch
        from transformers.modeling_outputs import BaseModelOutput

        # Unlike its encoder's features, Whisper's decoder only works on a padded window.
        padded = np.pad(samples, (0, WINDOW - len(samples)))
        mel = whisper_input(padded, self.model.config.num_mel_bins)
        states: Any = torch.from_numpy(self.encode(mel[None], itemgetter(slice(-1, None)))[0])
        return BaseModelOutput(states)

    def language_of(self, samples: np.ndarray) -> str:
        (token,) = self.model.detect_language(encoder_outputs=self._encoded(samples)).tolist()
        return self.tokenizer.convert_ids_to_tokens(token)

    def transcribe(self, samples: np.ndarray, language: str | None) -> str:
        import torch

        settings, encoded = self.model.generation_config, self._encoded(samples)
        options = {"language": language, "task": "transcribe"} if self.is_multilingual else {}
        with torch.inference_mode():
            start = torch.tensor([[settings.decoder_start_token_id]])
            logits = self.model(encoder_outputs=encoded, decoder_input_ids=start).logits[0, 0]
            if logits.softmax(0)[settings.no_timestamps_token_id - 1] > NO_SPEECH:
                return ""
            # Nobody speaks 12 tokens a second; this ends a decoder that repeats itself.
            most = 16 + 12 * len(samples) // RATE
            tokens = self.model.generate(encoder_outputs=encoded, max_new_tokens=most, **options)
        return self.tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
