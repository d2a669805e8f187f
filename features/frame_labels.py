"""`frame_labels`: a corpus's labels for each frame, given those frames' times."""

from collections.abc import Iterator

import numpy as np

from ..data_manifests import Clip, FrameLabels, InputError, read_frame_labels
from ..data_manifests.spacing import ends_of
from ..pipeline import ClipError, Row, Rows, Scanner
from ..pipeline.importing.placing import MOST_OVERRUN
from .media.container import probe
from .media.timeline import INSTANT, STILL_SECONDS, timeline

# Published label files are often a few rows off. Many more, and they are for another video.
MOST_DIFFERENCE = 0.05


class FrameLabelRows(Scanner):
    kind = "frame_labels"
    default_input = False
    version = 3
    dtype = "any"
    reads = ("video", "frame_labels")
    empty = "no labels"

    def scan(self, clip: Clip, /, *inputs: Iterator[Row]) -> Iterator[Rows]:
        if clip.frame_labels is None:
            return
        try:
            labels = read_frame_labels(clip.frame_labels)
        except InputError as error:
            raise ClipError(str(error)) from error
        times = labels.times
        yield _by_frame(clip, labels) if times is None else _by_time(clip, labels, times)


def _by_frame(clip: Clip, labels: FrameLabels) -> Rows:
    times = timeline(clip)
    rows, frames = len(labels.valid), times.positions[-1] + 1
    if abs(rows - frames) > max(5, MOST_DIFFERENCE * frames):
        raise ClipError(f"{clip.frame_labels} has {rows} rows, and its video {frames} frames")
    shown = np.arange(len(times.starts))[times.within(clip)]
    shown = shown[times.positions[shown] < rows]
    own = times.positions[shown]
    return Rows.of(labels.values[own], times.starts[shown], times.ends[shown], labels.valid[own])


def _by_time(clip: Clip, labels: FrameLabels, starts: np.ndarray) -> Rows:
    length = probe(clip.path, clip.fps).duration or np.inf
    if starts[-1] > MOST_OVERRUN * length:
        raise ClipError(
            f"the times of {clip.frame_labels} run to {starts[-1]:g}, and its recording lasts "
            f"{length:.1f} s; write them in seconds"
        )
    ends = ends_of(starts) if len(starts) > 1 else starts + STILL_SECONDS
    own = (starts >= (clip.start or 0) - INSTANT) & (starts < (clip.end or length) - INSTANT)
    return Rows.of(labels.values[own], starts[own], ends[own], labels.valid[own])
