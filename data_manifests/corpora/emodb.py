"""The Berlin Database of Emotional Speech (Burkhardt et al. 2005). It has no official split."""

import re

from ..clip import Clip
from ..media_files import walk
from .corpus import Corpus, left_out, richest, shortfall

LAYOUT = "files such as wav/03a01Fa.wav"
NAME = re.compile(r"([0-9]{2})([ab][0-9]{2})([WLEAFTN])([a-z])")
TAKES = 535
# The initials of the German words.
EMOTIONS = {
    "W": "angry",
    "L": "bored",
    "E": "disgust",
    "A": "fearful",
    "F": "happy",
    "T": "sad",
    "N": "neutral",
}


def read(root: str) -> Corpus:
    clips, unrecognised = [], []
    for stem, path in sorted(richest(walk(root)).items()):
        if fields := NAME.fullmatch(stem):
            speaker, sentence, emotion, take = fields.groups()
            extra = {"sentence": sentence, "take": take}
            clips.append(Clip(stem, path, label=EMOTIONS[emotion], speaker=speaker, extra=extra))
        else:
            unrecognised.append(stem)
    notes = shortfall(len(clips), TAKES, "takes") if clips else []
    return Corpus(clips, notes + left_out(unrecognised, "not named as EmoDB names its files"))
