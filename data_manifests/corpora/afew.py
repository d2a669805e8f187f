"""AFEW (Dhall et al. 2012): film clips in a folder for each emotion. Test labels are not public."""

import re
from pathlib import Path

from ..drafts import Draft, finish
from ..media_files import walk
from ..names import SPLIT_NAMES
from .corpus import Corpus, left_out, recordings, shortfall

LAYOUT = "files such as Train/Angry/000046280.avi"
EMOTIONS = ("angry", "disgust", "fear", "happy", "neutral", "sad", "surprise")
CLIPS = {"train": 773, "dev": 383}


def read(root: str) -> Corpus:
    takes: dict[tuple[str, str, str], Draft] = {}
    strangers = []
    for stem, path in recordings(walk(root)):
        folder = Path(path).parent
        label = folder.name.lower()
        # Train, but also Train_AFEW and Val/videos, as the archives unpack.
        above = str(folder.relative_to(Path(root).parent)).lower()
        splits = [SPLIT_NAMES[w] for w in re.split("[^a-z]+", above) if w in SPLIT_NAMES]
        if label in EMOTIONS and splits:
            fields = {"path": path, "label": label, "split": splits[-1], "face": "speaker"}
            takes.setdefault((splits[-1], label, stem), (fields, path))
        else:
            strangers.append(stem)
    clips = finish([takes[take] for take in sorted(takes)])
    notes = left_out(strangers, "not in the folder of a split and an emotion")
    if clips:
        for split, expected in CLIPS.items():
            notes += shortfall(sum(c.split == split for c in clips), expected, f"{split} clips")
    return Corpus(clips, notes)
