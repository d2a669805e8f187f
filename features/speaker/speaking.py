"""`speaking`: how surely each face of `people` is the one that is heard."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...data_manifests import Clip
from ...pipeline import Row, Rows, Runtime, Scanner, Spec
from ..faces.boxes import sides, squared
from ..faces.people import PERSON, SHOT, People
from ..media.audio import Audio
from ..media.container import has_audio, has_video
from ..media.frame import Frame
from ..media.sound import Sound
from ..media.video import Video
from ..networks.runtime import Blueprint, load_network
from ..networks.weights import Published

RATE, WINDOW, HOP, N_FFT = 16000, 400, 160, 512
BANDS, COEFFICIENTS, LIFTER, EMPHASIS = 26, 13, 22, 0.97
WEIGHTS = Published(
    "lr_asd_ava.pt",
    "https://raw.githubusercontent.com/Junhua-Liao/LR-ASD/"
    "1b6dcd2d8fc2895683de6508ec6294ec47d388ca/weight/pretrain_AVA.model",
    "85e6c77fc981595234790d1e128ebb60352d37726b2445e0ef8891e2512fe9e3",
)
FPS, SIDE, SOUNDS_PER_TICK = 25, 112, 4
WINDOW_SECONDS = 4.0
CROP, LOWER = 0.7, 0.2  # a crop's side and its drop below the box, in the box's longer sides


@cache
def _bank() -> np.ndarray:
    """Triangles whose corners lie on whole bins."""
    mels = np.linspace(0, np.log10(1 + RATE / 2 / 700), BANDS + 2)
    corners = np.floor((N_FFT + 1) * 700 * (10**mels - 1) / RATE)
    bins = np.arange(N_FFT // 2 + 1)
    return np.array([np.interp(bins, corners[n : n + 3], [0, 1, 0]) for n in range(BANDS)]).T


@cache
def _cosines() -> np.ndarray:
    """An orthonormal DCT, liftered. Its first column is not used."""
    order = np.arange(COEFFICIENTS)
    cosines = np.cos(np.pi / BANDS * np.outer(np.arange(BANDS) + 0.5, order)) * (2 / BANDS) ** 0.5
    return cosines * (1 + LIFTER / 2 * np.sin(np.pi * order / LIFTER))


def coefficients(sound: Sound, start: float, count: int) -> np.ndarray:
    """`count` rows of python_speech_features' default MFCC, on which the network was trained."""
    sound = sound.at(RATE)
    first, length = round((start - sound.start) * RATE) - 1, (count - 1) * HOP + WINDOW + 1
    samples, heard = np.zeros(length), sound.read(first, first + length)
    samples[max(0, -first) :][: len(heard)] = 32768 * heard
    frames = sliding_window_view(samples[1:] - EMPHASIS * samples[:-1], WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames, N_FFT)) ** 2 / N_FFT
    least = np.finfo(float).eps
    found = np.log(np.maximum(power @ _bank(), least)) @ _cosines()
    found[:, 0] = np.log(np.maximum(power.sum(1), least))
    return found.astype(np.float32)


class SpeakerNetwork:
    def __init__(self, runtime: Runtime) -> None:
        rows = {"lips": (SIDE, SIDE), "voice": (COEFFICIENTS,), "head": (256,)}

        def blueprint(part: str) -> Blueprint:
            from .lr_asd import load_part

            random, dtype = np.random.default_rng(0), "u1" if part == "lips" else "f4"
            one, other = (random.integers(0, 200, (n, *rows[part])).astype(dtype) for n in (8, 12))
            return Blueprint(load_part(part, WEIGHTS.fetch()), one, other)

        self.lips, self.voice, self.head = (
            load_network(["lr-asd", part, WEIGHTS.sha256], partial(blueprint, part), runtime).run
            for part in rows
        )

    def scores(self, lips: np.ndarray, voice: np.ndarray) -> np.ndarray:
        """For crops at 25 a second, and the embedding of the sound at each."""
        return self.head(np.hstack([voice, self.lips(lips)[0]]))[0]


class Speaking(Scanner):
    """A row for each frame, with a score for each place of `people`. Above 0 is speaking."""

    kind = "speaking"
    default_input = False
    keep = True
    empty = "no face"

    people: People = People()

    def inputs(self) -> tuple[Spec, ...]:
        return Audio(), self.people, Video()

    def weight_digests(self) -> list[str]:
        return WEIGHTS.digests()

    def prepare(self, clips: Sequence[Clip]) -> bool:
        if needed := any(has_video(clip) and has_audio(clip) for clip in clips):
            WEIGHTS.fetch()
        return needed

    def uses_gpu(self) -> bool:
        return True

    def memory(self) -> int:
        return 300

    def load(self, runtime: Runtime) -> Callable[..., Iterator[Rows]]:
        network = SpeakerNetwork(runtime)

        def scan(
            clip: Clip, audio: Iterator[Row], people: Iterator[Row], frames: Iterator[Row]
        ) -> Iterator[Rows]:
            sound = next(audio).value
            pairs = zip(people, frames, strict=True)
            for _, shot in groupby(pairs, key=lambda pair: pair[0].value[0, SHOT]):
                window = _Window()
                for faces, frame in shot:
                    if window.rows and faces.start - window.rows[0].start >= WINDOW_SECONDS:
                        yield window.scored(network, sound)
                        window = _Window()
                    window.add(faces, frame.value)
                yield window.scored(network, sound)

        return scan


class _Window:
    """Some seconds of one shot. Only the crops are held, on the network's own clock of ticks."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.crops: dict[float, dict[int, np.ndarray]] = defaultdict(dict)
        """By person and tick."""

    def _tick(self, time: Any) -> Any:
        return (time - self.rows[0].start) * FPS

    def add(self, faces: Row, frame: Frame) -> None:
        self.rows.append(faces)
        first, last = (math.ceil(self._tick(time) - 0.5) for time in (faces.start, faces.end))
        ticks = range(first, min(last, first + FPS))  # a still picture may show for long
        for face in faces.value[faces.value[:, PERSON] > 0] if ticks else ():
            box = squared(face, CROP) + LOWER * sides(face).max() * np.array([0, 1, 0, 1])
            crop = frame.region(box, SIDE, SIDE, grey=True)
            self.crops[face[PERSON]] |= dict.fromkeys(ticks, crop)

    def scored(self, network: SpeakerNetwork, sound: Sound) -> Rows:
        rows = Rows.stack(self.rows)
        scores = np.zeros(rows.values.shape[:2])
        if self.crops:
            count = 1 + max(map(max, self.crops.values()))
            voice = network.voice(coefficients(sound, rows.start[0], SOUNDS_PER_TICK * count))[0]
            middles = self._tick((rows.start + rows.end) / 2) - 0.5
            for person, crops in self.crops.items():
                found = network.scores(np.stack(list(crops.values())), voice[list(crops)])
                frames, places = np.nonzero(rows.values[..., PERSON] == person)
                scores[frames, places] = np.interp(middles[frames], list(crops), found)
        return Rows(scores, rows.start, rows.end, rows.valid)
