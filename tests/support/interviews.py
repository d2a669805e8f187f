"""Conversations joined from real single takes, so that who speaks when is known."""

from functools import cache

import av
import cv2
import numpy as np

from emofeat.data_manifests import Clip
from emofeat.features.media.audio import Audio
from tests.support.recordings import FPS, write

RATE, SIDE = 16000, 320


@cache
def sound_of(path):
    return next(Audio().scan(Clip("", str(path)))).value.at(RATE).read()


@cache
def pictures_of(path):
    """Square, at the rate of made-up recordings."""
    with av.open(path) as file:
        frames = [(f.time, f.to_ndarray(format="rgb24")[:, 280:1000]) for f in file.decode(video=0)]
    times = [time for time, _ in frames]
    chosen = np.searchsorted(times, np.arange(0, times[-1], 1 / FPS))
    return [cv2.resize(frames[n][1], (SIDE, SIDE), interpolation=cv2.INTER_AREA) for n in chosen]


def listening(take, count):
    """The moments before the take's words, forwards and back."""
    still = pictures_of(take)[:12]
    return [(still + still[::-1])[n % 24] for n in range(count)]


def two_shot(left, right, sizes=(1, 1)):
    picture = np.full((SIDE, 2 * SIDE, 3), 255, np.uint8)
    for place, (face, size) in enumerate(zip((left, right), sizes, strict=True)):
        side, margin = round(SIDE * size), round(SIDE * (1 - size) / 2)
        picture[margin:][:side, place * SIDE + margin :][:, :side] = cv2.resize(face, (side, side))
    return picture


def beside_a_silent_face(path, take, side, size):
    """The talking face is on the left (0), on the right (1) or not seen. The other is as it is."""
    talking = pictures_of(take)
    silent = listening(take, len(talking))
    faces, sizes = [silent, silent], [1, 1]
    if side is not None:
        faces[side], sizes[side] = talking, size
        sizes[1 - side] = 1.6 - size
    frames = [two_shot(*pair, sizes) for pair in zip(*faces, strict=True)]
    return write(path, frames, sound_of(take), rate=RATE)


def spoken(samples):
    """The first and last second at which a take is within 30 dB of its loudest."""
    levels = samples[: len(samples) // 320 * 320].reshape(-1, 320).std(1)
    loud = np.flatnonzero(levels > levels.max() / 10 ** (30 / 20))
    return loud[0] * 320 / RATE, (loud[-1] + 1) * 320 / RATE


def interview(path, takes, bleed=None):
    """Two people speak in turn. Gives each utterance's start, end and side.

    With `bleed`, each has a channel, which also hears so much of the other.
    """
    frames, sounds, truth, now = [], [], [], 0.0
    room = np.random.default_rng(0)
    for turn, take in enumerate(takes):
        samples, side = sound_of(take), turn % 2
        if path.suffix == ".mp4":
            talking = pictures_of(take)
            pairs = zip(talking, listening(take, len(talking)), strict=True)
            frames += [two_shot(*pair[:: -1 if side else 1]) for pair in pairs]
            samples = np.resize(samples, len(talking) * RATE // FPS)
        start, end = spoken(samples)
        # Breaths and shuffling outside these times give way to a quiet room, so the times are true.
        outside = np.abs(np.arange(len(samples)) / RATE - (start + end) / 2) > (end - start) / 2
        samples = np.where(outside, room.normal(0, 1e-4, len(samples)), samples)
        truth.append((now + start, now + end, side))
        sounds.append(samples if bleed is None else np.roll([samples, bleed * samples], side, 0))
        now += len(samples) / RATE
    layout = "mono" if bleed is None else "stereo"
    write(path, frames, np.concatenate(sounds, -1), rate=RATE, layout=layout)
    return truth
