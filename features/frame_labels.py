"""`frame_labels`: a corpus's labels for each frame, given those frames' times."""

from collections.abc import Iterator

from ..data_manifests import Clip, InputError, read_frame_labels
from ..pipeline import ClipError, Row, Rows, Scanner
from .media.video import timeline

# Published label files are often a few rows off. Many more, and they are for another video.
MOST_DIFFERENCE = 0.05


class FrameLabelRows(Scanner):
    kind = "frame_labels"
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
        times = timeline(clip)
        rows, frames = len(labels.valid), len(times.starts)
        if abs(rows - frames) > max(5, MOST_DIFFERENCE * frames):
            raise ClipError(f"{clip.frame_labels} has {rows} rows, and its video {frames} frames")
        within = times.within(clip)
        part = slice(within.start, min(within.stop, rows))
        yield Rows.of(labels.values[part], times.starts[part], times.ends[part], labels.valid[part])
