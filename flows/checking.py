"""What would go wrong with a dataset, found from the start of each file before any extraction."""

import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any, cast

from ..data_manifests import (
    Clip,
    InputError,
    counted,
    frame_files,
    parts,
    read_frame_labels,
    read_sources,
    some,
)
from ..data_manifests.clip import COLUMNS
from ..data_manifests.media_files import IMAGE_SUFFIXES, is_lfs_pointer
from ..data_manifests.spacing import frame_positions
from ..features.media.container import Probe, probe
from ..pipeline import ClipError
from ..pipeline.digests import digest
from ..pipeline.running.limits import header_threads, usable_cores
from .listening import Heard, listen

FILES_PER_PROCESS = 1000  # starting a process takes as long as opening several hundred files
SHORT_SECONDS = 0.5
LONG_SECONDS = 30.0
LONG_TIMES_MEDIAN = 10
END_SLACK_SECONDS = 0.5
"""Annotations often end a little after their recording does."""
LEAKY_CORPORA = ("meld", "afew", "aff-wild2")
"""These corpora's official splits share speakers, so that is an observation and not a fault."""
OTHER_NAMES = {"emotion": "label", "class": "label", "actor": "speaker", "transcript": "text"}

File = tuple[str, float | None]
"""A path, and the frame rate if it is a folder of images."""


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with some clips, or worth knowing about them."""

    kind: str
    message: str
    clips: list[str]


@dataclass(frozen=True)
class CheckReport:
    """Faults make clips fail or scores too good. Observations do neither."""

    clips: int
    seconds: float
    """The total length of the readable clips, as their headers state it."""
    labels: dict[str, int]
    speakers: dict[str, int]
    splits: dict[str, int]
    faults: list[Finding]
    observations: list[Finding]


def check(sources: Sequence[str | Path]) -> CheckReport:
    """Check manifests, folders or media files. Damage inside a stream shows only in `extract`."""
    source = read_sources(sources)
    clips = source.clips
    files = list(dict.fromkeys(file for clip in clips for file in _files(clip)))
    sounds = {_sound_of(clip): clip for clip in clips if clip.path}
    openings = dict(zip(sounds, _on_all_cores(listen, [*sounds.values()]), strict=True))
    headers = {(path, None): found.header for (path, *_), found in openings.items() if found}
    unopened = [file for file in files if file not in headers]
    probes = dict(zip(unopened, _on_all_cores(_probe, unopened), strict=True)) | headers
    readable = {file: found for file, found in probes.items() if isinstance(found, Probe)}
    usable = [c for c in clips if c.path and all(file in readable for file in _files(c))]
    with ThreadPoolExecutor(header_threads()) as pool:
        content = _contents({path for path, _ in readable}, pool)
    heard = {clip.id: found for clip in usable if (found := openings[_sound_of(clip)])}
    lengths = {clip.id: _length(clip, readable) for clip in usable}
    known = {id: length for id, length in lengths.items() if length is not None}

    faults = [
        *_unreadable(clips, probes),
        *_outside(usable, readable),
        *_duplicates(usable, content),
        *_same_samples(usable, heard, content),
        *_frame_labels(clips),
    ]
    observations = [
        *(Finding("note", note, []) for note in source.notes),
        *_streams(usable, readable),
        *_sound(heard),
        *_frame_gaps(usable),
        *_durations(known),
        *_columns(clips),
    ]
    published = all(clip.extra.get("corpus") in LEAKY_CORPORA for clip in clips)
    (observations if published else faults).extend(_leaks(clips, content))

    def counts(key: str) -> dict[str, int]:
        return dict(Counter(value for clip in clips if (value := getattr(clip, key))).most_common())

    tallies = counts("label"), counts("speaker"), counts("split")
    return CheckReport(len(clips), round(sum(known.values()), 3), *tallies, faults, observations)


def _on_all_cores[Made](work: Callable[[Any], Made], items: Sequence[Any]) -> list[Made]:
    """Processes are used, because opening a file holds Python's lock for most of the time."""
    from joblib import Parallel, delayed

    processes = min(usable_cores(), 1 + len(items) // FILES_PER_PROCESS)
    return cast(list[Made], Parallel(processes)(map(delayed(work), items)))


def _files(clip: Clip) -> list[File]:
    return [(path, fps) for path, fps in ((clip.path, clip.fps), (clip.audio_path, None)) if path]


def _sound_of(clip: Clip) -> tuple[str, int | None, int | None]:
    return clip.audio_path or clip.path, clip.audio_track, clip.channel


def _probe(file: File) -> Probe | tuple[str, str]:
    """A file's header, or the kind of fault and its cause."""
    if not os.path.exists(file[0]):  # noqa: PTH110 - a Path for each of 100,000 clips is too slow
        return "missing", "The file is missing"
    try:
        return probe(*file)
    except (ClipError, OSError) as error:
        if is_lfs_pointer(file[0]):
            return "lfs_pointer", "The file is a Git LFS pointer. Run `git lfs pull`"
        return "unreadable", f"The file cannot be used: {error}".rstrip(".")


def _grouped[Key](clips: Iterable[Clip], key: Callable[[Clip], Key]) -> dict[Key, list[Clip]]:
    groups = defaultdict(list)
    for clip in clips:
        groups[key(clip)].append(clip)
    return groups


def _ids(clips: Iterable[Clip]) -> list[str]:
    return [clip.id for clip in clips]


def _unreadable(
    clips: list[Clip], probes: dict[File, Probe | tuple[str, str]]
) -> Iterator[Finding]:
    causes: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for clip in clips:
        for file in _files(clip):
            if not isinstance(found := probes[file], Probe):
                causes[found].append((clip.id, file[0]))
    for (kind, cause), affected in causes.items():
        paths = dict.fromkeys(path for _, path in affected)
        ids = list(dict.fromkeys(id for id, _ in affected))
        yield Finding(kind, f"{cause} ({some(paths, 1)}).", ids)


def _contents(paths: set[str], pool: ThreadPoolExecutor) -> dict[str, str]:
    """A digest for each file that may equal another. Others are not read."""

    def size(path: Path) -> int:
        return sum(map(size, frame_files(path))) if path.is_dir() else path.stat().st_size

    def opening(path: Path) -> int:
        if path.is_dir():
            return 0
        with path.open("rb") as file:
            return hash(file.read(1 << 16))

    suspects = [Path(path) for path in paths]
    # Uncompressed recordings of one length are all of one size, but they soon differ.
    for mark in (size, opening):
        marks = list(map(mark, suspects))
        counts = Counter(marks)
        suspects = [path for path, own in zip(suspects, marks, strict=True) if counts[own] > 1]
    return dict(zip(map(str, suspects), pool.map(digest, suspects), strict=True))


def _duration(clip: Clip, probes: dict[File, Probe]) -> float | None:
    durations = (probes[file].duration for file in _files(clip))
    return max((seconds for seconds in durations if seconds is not None), default=None)


def _length(clip: Clip, probes: dict[File, Probe]) -> float | None:
    ends = [end for end in (clip.end, _duration(clip, probes)) if end is not None]
    if not ends or parts(clip.path)[2] in IMAGE_SUFFIXES:
        return None
    length = min(ends) - (clip.start or 0)
    return length if length > 0 else None


def _outside(clips: list[Clip], probes: dict[File, Probe]) -> Iterator[Finding]:
    outside = [
        (clip, seconds)
        for clip in clips
        if (clip.start or clip.end) and (seconds := _duration(clip, probes)) is not None
        if (clip.start or 0) >= seconds or (clip.end or 0) > seconds + END_SLACK_SECONDS
    ]
    if outside:
        clip, seconds = outside[0]
        span = f"{clip.start or 0:g} s to " + (f"{clip.end:g} s" if clip.end else "the end")
        yield Finding(
            "segment_outside",
            f"The segment lies outside its file, wholly or in part: '{clip.id}' runs from {span} "
            f"of {seconds:.2f} s. Times are seconds from the start of the file.",
            _ids(clip for clip, _ in outside),
        )


def _duplicates(clips: list[Clip], content: dict[str, str]) -> Iterator[Finding]:
    def what_is_read(clip: Clip) -> Hashable:
        media = [content.get(path, path) for path, _ in _files(clip)]
        return (*media, clip.selection)

    for twins in _grouped(clips, what_is_read).values():
        if len(twins) > 1:
            labels = sorted({clip.label for clip in twins if clip.label})
            clash = f", labelled {some(labels)}" if len(labels) > 1 else ""
            message = f"These are duplicates of one recording{clash}. Keep one."
            yield Finding("duplicate", message, _ids(twins))


def _same_samples(
    clips: list[Clip], heard: dict[str, Heard], content: dict[str, str]
) -> Iterator[Finding]:
    """Different files with one sound, under different speakers."""
    whole_files = (c for c in clips if c.id in heard and c.speaker and not (c.start or c.end))
    for opening, alike in _grouped(whole_files, lambda clip: heard[clip.id].fingerprint).items():
        if opening and len({clip.speaker for clip in alike}) > 1:
            for twins in _grouped(alike, lambda clip: listen(clip, math.inf)).values():
                files = {content.get(path := c.audio_path or c.path, path) for c in twins}
                speakers = sorted({str(clip.speaker) for clip in twins})
                if len(files) > 1 and len(speakers) > 1:
                    message = f"These have the same samples, under the speakers {some(speakers)}."
                    yield Finding("same_samples", f"{message} Keep one.", _ids(twins))


def _sound(heard: dict[str, Heard]) -> Iterator[Finding]:
    if silent := [id for id, found in heard.items() if not found.fingerprint]:
        yield Finding("silent", "The sound track is silent throughout.", silent)
    if cancelling := [id for id, found in heard.items() if found.cancels]:
        message = "One stereo channel is inverted, and is turned back so that they do not cancel."
        yield Finding("cancelling", message, cancelling)


def _frame_gaps(clips: list[Clip]) -> Iterator[Finding]:
    for path, own in _grouped((clip for clip in clips if clip.fps), lambda clip: clip.path).items():
        positions = frame_positions(frame_files(Path(path))) if Path(path).is_dir() else []
        if positions and (absent := positions[-1] + 1 - len(positions)):
            message = f"The numbers of the images in {path} skip {counted(absent, 'frame')}."
            yield Finding("frame_gaps", f"{message} The others keep their times.", _ids(own))


def _frame_labels(clips: list[Clip]) -> Iterator[Finding]:
    for path, labelled in _grouped(clips, lambda clip: clip.frame_labels).items():
        try:
            if path:
                read_frame_labels(path)
        except (InputError, OSError) as error:
            yield Finding("frame_labels", str(error), _ids(labelled))


def _streams(clips: list[Clip], probes: dict[File, Probe]) -> Iterator[Finding]:
    lacking = {
        "video": [clip for clip in clips if not probes[_files(clip)[0]].has_video],
        "audio": [clip for clip in clips if not probes[_files(clip)[-1]].has_audio],
    }
    for stream, without in lacking.items():
        if without:
            message = f"There is no {stream} stream, so {stream} features will be empty."
            yield Finding(f"no_{stream}", message, _ids(without))


def _durations(lengths: dict[str, float]) -> Iterator[Finding]:
    if not lengths:
        return
    if short := [id for id, seconds in lengths.items() if seconds < SHORT_SECONDS]:
        message = f"Shorter than {SHORT_SECONDS} s: some features may be empty."
        yield Finding("short", message, short)
    median = statistics.median_low(lengths.values())
    limit = max(LONG_SECONDS, LONG_TIMES_MEDIAN * median)
    if long := [id for id, seconds in lengths.items() if seconds > limit]:
        message = f"Up to {max(lengths.values()):.0f} s long, where the median is {median:.1f} s."
        yield Finding("long", message, long)


def _columns(clips: list[Clip]) -> Iterator[Finding]:
    used = {key for key in COLUMNS if any(getattr(clip, key) is not None for clip in clips)}
    for key in ("label", "valence", "arousal", "speaker", "split"):
        if key in used and (empty := [clip for clip in clips if getattr(clip, key) is None]):
            yield Finding(f"no_{key}", f"The {key} is empty, though others have one.", _ids(empty))
    unused = [key for key in COLUMNS if key not in used]
    for extra in dict.fromkeys(key for clip in clips for key in clip.extra):
        similar = get_close_matches(extra, unused, 1, 0.8)
        near = [OTHER_NAMES.get(extra), extra.split("_")[0], *similar]
        if meant := next((key for key in near if key in unused), None):
            message = f"The column '{extra}' is kept but not used. If it is '{meant}', name it so."
            yield Finding("column", message, [])


def _leaks(clips: list[Clip], content: dict[str, str]) -> Iterator[Finding]:
    keys: dict[str, Callable[[Clip], Hashable]] = {
        "speaker": lambda clip: clip.speaker,
        "recording": lambda clip: content.get(clip.path, clip.path) or None,
    }
    for what, key in keys.items():
        groups = _grouped((clip for clip in clips if clip.split and key(clip)), key).values()
        shared = [group for group in groups if len({clip.split for clip in group}) > 1]
        if shared:
            names = (g[0].speaker if what == "speaker" else Path(g[0].path).name for g in shared)
            message = f"Splits share {what}s, which flatters scores: {some(names)}."
            yield Finding(f"shared_{what}", message, _ids(chain(*shared)))
