"""`segment`: long recordings cut at their pauses into a manifest of utterances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..data_manifests import Clip, InputError, counted, read_sources, some
from ..features.media.container import open_media
from ..features.media.mixing import choose_track
from ..features.speaker.choice import best_path
from ..features.speech.activity import HOP, RATE
from ..features.speech.detection import Activity, at_most, between_pauses, stretches
from ..pipeline import ClipError, Rows, StoredClip, open_store
from .extraction.report import Failure
from .extraction.request import Progress
from .extraction.run import extract_here
from .microphones import own_speech
from .talking_faces import by_face
from .turn_taking import Evidence, Turn, Voice, read_rttm

STEP = HOP / RATE
MARGIN = 0.1  # seconds kept on both sides of the speech
SHORTEST = 0.2
TURN_COST = 0.8  # seconds of evidence that it takes to change speaker without a pause
SOUND = {"voice_activity": None}
FACES = {"people": None, "face_ids": None, "speaking": None}
FEATURES = {None: SOUND, "channels": SOUND, "rttm": SOUND, "faces": SOUND | FACES}


@dataclass(frozen=True)
class Segmentation:
    clips: list[Clip]
    failed: list[Failure]
    notes: list[str]


def segment(
    recordings: Sequence[str | Path],
    *,
    speakers: str | None = None,
    min_pause: float = 0.5,
    max_length: float = 20.0,
    store: str | Path | None = None,
    workers: int | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Segmentation:
    """Find the utterances in files, folders or manifests, each with its `dialogue` and `turn`.

    `speakers` is `channels`, `faces` or `rttm`. A `store` keeps what was measured, so that
    another try with other lengths takes no time.
    """
    if speakers not in FEATURES:
        raise InputError(f"--speakers is channels, faces or rttm, and not '{speakers}'.")
    if not (min_pause >= 0.05 and 1 <= max_length < np.inf):
        raise InputError("--min-pause is 0.05 seconds or more, and --max-length 1 or more.")
    source = read_sources(recordings)
    failed, heard, given = [], {}, {}
    for clip in (replace(clip, frame_labels=None) for clip in source.clips):
        try:
            if speakers == "rttm":
                given[clip.id] = read_rttm(Path(clip.audio_path or clip.path))
            heard[clip.id] = _channels(clip) if speakers == "channels" else [clip]
        except (ClipError, InputError) as error:
            failed.append(Failure(clip.id, str(error)))
    if not heard:
        return Segmentation([], failed, source.notes)
    clips, silent = [], []
    with TemporaryDirectory(prefix="emofeat-") as temporary:
        name, parts = f"segment-{speakers or 'speech'}", [p for own in heard.values() for p in own]
        folder, features = store or temporary, FEATURES[speakers]
        running = {"workers": workers, "device": device, "progress": progress, "prune": True}
        report = extract_here(parts, folder, recipe={"features": features}, dataset=name, **running)
        causes = {failure.id: failure.reason for failure in report.failed}
        stored = open_store(folder, name) if len(causes) < len(parts) else {}
        for clip in (clip for clip in source.clips if clip.id in heard):
            ids = [part.id for part in heard[clip.id]]
            cause = next((causes[id] for id in ids if id in causes), None)
            if cause := cause or stored[ids[0]]["voice_activity"].reason:
                failed.append(Failure(clip.id, cause))
                continue
            rows = stored[ids[0]]["voice_activity"]
            if speakers != "rttm":
                turns = _found_turns([stored[id] for id in ids], speakers, min_pause, max_length)
            elif clip.end is None and any(turn.start > rows.end[-1] for turn in given[clip.id]):
                cause = f"its RTTM file has turns after its end at {rows.end[-1]:.1f} s"
                failed.append(Failure(clip.id, f"{cause}; check that the times are in seconds"))
                continue
            else:
                turns = _given_turns(given[clip.id], rows, min_pause, max_length)
            clips += (own := [_utterance(clip, n, *turn) for n, turn in enumerate(turns)])
            silent += [] if own else [clip.id]
    notes = [*source.notes, *([f"No speech was found in {some(silent)}."] if silent else [])]
    if speakers and (nameless := sum(not clip.speaker for clip in clips)):
        notes.append(f"The speaker of {counted(nameless, 'utterance')} could not be told.")
    return Segmentation(clips, failed, notes)


def _channels(clip: Clip) -> list[Clip]:
    with open_media(path := clip.audio_path or clip.path) as media:
        if media.audio is None:
            raise ClipError("no audio")
        count = media.tracks[choose_track(path, media, clip.audio_track)].cctx.channels
    if count < 2:
        raise ClipError("it has one channel, and --speakers channels needs one for each speaker")
    return [replace(clip, id=f"{clip.id}/channel{n}", channel=n) for n in range(count)]


def _activity(rows: Rows) -> Activity:
    is_speech, is_word, probability, level = rows.values.T
    return Activity(is_speech > 0, is_word > 0, probability, level)


def _found_turns(
    parts: Sequence[StoredClip], speakers: str | None, min_pause: float, max_length: float
) -> list[Turn]:
    """The utterances in a recording, or in all of its channels."""
    clock = parts[0]["voice_activity"]
    channels = [_activity(part["voice_activity"]) for part in parts]
    mixed = Activity(*(np.max(field, 0) for field in zip(*channels, strict=True)))
    if speakers == "channels":
        spans = _by_channel(channels, mixed, min_pause / STEP)
    else:
        evidence = by_face(parts[0], (clock.start + clock.end) / 2) if speakers else {}
        spans = _by_evidence(evidence, mixed, min_pause / STEP)
    turns = [
        Turn(clock.start[part.start], clock.end[part[-1]], voice)
        for span, voice in spans
        for part in at_most(span, int((max_length - 2 * MARGIN) / STEP), mixed.probability)
        if len(part) * STEP >= SHORTEST
    ]
    return _with_margins(sorted(turns, key=lambda turn: turn.start), clock)


def _by_channel(
    channels: Sequence[Activity], mixed: Activity, pause: float
) -> Iterator[tuple[range, Voice | None]]:
    """Yield the speech of each channel's own person, and then the speech of no known speaker."""
    unclaimed = mixed.is_speech.copy()
    for n, own in enumerate(own_speech(channels)):
        for span in stretches(own, channels[n], pause):
            unclaimed[span] = False
            yield span, Voice(f"channel{n}", channel=n)
    for span in between_pauses(unclaimed, pause):
        if (unclaimed[span] & mixed.is_word[span]).sum() * STEP >= SHORTEST:
            yield span, None


