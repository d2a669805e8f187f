"""A small synthetic corpus: one portrait set in motion, with voices made of harmonics."""

from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from ..data_manifests import Clip, atomic_write

FPS, RATE, SECONDS, WIDTH, HEIGHT = 20, 16_000, 1.2, 320, 240
SPEAKER_PITCHES = (110, 135, 170, 205)
TAKES = 2
VOWELS = np.array([[730, 1090, 2440], [400, 2000, 2550], [570, 840, 2410], [530, 1840, 2480]])
"""The first three formants of each, in Hz."""


@dataclass(frozen=True)
class Manner:
    pitch: float
    """Times the speaker's own; `glide` is in octaves over the clip."""
    glide: float
    syllables: float
    """A second. The head moves at the same pace."""
    loudness: float
    tilt: float
    """Degrees."""
    light: float


MANNERS = {
    "angry": Manner(1.15, 0.0, 5.5, 0.5, 3, 0.9),
    "happy": Manner(1.35, 0.5, 4.0, 0.3, 10, 1.15),
    "sad": Manner(0.85, -0.3, 2.0, 0.1, 5, 0.7),
}


def portrait() -> np.ndarray:
    """Grace Hopper in RGB: a US Navy photograph, in the public domain."""
    path = Path(__file__).with_name("demo_portrait.jpg")
    return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB))


def vowels(hertz: np.ndarray, syllables: float) -> np.ndarray:
    """Changing vowels at this pitch for each sample, which `voice_activity` takes for speech."""
    time = np.arange(len(hertz)) / RATE
    hertz = hertz * 2 ** (0.08 * np.sin(2 * np.pi * syllables * time))
    harmonics = np.arange(1, 30)[:, None]
    frequencies = harmonics * hertz
    strengths = (frequencies < 4000) / harmonics
    for peaks in VOWELS.T:
        formant = np.interp(6 * time, range(len(peaks)), peaks, period=len(peaks))
        strengths /= np.hypot(1 - (frequencies / formant) ** 2, 120 * frequencies / formant**2)
    wave = (strengths * np.sin(2 * np.pi * harmonics * hertz.cumsum() / RATE)).sum(0)
    wave *= np.abs(np.sin(np.pi * syllables * time))
    return wave / np.abs(wave).max()


def _voice(manner: Manner, pitch: float, random: np.random.Generator) -> np.ndarray:
    glide = 2 ** (manner.glide * np.linspace(-0.5, 0.5, round(SECONDS * RATE)))
    wave = vowels(pitch * manner.pitch * random.uniform(0.95, 1.05) * glide, manner.syllables)
    return (manner.loudness * wave + random.normal(0, 0.002, len(wave))).astype(np.float32)


def _write(
    path: Path, face: np.ndarray, manner: Manner, pitch: float, random: np.random.Generator
) -> None:
    with atomic_write(path) as temporary, av.open(temporary, "w", format="mp4") as file:
        video = file.add_stream("mpeg4", FPS, width=WIDTH, height=HEIGHT, bit_rate=1_000_000)
        audio = file.add_stream("aac", RATE, {"aac_coder": "twoloop"}, layout="mono")
        assert isinstance(video, av.VideoStream)
        scale, phase, shift = random.uniform([0.45, 0, -20], [0.55, 6, 20])
        for number in range(round(SECONDS * FPS)):
            swing = np.sin(phase + np.pi * manner.syllables * number / FPS)
            matrix = cv2.getRotationMatrix2D((265, 210), manner.tilt * swing, scale)
            matrix[:, 2] += (WIDTH / 2 - 265 + shift, HEIGHT / 2 - 210 + 4 * swing)
            moved = cv2.warpAffine(face, matrix, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)
            lit = np.asarray(cv2.convertScaleAbs(moved, alpha=manner.light), np.uint8)
            frame = av.VideoFrame.from_ndarray(lit, "rgb24")
            file.mux(video.encode(frame))
        sound = av.AudioFrame.from_ndarray(_voice(manner, pitch, random)[None], "flt", "mono")
        sound.sample_rate, sound.pts = RATE, 0
        file.mux([*video.encode(), *audio.encode(sound), *audio.encode()])


def make_sample(folder: Path) -> list[Clip]:
    """Write the clips that are not yet in this folder. All speakers share the one face."""
    face, clips = portrait(), []
    for speaker, pitch in enumerate(SPEAKER_PITCHES, 1):
        for label, manner in MANNERS.items():
            for take in range(1, TAKES + 1):
                path = folder.absolute() / f"voice{speaker}_{label}_{take}.mp4"
                if not path.exists():
                    _write(path, face, manner, pitch, np.random.default_rng(len(clips)))
                clips.append(Clip(path.stem, str(path), label=label, speaker=f"voice{speaker}"))
    return clips
