"""AFEW-VA (Kossaifi et al. 2017): folders of frames, each with its valence and arousal."""

from pathlib import Path

from ..clip import Clip
from ..frame_labels import read_afew_va
from ..media_files import IMAGE_SUFFIXES, parts, walk
from .corpus import Corpus, left_out, shortfall

LAYOUT = "folders such as 001/ that hold 001.json and 00000.png, 00001.png, ..."
CLIPS = 600
ASSUMED_FPS = 25.0


def read(root: str, fps: float | None = None) -> Corpus:
    files = [(path, *parts(path)) for path in walk(root)]
    with_frames = {folder for _, folder, _, suffix in files if suffix in IMAGE_SUFFIXES}
    clips: dict[str, Clip] = {}
    frameless = []
    for path, folder, stem, suffix in files:
        if suffix != ".json" or stem != Path(folder).name:
            continue
        if folder not in with_frames:
            frameless.append(stem)
            continue
        actor = str(read_afew_va(Path(path)).get("actor") or "").strip()
        rate = float(fps or ASSUMED_FPS)
        clips[stem] = Clip(stem, folder, speaker=actor or None, fps=rate, frame_labels=path)
    notes = left_out(frameless, "without frames")
    if clips:
        notes += shortfall(len(clips), CLIPS, "clips")
        if fps is None:
            notes.append(f"AFEW-VA states no frame rate, so {ASSUMED_FPS:g} is used. See --fps.")
    return Corpus(list(clips.values()), notes)
