"""`voice_activity`: where the speech is. Trimming, transcripts, `segment` and `predict` use this.

Silero finds the words, and levels add the sounds around them. Every level is compared only with
others within a few seconds, so one part of a recording has no effect on another.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...pipeline import Empty
from ..media.sound import Sound
from .activity import HOP, RATE, ROWS_AT_ONCE, Speech, blocks_of, silero

# Lengths are in rows of 32 ms, and levels in dB from full scale.
SECOND = round(RATE / HOP)
SYLLABLE = 4  # a sound that is shorter than this is a click or a knock
# By how many times the sound is slowed. Slowed tones and notes also pass for speech, but briefly.
SHORTEST_WORD = {1.0: SYLLABLE, 1.5: 10, 2.0: 10}
BEGINS, ENDS = 0.5, 0.35  # Silero's own thresholds: speech goes on while it is above the second
MUTED_DB, QUIETEST_SPEECH_DB, USUAL_SPEECH_DB = -110, -80, -20
BELOW_SPEECH_DB, ABOVE_BACKGROUND_DB, KNOCK_DECAY_DB = 33, 12, 10
LIP_NOISE_DB = 15  # a click this far below the words comes from the lips, and is no knock
# A sound this far below the loudest word is no edge. An utterance also gets a margin, and the
# span that encoders hear does not, so the span keeps fainter sound.
UTTERANCE_FAINT_DB, SPAN_FAINT_DB = 31, 35
CREST = 3  # how many times a voice's peaks exceed its RMS


def runs(flags: np.ndarray) -> list[range]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [range(first, stop) for first, stop in edges.reshape(-1, 2).tolist()]


def between_pauses(heard: np.ndarray, pause: float) -> list[range]:
    """Stretches of speech with no pause of this many rows in them."""
    spans: list[range] = []
    for run in runs(heard):
        if spans and run.start - spans[-1].stop < pause:
            run = range(spans.pop().start, run.stop)
        spans.append(run)
    return spans


def at_most(span: range, longest: int, probability: np.ndarray) -> Iterator[range]:
    """A long span is cut where speech is least likely, but not near the ends of a part."""
    while len(span) > longest:
        places = span[longest // 4 : min(longest, len(span) - longest // 4)]
        cut = places[int(probability[places].argmin())]
        yield range(span.start, cut)
        span = range(cut, span.stop)
    yield span


class Activity(NamedTuple):
    """Each field has a value for every 32 ms."""

    is_speech: np.ndarray
    """True in words, and in the breaths, whispers and sobs that adjoin them."""
    is_word: np.ndarray
    probability: np.ndarray
    level: np.ndarray


def activity_of(sound: Sound) -> Activity:
    """Computed once for a sound, however many features ask."""
    sound = sound.at(RATE)
    if "activity" not in sound.shared:
        power = np.concatenate([block.var(axis=1) for block in blocks_of(sound)])
        level = 10 * np.log10(power + 1e-12)
        is_word, probability = _words(sound, level)
        is_speech = _with_adjoining_sounds(is_word, level)
        sound.shared["activity"] = Activity(is_speech, is_word, probability, level)
    return sound.shared["activity"]


def stretches(
    heard: np.ndarray, activity: Activity, pause: float, faint_db: float = UTTERANCE_FAINT_DB
) -> Iterator[range]:
    """The runs of `heard` that have a word, joined over shorter pauses than `pause` rows.

    Faint sound bridges a pause, but at an edge it may be a breath or the hiss of a microphone.
    """
    for span in between_pauses(heard, pause):
        if (is_word := activity.is_word[span] & heard[span]).any():
            level = activity.level[span]
            is_loud = level > level[is_word].max() - faint_db
            rows = np.flatnonzero(heard[span] & (is_word | is_loud))
            yield span[rows[0] : rows[-1] + 1]


def speech_span(sound: Sound) -> tuple[int, int]:
    """The samples from the first speech to the last, in a sound at 16 kHz."""
    activity = activity_of(sound)
    if not (spans := list(stretches(activity.is_speech, activity, SECOND, SPAN_FAINT_DB))):
        raise Empty("no speech")
    held = sustained(activity.level)
    # Encoders are sensitive to their first and last frames, so each edge is found to the sample.
    edges = []
    for row, side in ((spans[0][0], 0), (spans[-1][-1], -1)):
        least = held[max(0, row - SECOND) : row + SECOND].max() - BELOW_SPEECH_DB
        first = max(0, (row - 1) * HOP)
        samples = sound.read(first, (row + 2) * HOP)
        loud = np.flatnonzero(abs(samples - samples.mean()) > CREST * 10 ** (least / 20))
        edges.append(first + int(loud[side]) if len(loud) else (row - side) * HOP)
    return max(0, edges[0] - HOP // 2), min(len(sound), edges[1] + HOP // 2)


def sustained(level: np.ndarray) -> np.ndarray:
    """The level without the peaks that are shorter than a syllable."""
    from scipy.ndimage import grey_opening

    return grey_opening(level, SYLLABLE)


def _words(sound: Sound, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in which Silero hears speech, and its probability.

    It hears the sound at one loudness, whatever the microphone's gain. It misses screams, so it
    also hears the sound slowed down, which lowers the pitch.
    """
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    loudness = uniform_filter1d(maximum_filter1d(sustained(level), 4 * SECOND + 1), SECOND)
    gain = 10 ** ((USUAL_SPEECH_DB - np.maximum(loudness, QUIETEST_SPEECH_DB)) / 20)

    def blocks(slowing: float) -> Iterator[np.ndarray]:
        for n, block in enumerate(blocks_of(sound)):
            samples = (block - block.mean()) * gain[n * ROWS_AT_ONCE :][: len(block), None]
            length = int(slowing * samples.size)
            slowed = slowing * np.fft.irfft(np.fft.rfft(samples.clip(-1, 1).ravel()), length)
            yield np.pad(slowed, (0, -length % HOP))

    is_word, probabilities = np.zeros(len(level), bool), []
    for slowing, shortest in SHORTEST_WORD.items():
        middles = slowing * (np.arange(len(level)) + 0.5)
        probabilities.append(silero(blocks(slowing))[middles.astype(int)])
        is_word |= _above_thresholds(probabilities[-1], shortest)
    return is_word, np.max(probabilities, 0)


