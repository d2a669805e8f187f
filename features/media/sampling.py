"""The sampled frames of a clip: about 10 a second, chosen by their times alone.

Faces are sought only in these, so a run that reads no other frame need not decode them all.
"""

import numpy as np

from .timeline import Timeline

SAMPLES_PER_SECOND = 10
SAMPLES_MULTIPLE = 16  # so that each of the 16 stretches that `crops` takes has a sampled frame


def sampled_frames(times: Timeline, part: slice) -> set[int]:
    """The numbers of the first frames of equal stretches of this part of a recording."""
    starts, ends = times.starts[part], times.ends[part]
    seconds = ends[-1] - starts[0]
    count = SAMPLES_MULTIPLE * max(1, round(seconds * SAMPLES_PER_SECOND / SAMPLES_MULTIPLE))
    stretches = (count * ((starts + ends) / 2 - starts[0]) / seconds).astype(int)
    return set((part.start + np.unique(stretches, return_index=True)[1]).tolist())
