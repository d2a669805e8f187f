"""From scores for every face to the one person, or nobody, who holds the turn."""

import numpy as np

from ...pipeline import Rows
from ..faces.people import Shot

THRESHOLD = -0.5  # a face that scores less is not the speaker's
LOWEST_THRESHOLD = -1.25  # in a clip where no face scores well, as in profile
LEAD = 1.0  # of the clip's best face over the threshold
CHANGE_COST = 0.4  # seconds of a score that is 1 higher
IN_SILENCE = 0.1  # how much a score counts where nobody is heard, so that a turn outlasts a pause
LEAST_SPEECH = 0.25  # seconds


def best_path(evidence: np.ndarray, change_cost: float) -> np.ndarray:
    """For rows of evidence, the column at each that gives the greatest total; -1 for none of them.

    None has no evidence, and every change of column costs the same (Viterbi's algorithm).
    """
    evidence = np.column_stack([np.zeros(len(evidence)), evidence])
    total, leaders = np.zeros(evidence.shape[1]), np.zeros(len(evidence), int)
    changed = np.zeros(evidence.shape, bool)
    for row, gains in enumerate(evidence):
        leaders[row] = total.argmax()
        after_change = total[leaders[row]] - change_cost
        changed[row] = after_change > total
        total = np.maximum(total, after_change) + gains
    path, column = np.zeros(len(evidence), int), int(total.argmax())
    for row in reversed(range(len(evidence))):
        path[row] = column
        column = leaders[row] if changed[row, column] else column
    return path - 1


def evidence_by_shot(shots: list[Shot], speaking: Rows) -> list[np.ndarray]:
    """For each shot, (frames, people): above 0 where a face seems to speak."""
    parts = np.split(speaking.values, np.cumsum([len(shot.rows) for shot in shots])[:-1])
    return [shot.by_person(part - THRESHOLD) for shot, part in zip(shots, parts, strict=True)]


def speakers(shots: list[Shot], speaking: Rows, speech: Rows) -> list[np.ndarray]:
    """For each frame of each shot, the person who holds the turn, or -1.

    In a clip with no speech at all, such as one of tears, that is the most prominent person.
    """
    if (speech.end - speech.start)[speech.values[:, 0] > 0.5].sum() < LEAST_SPEECH:
        return [np.full(len(shot.rows), [*shot.cast, -1][0]) for shot in shots]
    each, found = list(zip(shots, evidence_by_shot(shots, speaking), strict=True)), []
    best = max((evidence.sum(0) / shot.seen.sum(0)).max(initial=-np.inf) for shot, evidence in each)
    allowance = np.clip(LEAD - best, 0, THRESHOLD - LOWEST_THRESHOLD)
    for shot, evidence in each:
        start, end = shot.rows.start, shot.rows.end
        heard = np.interp(start + end, speech.start + speech.end, speech.values[:, 0], 0, 0)
        weight = np.maximum(heard, IN_SILENCE) * (end - start)
        found.append(best_path((evidence + allowance * shot.seen) * weight[:, None], CHANGE_COST))
    return found
