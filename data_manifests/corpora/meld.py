"""MELD (Poria et al. 2019). File names repeat across its splits, so ids include the split."""

import math

from ..clip import Clip
from ..errors import InputError
from ..media_files import parts, stated_length, walk
from ..tables.cells import numbers
from ..tables.reading import read_table
from .corpus import Corpus, left_out, recordings, shortfall, split_of

LAYOUT = "dev_sent_emo.csv with files such as dev_splits_complete/dia0_utt0.mp4"
SECOND_COPY = "final_videos_test"  # begins the names of 132 more files in the test folder
SPLITS = ("train", "dev", "test")
COLUMNS = ("dialogue_id", "utterance_id", "emotion", "speaker", "utterance")
# One release has Windows-1252 punctuation as control characters, such as U+0092 for an apostrophe.
PUNCTUATION = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}


def _best_fit(paths: list[str], seconds: float) -> str | None:
    """Choose among an utterance's files the one whose length is nearest to the table's."""
    if len(paths) < 2:
        return next(iter(paths), None)
    return min(paths, key=lambda path: abs((stated_length(path) or math.inf) - seconds))


def read(root: str) -> Corpus:
    files = list(walk(root))
    found = reversed(recordings(files))
    media = {(split_of(parts(path)[0], root, SPLITS), stem): path for stem, path in found}
    clips, text_alone = [], not media
    notes = ["There are no recordings, so the clips are text alone."] if text_alone else []
    for split in SPLITS:
        tables = [path for path in files if parts(path)[1:] == (f"{split}_sent_emo", ".csv")]
        if not tables:
            notes.append(f"There is no {split}_sent_emo.csv, so no {split} clips.")
            continue
        table = read_table(tables[0], ["dialogue_id"])
        if lacking := set(COLUMNS) - set(table.keys):
            raise InputError(f"{table.path} has no column '{min(lacking)}'. Use MELD's own table.")
        before = len(clips)
        times = numbers(table, ["starttime", "endtime"], ["starttime", "endtime"])
        rows = zip(*map(table.column, table.keys), strict=True)
        for cells, start, end in zip(rows, *times, strict=True):
            row = dict(zip(table.keys, cells, strict=True))
            name = f"dia{row['dialogue_id']}_utt{row['utterance_id']}"
            copies = (media.pop((split, stem), None) for stem in (name, SECOND_COPY + name))
            path = _best_fit(list(filter(None, copies)), end - start)
            if path or (text_alone and row["utterance"]):
                extra = {
                    "dialogue": f"{split}_dia{row['dialogue_id']}",
                    "turn": row["utterance_id"],
                    **{key: row.get(key, "").lower() for key in ("sentiment", "season", "episode")},
                }
                # StartTime and EndTime are places in the episode: each file is already cut.
                clip = Clip(
                    f"{split}_{name}",
                    path or "",
                    label=row["emotion"].lower() or None,
                    speaker=row["speaker"] or None,
                    split=split,
                    face="speaker" if path else None,
                    text=row["utterance"].translate(PUNCTUATION).strip() or None,
                    extra={key: cell for key, cell in extra.items() if cell},
                )
                clips.append(clip)
        notes += shortfall(len(clips) - before, len(table.lines), f"{split} clips")
    notes += left_out((path[len(root) + 1 :] for path in media.values()), "in no split's table")
    if clips:
        notes.append("MELD's official split shares speakers: say so beside results.")
    return Corpus(clips, notes)
