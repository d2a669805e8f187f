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


def _voice(manner: Manner, pitch: float, random: np.random.Generator) -> np.ndarray:
    time = np.arange(round(SECONDS * RATE)) / RATE
    hertz = (
        pitch
        * manner.pitch
        * random.uniform(0.95, 1.05)
        * 2 ** (manner.glide * (time / SECONDS - 0.5))
    )
    harmonics = np.arange(1, 18)[:, None]
    formants = sum(
        np.exp(-(((harmonics * hertz - peak) / 250) ** 2))
        for peak in random.uniform([400, 1100], [800, 2200])
    )
    wave = (
        (0.3 + formants) / harmonics * np.sin(2 * np.pi * harmonics * hertz.cumsum() / RATE)
    ).sum(0)
    wave *= np.sin(np.pi * manner.syllables * time) ** 2
    noise = random.normal(0, 0.002, len(time))
    return (manner.loudness * wave / np.abs(wave).max() + noise).astype(np.float32)


def _write(
    path: Path, face: np.ndarray, manner: Manner, pitch: float, random: np.random.Generator
) -> None:
    with atomic_write(path) as temporary, av.open(temporary, "w", format="mp4") as file:
        video = file.add_stream("mpeg4", FPS, width=WIDTH, height=HEIGHT, bit_rate=1_000_000)
        audio = file.add_stream("aac", RATE, layout="mono")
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