def _above_thresholds(probability: np.ndarray, shortest: int) -> np.ndarray:
    found = np.zeros(len(probability), bool)
    for run in runs(probability >= ENDS):
        begun = np.maximum.accumulate(probability[run] >= BEGINS)
        found[run] = begun & (begun.sum() >= shortest)
    return found


def _with_adjoining_sounds(is_word: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Silero misses whispers and sobs, so sound within a second of a word counts too.

    It must stand out from the background, be nearly as loud as that word, and be no knock.
    """
    from scipy.ndimage import maximum_filter1d, median_filter

    held = sustained(level)
    nearby = maximum_filter1d(np.where(is_word, held, -np.inf), 2 * SECOND + 1)
    audible = np.isfinite(nearby) & (level > nearby - BELOW_SPEECH_DB)
    # A median over the pauses alone follows the background when music starts or stops.
    pauses = ~is_word & (level > MUTED_DB)
    background = np.where(is_word, -np.inf, np.inf)
    background[pauses] = median_filter(level[pauses], 2 * SECOND + 1)
    found = audible & (level > background + ABOVE_BACKGROUND_DB)
    for run in runs(found):
        peak = level[run].max()
        is_brief = len(run) < SYLLABLE or peak > held[run].max() + KNOCK_DECAY_DB
        is_knock = is_brief and peak > nearby[run].max() - LIP_NOISE_DB
        found[run] = is_word[run].any() or not is_knock
    return found


class VoiceActivity(Speech):
    kind = "voice_activity"

    def columns(self) -> tuple[str, ...]:
        return Activity._fields

    def values(self, sound: Sound) -> np.ndarray:
        return np.column_stack(activity_of(sound))
