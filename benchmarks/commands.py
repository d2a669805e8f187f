"""Each command on a dataset of the usual size, and of ten times that.

The clips are half a second of noise with made-up labels, and `segment` gets a real clip in a loop.
Each line is timed as a whole process, then again in this one, as a call from Python would cost.
"""

import contextlib
import io
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
import pandas
from copies import looped
from timing import Data, commands, emofeat, recordings, show

from emofeat.cli.app import app as emofeat_app

app = commands(__doc__)
TRAIN = "train --store store --features audio_stats --split speakers:2 --out runs/"
# `@` makes a name differ between the two runs of a line.
LINES = {
    "manifest table": "manifest table theirs.csv --column path=file -o @.csv",
    "check": "check clips.csv",
    "extract": "extract clips.csv --store @ --features prosody,audio_stats",
    "extract, nothing to do": "extract clips.csv --store store",
    "import": "import units.csv --name units_@ --store store",
    "store log": "store log --store store",
    "store restore": "store restore 1 --store store",
    "store copy": "store copy store copy-@",
    "store copy, again": "store copy store copy-@",
    "store export, CSV": "store export --store store -o table-@.csv",
    "store export --every": "store export --store store -o steps-@.parquet --every 0.1",
    "train": TRAIN + "plain",
    "train, numbers": TRAIN + "a --target valence",
    "train, several labels": TRAIN + "a --target tags",
    "train, votes": TRAIN + "a --target votes_*",
    "train --where --map": TRAIN + "a --where turn>=1 --map e1=e0",
    "train --normalise": TRAIN + "a --normalise speaker",
    "train --search": TRAIN + "a --model linear --search c=0.1,1",
    "train --context": TRAIN + "context --context both",
    "compare": "compare runs/plain runs/context",
    "predict -o": "predict runs/plain clips.csv -o answers-@.csv",
    "segment": "segment talk.mkv -o talk-@.csv",
    "segment --speakers faces": "segment talk.mkv -o faces-@.csv --speakers faces",
}


def write_dataset(count: int) -> None:
    random, numbers = np.random.default_rng(0), np.arange(count)
    Path("media").mkdir()
    for number in numbers:
        with wave.open(f"media/{number}.wav", "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(random.integers(-3000, 3000, 8000, np.int16).tobytes())
    table = pandas.DataFrame(
        {
            "id": [f"c{n}" for n in numbers],
            "path": [f"media/{n}.wav" for n in numbers],
            "label": [f"e{n}" for n in random.integers(8, size=count)],
            "speaker": [f"s{n // 60}" for n in numbers],
            "dialogue": [f"d{n // 10}" for n in numbers],
            "turn": numbers % 10,
            "valence": random.uniform(-1, 1, count).round(3),
            "tags": random.choice(["a", "a;b", "b;c"], count),
        }
        | {f"votes_{name}": random.integers(1, 5, count) for name in "abc"}
    )
    table.to_csv("clips.csv", index=False)
    table.rename(columns={"path": "file"}).to_csv("theirs.csv", index=False)
    units = pandas.DataFrame(random.random((count, 17)), table["id"]).add_prefix("AU")
    units.to_csv("units.csv")


def in_this_process(words: list[str]) -> float:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        emofeat_app(["--quiet", *words, "--json"], standalone_mode=False)
    return time.perf_counter() - began


@app.command()
def main(data: Data, clips: int = 1000, only: list[str] | None = None) -> None:
    source = recordings(data.resolve(), "ravdess")[0]
    seconds: dict[str, list[float]] = {name: [] for name in only or LINES}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_dataset(clips * times)
            looped(source, Path("talk.mkv"), 12 * times)
            emofeat(*LINES["extract"].replace("@", "store").split())
            for name in seconds:
                seconds[name] += [
                    emofeat(*LINES[name].replace("@", "first").split()).seconds,
                    in_this_process(LINES[name].replace("@", "second").split()),
                ]
    show(
        ("seconds", "command", "call", "10x: command", "call"),
        [(name, *found) for name, found in seconds.items()],
    )


if __name__ == "__main__":
    app()
