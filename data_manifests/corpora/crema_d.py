"""CREMA-D (Cao et al. 2014). It has no official split."""

import csv
import re
from pathlib import Path

from ..clip import Clip
from ..media_files import is_lfs_pointer, parts, walk
from ..tables.reading import read_table, read_text
from .corpus import Corpus, left_out, richest, shortfall

LAYOUT = "files such as VideoFlash/1001_DFA_ANG_XX.flv"
NAME = re.compile(r"(1[0-9]{3})_([A-Z]{3})_(ANG|DIS|FEA|HAP|NEU|SAD)_(LO|MD|HI|XX?)")
TAKES = 7442
EMOTIONS = {
    "ANG": "angry",
    "DIS": "disgust",
    "FEA": "fearful",
    "HAP": "happy",
    "NEU": "neutral",
    "SAD": "sad",
}
VOICE, BOTH = "1", "3"  # what raters were given, as the first digit of a row of votes
LEVELS = {"LO": "low", "MD": "medium", "HI": "high"}
SENTENCES = {
    "DFA": "Don't forget a jacket.",
    "IEO": "It's eleven o'clock.",
    "IOM": "I'm on my way to the meeting.",
    "ITH": "I think I have a doctor's appointment.",
    "ITS": "I think I've seen this before.",
    "IWL": "I would like a new alarm clock.",
    "IWW": "I wonder what this is about.",
    "MTI": "Maybe tomorrow it will be cold.",
    "TAI": "The airplane is almost full.",
    "TIE": "That is exactly what happened.",
    "TSI": "The surface is slick.",
    "WSI": "We'll stop in a couple of minutes.",
}


def read(root: str) -> Corpus:
    files = list(walk(root))
    actors, votes = _demographics(files), _votes(files)
    takes: dict[str, Clip] = {}
    unrecognised = []
    for stem, path in richest(files).items():
        if not (fields := NAME.fullmatch(stem)):
            unrecognised.append(stem)
            continue
        actor, sentence, emotion, level = fields.groups()
        # One take's level is written X in some folders and XX in others. Richer files come later.
        take = stem + "X" * (level == "X")
        heard_alone = parts(path)[2] in (".wav", ".mp3")
        takes[take] = Clip(
            stem,
            path,
            label=EMOTIONS[emotion],
            speaker=actor,
            text=SENTENCES.get(sentence),
            extra={
                **actors.get(actor, {}),
                "sentence": sentence,
                "intensity": LEVELS.get(level, "unspecified"),
                **votes.get((VOICE if heard_alone else BOTH, take), {}),
            },
        )
    clips = [takes[take] for take in sorted(takes)]
    notes = shortfall(len(clips), TAKES, "takes") if clips else []
    notes += left_out(unrecognised, "not named as CREMA-D names its files")
    if clips and not actors:
        notes.append("There is no VideoDemographics.csv, so no age, sex, race or ethnicity.")
    if pointers := sum(is_lfs_pointer(clip.path) for clip in clips):
        notes.append(f"Git LFS pointers in place of media: {pointers:,}. Run `git lfs pull`.")
    return Corpus(clips, notes)


def _demographics(files: list[str]) -> dict[str, dict[str, str]]:
    for path in files:
        if path.lower().endswith("videodemographics.csv"):
            table = read_table(path, ["actorid"])
            columns = {key: table.column(key) for key in ("sex", "age", "race", "ethnicity")}
            return {
                actor: {key: cells[row].lower() for key, cells in columns.items() if cells[row]}
                for row, actor in enumerate(table.column("actorid"))
            }
    return {}


def _votes(files: list[str]) -> dict[tuple[str, str], dict[str, str]]:
    """Columns such as `votes_angry`, by what raters were given and by take."""
    votes = {}
    for path in (path for path in files if path.lower().endswith("tabulatedvotes.csv")):
        for row in csv.DictReader(read_text(Path(path)).splitlines()):
            take = re.sub("_X$", "_XX", row["fileName"])
            counts = {f"votes_{name}": row[key[0]] for key, name in EMOTIONS.items()}
            votes[row[""][0], take] = counts
    return votes
