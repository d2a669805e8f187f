"""Features whose clips are text files that say how to behave."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from emofeat.data_manifests import Clip
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.pipeline import Empty, Mapper, Row, Scanner, Spec


class Numbers(Scanner):
    """A row for each number in the file. Words are mishaps; those in `once` happen only once."""

    kind = "numbers"
    reads = ("video",)

    def scan(self, clip):
        for place, word in enumerate(Path(clip.path).read_text().split()):
            if word.endswith("-once"):
                if (marker := Path(f"{clip.path}.seen")).exists():
                    continue
                marker.touch()
            match word.removesuffix("-once"):
                case "crash":
                    os.kill(os.getpid(), signal.SIGSEGV)
                case "hang":
                    time.sleep(60)
                case "unreadable":
                    raise OSError(5, "Input/output error")
                case "empty":
                    raise Empty("nothing here")
                case "grow":
                    Path(clip.path).write_text("1 2 3 4 5")
                case number:
                    yield Row([float(number)], place, place + 1)


class Inverse(Mapper):
    kind = "inverse"
    dtype = "float16"

    of: Spec = Numbers()

    def load(self, runtime):
        def invert(rows):
            BATCHES.append(len(rows))
            return [np.array([1 / float(row[0])]) for row in rows]

        return invert


class Sum(Scanner):
    kind = "sum"

    one: Spec = Numbers()
    other: Spec = Inverse()

    def scan(self, clip, one, other):
        for a, b in zip(one, other, strict=True):
            yield a._replace(value=a.value + b.value)


BATCHES = []


def run(folder, contents, specs, compute):
    clips = []
    for id, content in contents.items():
        if not (path := folder / f"{id}.txt").exists():
            path.write_text(content)
        clips.append(Clip(id, str(path)))
    request = Request(clips, folder / "store", dataset="test", device="cpu")
    return run_extraction(request, lambda plan, _: compute(plan), {s.kind: s for s in specs})


class Words(Scanner):
    """A row for each line, as wide as its words are many."""

    kind = "words"
    reads = ("video",)

    scales: dict[str, float]

    def scan(self, clip):
        for place, line in enumerate(Path(clip.path).read_text().splitlines()):
            yield Row([1.0] * len(line.split()), place, place + 1)