def _by_evidence(
    evidence: Evidence, activity: Activity, pause: float
) -> Iterator[tuple[range, Voice | None]]:
    """Yield the stretches of speech, divided where the speaker changes."""
    heard, voices = activity.is_speech, [*evidence, None]
    table = np.reshape(list(evidence.values()), (-1, len(heard))).T * STEP
    for span in stretches(heard, activity, pause):
        spoken = [row for row in span if heard[row]]
        path = best_path(table[spoken], TURN_COST).tolist()
        for voice, pairs in groupby(zip(spoken, path, strict=True), key=lambda pair: pair[1]):
            rows = [row for row, _ in pairs]
            yield range(rows[0], rows[-1] + 1), voices[voice]


def _with_margins(turns: Sequence[Turn], clock: Rows) -> list[Turn]:
    """Widen each turn by a margin, which takes at most half of the gap to its neighbour."""
    starts = np.array([*(turn.start for turn in turns), np.inf])
    ends = np.sort([-np.inf, *(turn.end for turn in turns)])
    widened = []
    for start, end, voice in turns:
        before = (start - ends[ends.searchsorted(start + 1e-6) - 1]) / 2
        after = (starts[starts.searchsorted(end - 1e-6)] - end) / 2
        start = max(start - min(MARGIN, before), clock.start[0])
        widened.append(Turn(start, min(end + min(MARGIN, after), clock.end[-1]), voice))
    return widened


def _given_turns(turns: list[Turn], clock: Rows, min_pause: float, max_length: float) -> list[Turn]:
    """Turns keep their own times, but are joined over short pauses and cut if they are too long."""
    joined: list[Turn] = []
    for start, end, voice in turns:
        start, end = max(start, clock.start[0]), min(end, clock.end[-1])
        if end - start < STEP:
            continue
        if joined and joined[-1].voice == voice and start - joined[-1].end < min_pause:
            earlier = joined.pop()
            start, end = earlier.start, max(earlier.end, end)
        joined.append(Turn(start, end, voice))
    found, probability = [], _activity(clock).probability
    for start, end, voice in joined:
        span = range(clock.end.searchsorted(start, "right"), clock.start.searchsorted(end))
        _, *later = at_most(span, int(max_length / STEP), probability)
        edges = [start, *(clock.start[part.start] for part in later), end]
        found += [Turn(*pair, voice) for pair in pairwise(edges)]
    return sorted(found, key=lambda turn: turn.start)


def _utterance(recording: Clip, turn: int, start: float, end: float, voice: Voice | None) -> Clip:
    """Make an utterance's clip, which keeps all of the recording's columns except its text."""
    clip = replace(
        recording,
        id=f"{recording.id}_{turn:04}",
        start=round(float(start), 3),
        end=round(float(end), 3),
        text=None,
        extra=recording.extra | {"dialogue": recording.id, "turn": str(turn)},
    )
    if voice is None:
        return clip
    channel = clip.channel if voice.channel is None else voice.channel
    speaker = voice.name and f"{recording.id}_{voice.name}"
    face = voice.face(start, end) or clip.face
    return replace(clip, speaker=speaker, face=face, channel=channel)
