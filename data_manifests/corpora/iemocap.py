"""IEMOCAP (Busso et al. 2008): turns of recorded dialogues, with one session in each fold."""

import re
from pathlib import Path

from ..clip import Clip
from ..errors import check_among
from ..media_files import AUDIO_SUFFIXES, VIDEO_SUFFIXES, parts, walk
from ..tables.reading import read_text
from .corpus import Corpus, left_out, richest, shortfall

LAYOUT = "files such as Session1/dialog/EmoEvaluation/Ses01F_impro01.txt, and their recordings"
TURN = re.compile(
    r"^\[([0-9.]+) - ([0-9.]+)\]\s+((Ses0([1-5])([FM])_\w+)_([FM])[0-9]+)\s+(\w+)\s+"
    r"\[([0-9.]+),\s*([0-9.]+),\s*([0-9.]+)\]",
    re.MULTILINE,
)
SPOKEN = re.compile(r"^(Ses\w+) \[[^\]]*\]:(.*)", re.MULTILINE)
FOUR = {"neu": "neutral", "hap": "happy", "exc": "happy", "sad": "sad", "ang": "angry"}
SIX = {**FOUR, "exc": "excited", "fru": "frustrated"}
ALL = {**SIX, "sur": "surprised", "fea": "fearful", "dis": "disgust", "oth": "other", "xxx": None}
CLASSES = {"4": (FOUR, 5531), "6": (SIX, 7380), "all": (ALL, 10039)}


def read(root: str, classes: int | str = 4) -> Corpus:
    check_among(str(classes), CLASSES, "IEMOCAP has no set of classes")
    labels, expected = CLASSES[str(classes)]
    files = list(walk(root))
    videos = richest(path for path in files if parts(path)[2] in VIDEO_SUFFIXES)
    sounds = richest(path for path in files if parts(path)[2] in AUDIO_SUFFIXES)
    texts = {
        id: words.strip()
        for text in _texts(files, "transcriptions")
        for id, words in SPOKEN.findall(text)
    }
    clips: dict[str, Clip] = {}
    unrecorded, others = [], []
    for text in _texts(files, "emoevaluation"):
        turns = sorted(TURN.findall(text), key=lambda turn: float(turn[0]))
        for index, turn in enumerate(turns):
            start, end, id, dialogue, session, marked, sex, code, *ratings = turn
            if code not in labels:
                others.append(id)
                continue
            video = videos.get(dialogue)
            if not (path := video or sounds.get(id) or sounds.get(dialogue)):
                unrecorded.append(id)
                continue
            is_cut = path == sounds.get(id)
            # The scale is 1 to 5, but a few ratings are half a point beyond it.
            valence, arousal, dominance = (
                round(max(-1.0, min(1.0, (float(rating) - 3) / 2)), 6) for rating in ratings
            )
            clips[id] = Clip(
                id,
                path,
                audio_path=video and sounds.get(dialogue),
                start=None if is_cut else float(start),
                end=None if is_cut else float(end),
                label=labels[code],
                valence=valence,
                arousal=arousal,
                speaker=f"Ses0{session}{sex}",
                split=f"fold{session}",
                text=texts.get(id) or None,
                # The actor in the dialogue's name wears the motion markers and is on the left.
                face=video and ("left" if sex == marked else "right"),
                # Each channel of a dialogue is the microphone of the actor on that side.
                channel=None if is_cut else int(sex != marked),
                extra={
                    "sex": "female" if sex == "F" else "male",
                    "dialogue": dialogue,
                    "turn": str(index),
                    "acting": "improvised" if "impro" in dialogue else "scripted",
                    "dominance": str(dominance),
                },
            )
    notes = shortfall(len(clips), expected, "turns") if clips else []
    notes += left_out(unrecorded, "without a recording")
    notes += left_out(others, f"in none of the classes of --classes {classes}")
    return Corpus(list(clips.values()), notes)


def _texts(files: list[str], folder: str) -> list[str]:
    """Read the text files in folders of this name, and not single raters' files below them."""
    paths = (Path(path) for path in files if path.lower().endswith(".txt"))
    return [read_text(path) for path in paths if path.parent.name.lower() == folder]
