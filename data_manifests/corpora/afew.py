"""AFEW (Dhall et al. 2012): film clips in a folder for each emotion. Test labels are not public."""

from ..drafts import Draft, finish
from ..media_files import parts, walk
from ..names import SPLIT_NAMES
from .corpus import Corpus, left_out, recordings, shortfall, split_of

LAYOUT = "files such as Train/Angry/000046280.avi"
EMOTIONS = ("angry", "disgust", "fear", "happy", "neutral", "sad", "surprise")
CLIPS = {"train": 773, "dev": 383}


def read(root: str) -> Corpus:
    takes: dict[tuple[str, str, str], Draft] = {}
    unrecognised = []
    for stem, path in recordings(walk(root)):
        folder = parts(path)[0]
        label = folder.rpartition("/")[2].lower()
        split = SPLIT_NAMES.get(split_of(folder, root, tuple(SPLIT_NAMES)))
        if label in EMOTIONS and split:
            fields = {"path": path, "label": label, "split": split, "face": "speaker"}
            takes.setdefault((split, label, stem), (fields, path))
        else:
            unrecognised.append(stem)
    clips = finish([takes[take] for take in sorted(takes)])
    notes = left_out(unrecognised, "not in the folder of a split and an emotion")
    if clips:
        for split, expected in CLIPS.items():
            notes += shortfall(sum(c.split == split for c in clips), expected, f"{split} clips")
    return Corpus(clips, notes)
