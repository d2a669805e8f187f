"""What `check` finds by listening to the start of each recording."""

import hashlib
from typing import NamedTuple

import numpy as np

from ..data_manifests import Clip
from ..features.media.container import Probe, is_pictures, open_media
from ..features.media.mixing import SILENT, Mixer, audible, choose_track
from ..pipeline import ClipError

OPENING_SAMPLES = 16_384


class Heard(NamedTuple):
    fingerprint: bytes | None
    """A digest of the samples, which does not depend on the container. None for silence."""
    cancels: bool
    header: Probe
    """Kept so that the file need not be opened twice."""


def listen(clip: Clip, most: float = OPENING_SAMPLES) -> Heard | None:
    """Fingerprint the first `most` non-silent samples. None if no sound can be read."""
    path, mixer = clip.audio_path or clip.path, Mixer(clip.channel)
    digest, count = hashlib.sha256(), 0
    if is_pictures(path):
        return None
    try:
        with open_media(path) as media:
            if media.audio is None:
                return None
            for block in audible(media, choose_track(path, media, clip.audio_track)):
                block = block if clip.channel is None else block[clip.channel : clip.channel + 1]
                mixer.hear(block)
                # Only what is audible counts, since containers pad a track differently.
                samples = block.T[abs(block).max(axis=0, initial=0) > SILENT]
                samples = samples[: int(min(most - count, len(samples)))]
                digest.update((samples * 2**14).round().astype(np.int32).tobytes())
                if (count := count + len(samples)) >= most:
                    break
            return Heard(digest.digest() if count else None, mixer.cancels, media.probe())
    except ClipError, OSError:
        return None
