"""Who speaks when in a recording, by the faces that talk."""

from dataclasses import dataclass, field

import numpy as np

from ..features.faces.boxes import centres
from ..features.faces.people import NOBODY, Shot, shots
from ..features.speaker.choice import THRESHOLD
from ..pipeline import Rows, StoredClip
from .turn_taking import Evidence, Voice

AGREEMENT = 0.9  # the share of an utterance's frames in which its `face` must be the speaker's
TOGETHER = 0.75  # the share of their frames in which both of a pair are seen


@dataclass(frozen=True, kw_only=True)
class TalkingFace(Voice):
    number: int
    people: Rows = field(compare=False)
    places: np.ndarray = field(compare=False)
    """The face's place in each row of `people`, or NOBODY."""

    def face(self, start: float, end: float) -> str:
        """Find a side or a point by which `extract` follows this face throughout the utterance.

        If there is none, as when the picture cuts to a listener, the result is `speaker`.
        """
        rows = self.people
        part = slice(*np.searchsorted(rows.start, [start, end]))
        own = Rows(rows.values[part], rows.start[part], rows.end[part], rows.valid[part])
        places = self.places[part]
        if not (seen := places != NOBODY).any():
            return "speaker"
        x, y = centres(own.values[seen, places[seen]]).mean(0).clip(0)
        found = list(shots(own))
        sides = [side for side in ("left", "right") if side == self.name]
        for face in (*sides, f"at {x:.0f} {y:.0f}"):
            followed = np.concatenate([shot.places_of(shot.following(face)) for shot in found])
            if (followed == places).mean() >= AGREEMENT:
                return face
        return "speaker"


def _numbers(found: list[Shot], ids: Rows) -> np.ndarray:
    """(frames, places): each face's id, or a negative number for a face that has none.

    The main people of a shot get different negative numbers, so that their turns stay apart.
    """
    parts = np.split(ids.values.astype(int), np.cumsum([len(shot.rows) for shot in found])[:-1])
    for shot, part in zip(found, parts, strict=True):
        for person, places in enumerate(shot.places.T):
            own = np.flatnonzero(places != NOBODY), places[places != NOBODY]
            if person in shot.cast:
                part[own] = np.where(part[own], part[own], -2 - shot.cast.index(person))
            else:
                part[own] = -1
    return np.concatenate(parts)


def _names(people: Rows, numbers: np.ndarray) -> dict[int, str]:
    """Two people who sit side by side are `left` and `right`. Others are `face1`, `face2`, ...,
    in the order in which they appear, and from the left.
    """
    faces = {n: np.nonzero(numbers == n) for n in np.unique(numbers[numbers > 0]).tolist()}
    points = {n: centres(people.values[own]) for n, own in faces.items()}
    arrivals = {n: round(people.start[own[0][0]] - people.start[0]) for n, own in faces.items()}
    order = sorted(faces, key=lambda n: (arrivals[n], points[n][:, 0].mean()))
    if len(order) == 2:
        left, right = sorted(order, key=lambda n: points[n][:, 0].mean())
        both, one, other = np.intersect1d(faces[left][0], faces[right][0], return_indices=True)
        across, down = (points[right][other] - points[left][one]).T
        is_pair = len(both) > TOGETHER * max(map(len, points.values()))
        if is_pair and (across > abs(down)).all():
            return {left: "left", right: "right"}
    return {n: f"face{position}" for position, n in enumerate(order, 1)}


def by_face(clip: StoredClip, times: np.ndarray) -> Evidence:
    if not len(speaking := clip["speaking"]):
        return {}
    people, evidence = clip["people"], {}
    numbers = _numbers(list(shots(people)), clip["face_ids"])
    names, middles = _names(people, numbers), (people.start + people.end) / 2
    for number in np.unique(numbers[numbers != 0]).tolist():
        is_own = numbers == number
        best = np.where(is_own, speaking.values, -np.inf).argmax(1)
        seen, scores = is_own.any(1), speaking.values[np.arange(len(best)), best] - THRESHOLD
        places = np.where(seen, best, NOBODY)
        voice = TalkingFace(names.get(number), number=number, people=people, places=places)
        evidence[voice] = np.nan_to_num(np.interp(times, middles, np.where(seen, scores, np.nan)))
    return evidence
