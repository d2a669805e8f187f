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
from ..features.speech.utterances import at_most, between_pauses, is_speech, with_fringes
from ..pipeline import ClipError, StoredClip, open_store
from .extraction.report import Failure
from .extraction.request import Progress
from .extraction.run import extract_here
from .talking_faces import by_face
from .turn_taking import Voice, at, by_channel

STEP = HOP / RATE
MARGIN = 0.1  # seconds kept on both sides of the speech
SHORTEST = 0.2
TURN_COST = 0.8  # seconds of evidence that it takes to change speaker without a pause
SOUND = {"speech": None, "level": {"kind": "logmel", "bands": 1, "n_fft": HOP, "hop": HOP // 2}}
FACES = {"people": None, "face_ids": None, "speaking": None}
FEATURES = {None: SOUND, "channels": SOUND, "faces": SOUND | FACES}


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
    """The utterances of files, folders or manifests, each with its `dialogue` and `turn`.

    `speakers` is `channels` or `faces`. A `store` keeps what was measured, so that another try
    with other lengths takes no time.
    """
    if speakers not in FEATURES:
        raise InputError(f"--speakers is channels or faces, and not '{speakers}'.")
    if not (min_pause >= 0.05 and 1 <= max_length < np.inf):
        raise InputError("--min-pause is 0.05 seconds or more, and --max-length 1 or more.")
    source = read_sources([recordings] if isinstance(recordings, str | Path) else recordings)
    failed, heard = [], {}
    for clip in (replace(clip, frame_labels=None) for clip in source.clips):
        try:
            heard[clip.id] = _channels(clip) if speakers == "channels" else [clip]
        except ClipError as error:
            failed.append(Failure(clip.id, str(error)))
    if not heard:
        return Segmentation([], failed, source.notes)
    clips, silent = [], []
    with TemporaryDirectory(prefix="emofeat-") as temporary:
        name, parts = f"segment-{speakers or 'speech'}", [p for own in heard.values() for p in own]
        running = {"workers": workers, "device": device, "progress": progress, "prune": True}
        report = extract_here(
            parts,
            store or temporary,
            recipe={"features": FEATURES[speakers]},
            dataset=name,
            **running,
        )
        causes = {failure.id: failure.reason for failure in report.failed}
        stored = open_store(store or temporary, name) if len(causes) < len(parts) else {}
        for clip in (clip for clip in source.clips if clip.id in heard):
            ids = [part.id for part in heard[clip.id]]
            cause = next((causes[id] for id in ids if id in causes), None)
            if cause := cause or stored[ids[0]]["speech"].reason:
                failed.append(Failure(clip.id, cause))
                continue
            spans = _spans([stored[id] for id in ids], speakers, min_pause, max_length)
            clips += (own := [_utterance(clip, turn, *span) for turn, span in enumerate(spans)])
            silent += [] if own else [clip.id]
    notes = [*source.notes, *([f"No speech was found in {some(silent)}."] if silent else [])]
    if speakers and (nameless := sum(not clip.speaker for clip in clips)):
        notes.append(f"The speaker of {counted(nameless, 'utterance')} could not be told.")
    return Segmentation(clips, failed, notes)


def _channels(clip: Clip) -> list[Clip]:
    with open_media(path := clip.audio_path or clip.path) as media:
        if media.audio is None:
            raise ClipError("no audio")
        count = media.tracks[choose_track(path, media, clip.audio_track)].channels
    if count < 2:
        raise ClipError("it has one channel, and --speakers channels needs one for each speaker")
    return [replace(clip, id=f"{clip.id}/channel{n}", channel=n) for n in range(count)]


def _spans(
    parts: Sequence[StoredClip], speakers: str | None, min_pause: float, max_length: float
) -> list[tuple[float, float, Voice | None]]:
    """Start, end and voice of each utterance, from a recording or from each of its channels."""
    clock = parts[0]["speech"]
    times = (clock.start + clock.end) / 2
    probabilities, levels = (
        [at(part[name], part[name].values[:, 0], times) for part in parts] for name in SOUND
    )
    probability, evidence = np.max(probabilities, 0), {}
    speech = is_speech(probability)
    heard = with_fringes(speech, np.max(levels, 0))
    if speakers:
        evidence = by_channel(levels) if speakers == "channels" else by_face(parts[0], times)
    table = np.reshape(list(evidence.values()), (-1, len(times))).T * heard[:, None] * STEP
    voices, longest = [*evidence, None], int((max_length - 2 * MARGIN) / STEP)
    found = [
        (clock.start[part.start], clock.end[part[-1]], voices[voice])
        for span in between_pauses(heard, min_pause / STEP)
        if speech[span].any()
        for turn, voice in _turns(span, table, heard)
        for part in at_most(turn, longest, probability)
        if len(part) * STEP >= SHORTEST
    ]
    # A margin takes at most half of the gap to the next utterance.
    middles = [(one[1] + other[0]) / 2 for one, other in pairwise(found)]
    limits = pairwise([clock.start[0], *middles, clock.end[-1]])
    return [
        (max(start - MARGIN, low), min(end + MARGIN, high), voice)
        for (start, end, voice), (low, high) in zip(found, limits, strict=False)
    ]


def _turns(span: range, evidence: np.ndarray, heard: np.ndarray) -> Iterator[tuple[range, int]]:
    """A stretch of speech, divided where the speaker changes."""
    spoken = [row for row in span if heard[row]]
    path = best_path(evidence[spoken], TURN_COST).tolist()
    for voice, pairs in groupby(zip(spoken, path, strict=True), key=lambda pair: pair[1]):
        rows = [row for row, _ in pairs]
        yield range(rows[0], rows[-1] + 1), voice


def _utterance(recording: Clip, turn: int, start: float, end: float, voice: Voice | None) -> Clip:
    """The recording's own columns carry over, but for its text."""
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
