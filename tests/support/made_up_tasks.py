"""Made-up tasks. A clip's class is a pair of bits: video shows one, and audio the other."""

import numpy as np

from emofeat.data_manifests import Clip
from emofeat.pipeline import Rows
from tests.support.stores import make_store

CLASSES = ("angry", "happy", "neutral", "sad")
MODALITIES = {"face": "video", "voice": "audio"}


def timed(values, seconds):
    edges = np.linspace(0, seconds, len(values) + 1)
    return Rows.of(values, edges[:-1], edges[1:])


def signal(random, bit, rows, shape, dtype=np.float32, strength=1.0):
    """Noise, plus a fixed pattern whose sign is the bit."""
    pattern = np.random.default_rng(shape[-1]).choice([-1, 1], shape[-1])
    values = random.normal(size=(rows, *shape)) + strength * (2 * bit - 1) * pattern
    return (
        (128 + 25 * values).clip(0, 255).astype(dtype)
        if dtype == np.uint8
        else values.astype(dtype)
    )


def clips_of(speakers=6, each=16, prefix="s"):
    return [
        Clip(
            f"{prefix}{speaker}_{n:03}",
            f"/media/{prefix}{speaker}_{n}.mp4",
            label=CLASSES[n % 4],
            valence=n % 4 // 2 - 0.5,
            arousal=n % 2 - 0.5,
            speaker=f"{prefix}{speaker}",
            split="test" if speaker >= speakers - 2 else "train",
            extra={"sex": "fm"[speaker % 2]},
        )
        for speaker in range(speakers)
        for n in range(each)
    ]


def two_bits(clips, layout=None, seed=0):
    """`layout` maps names to the bit shown, rows a second (0 for one row), shape and type."""
    layout = layout or {"face": (0, 4, (12,), np.float16), "voice": (1, 10, (8,), np.float32)}
    random, features = np.random.default_rng(seed), {name: {} for name in layout}
    for clip in clips:
        bits, seconds = divmod(int(clip.id[-3:]) % 4, 2), random.uniform(0.6, 2.4)
        for name, (bit, rate, shape, dtype) in layout.items():
            values = signal(random, bits[bit], max(1, round(rate * seconds)), shape, dtype)
            features[name][clip.id] = timed(values, seconds)
    return features


def two_bit_store(root, clips=None, layout=None, **rest):
    clips = clips or clips_of()
    return make_store(root, clips, two_bits(clips, layout), MODALITIES, **rest)


def frame_store(root, classes=False, speakers=5, each=3):
    """Valence drifts with the face and arousal with the voice. Some frames have no label."""
    random, clips = np.random.default_rng(0), []
    features = {"face": {}, "voice": {}, "frame_labels": {}}
    for n in range(speakers * each):
        speaker, seconds = n // each, random.uniform(20, 30)
        split = "test" if speaker == 0 else "train"
        clips.append(Clip(f"v{n:02}", f"/media/{n}.mp4", speaker=f"s{speaker}", split=split))
        phase = random.uniform(0, 7, 2)

        def course(rate, phase=phase, seconds=seconds):
            count = round(rate * seconds)
            return 0.8 * np.sin((np.arange(count)[:, None] + 0.5) / count * seconds * 0.6 + phase)

        for name, rate, axis, width in (("face", 1, 0, 12), ("voice", 10, 1, 8)):
            level = course(rate)[:, axis, None]
            values = level * np.linspace(-2, 2, width) + 0.3 * random.normal(
                size=(len(level), width)
            )
            features[name][clips[-1].id] = timed(values.astype(np.float32), seconds)
        truth, valid = course(25).astype(np.float32), np.ones(round(25 * seconds), bool)
        valid[100:160] = False
        names = np.array(CLASSES)[2 * (truth[:, 0] > 0) + (truth[:, 1] > 0)]
        rows = timed(names if classes else np.where(valid[:, None], truth, -5), seconds)
        features["frame_labels"][clips[-1].id] = Rows.of(rows.values, rows.start, rows.end, valid)
    return make_store(root, clips, features, MODALITIES)
