"""Aff-Wild2 (Kollias and Zafeiriou 2019): long videos with a label for each frame."""

import re

from ..clip import Clip
from ..errors import check_among
from ..media_files import parts, walk
from .corpus import Corpus, left_out, richest

LAYOUT = "files such as VA_Estimation_Challenge/Train_Set/<video>.txt, and their videos"
OTHER_SIDE = {"left": "right", "right": "left"}
ANNOTATION = re.compile(
    r"/(va|expr)_[^/]*/(train|training|validation)_set/[^/]+\.txt$", re.IGNORECASE
)


def read(root: str, task: str | None = None) -> Corpus:
    """`task` is `va` (valence and arousal; the default where it is there) or `expr` (classes)."""
    check_among(task or "va", ("va", "expr"), "Aff-Wild2 has no task")
    files = list(walk(root))
    tasks: dict[str, dict[str, tuple[str, str]]] = {}
    for path in files:
        if found := ANNOTATION.search(path):
            split = "dev" if found[2].lower() == "validation" else "train"
            tasks.setdefault(found[1].lower(), {})[parts(path)[1]] = (path, split)
    chosen = task or ("va" if "va" in tasks else "expr")
    videos = richest(files)
    clips, unrecorded = [], []
    labelled = {name for names in tasks.values() for name in names} - videos.keys()
    for name, (labels, split) in tasks.get(chosen, {}).items():
        video, _, side = name.rpartition("_")
        if name in videos or side not in ("left", "right"):
            # The bare name beside a `_left` or `_right` twin is the person on the other side.
            twins = [other for twin, other in OTHER_SIDE.items() if f"{name}_{twin}" in labelled]
            video, side = name, twins[0] if len(twins) == 1 else None
        if video in videos:
            clips.append(Clip(name, videos[video], split=split, face=side, frame_labels=labels))
        else:
            unrecorded.append(name)
    used = {clip.path for clip in clips}
    notes = left_out(unrecorded, "labels whose video is missing")
    unlabelled = (name for name, path in videos.items() if path not in used)
    notes += left_out(unlabelled, f"without {chosen} labels")
    if task is None and len(tasks) > 1:
        notes.append("These are the valence and arousal labels. For classes, use --task expr.")
    return Corpus(clips, notes)
