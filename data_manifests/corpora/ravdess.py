"""RAVDESS (Livingstone and Russo 2018), with the actor folds of Luna-Jimenez et al. 2021."""

import re

from ..clip import Clip
from ..errors import check_among
from ..media_files import walk
from .corpus import Corpus, left_out, richest, shortfall

LAYOUT = "files such as Actor_05/01-01-03-01-01-02-05.mp4"
NAME = re.compile(r"0[1-3]-0([12])-0([1-8])-0([12])-0([12])-0([12])-(0[1-9]|1[0-9]|2[0-4])")
EMOTIONS = ("neutral", "calm", "happy", "sad", "angry", "fearful", "disgust", "surprised")
STATEMENTS = {"1": "Kids are talking by the door.", "2": "Dogs are sitting by the door."}
TAKES = {"speech": 1440, "song": 1012}
FOLDS = (
    (2, 5, 14, 15, 16),
    (3, 6, 7, 13, 18),
    (10, 11, 12, 19, 20),
    (8, 17, 21, 23, 24),
    (1, 4, 9, 22),
)


def read(root: str, channel: str = "all") -> Corpus:
    check_among(channel, (*TAKES, "all"), "RAVDESS has no channel")
    fold_of = {actor: f"fold{n}" for n, actors in enumerate(FOLDS, 1) for actor in actors}
    takes: dict[str, Clip] = {}
    unrecognised, copies = [], []
    # The first field sorts audio-video before video only before audio only.
    for stem, path in sorted(richest(walk(root)).items()):
        if not (fields := NAME.fullmatch(stem)):
            unrecognised.append(stem)
            continue
        voice, emotion, intensity, statement, repetition, actor = fields.groups()
        voice = "speech" if voice == "1" else "song"
        if channel not in (voice, "all"):
            continue
        if stem[3:] in takes:
            copies.append(stem)
            continue
        takes[stem[3:]] = Clip(
            stem,
            path,
            label=EMOTIONS[int(emotion) - 1],
            speaker=actor,
            split=fold_of[int(actor)],
            text=STATEMENTS[statement],
            extra={
                "sex": "male" if int(actor) % 2 else "female",
                "channel": voice,
                "intensity": "normal" if intensity == "1" else "strong",
                "statement": statement,
                "repetition": repetition,
            },
        )
    notes = left_out(unrecognised, "not named as RAVDESS names its files")
    notes += left_out(copies, "the same take as a richer file")
    voices = [clip.extra["channel"] for clip in takes.values()]
    for voice in dict.fromkeys(voices):
        notes += shortfall(voices.count(voice), TAKES[voice], f"{voice} takes")
    if len(set(voices)) > 1:
        notes.append("Speech and song are both listed. Most published scores use --channel speech.")
    return Corpus([takes[take] for take in sorted(takes)], notes)
