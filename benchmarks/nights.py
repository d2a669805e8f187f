"""Whether nightly runs slow down with history: each adds two clips to one dataset, with no `gc`.

The first and the last few are timed as whole `emofeat extract` processes. Those between them are
made in this process, which is quicker.
"""

import argparse
import tempfile
import wave
from pathlib import Path
from statistics import median

from sides import emofeat, show

from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.pipeline import Runtime, digests
from emofeat.pipeline.running.units import run_unit

FEATURES = "mfcc,logmel"
TIMED = 5


def record(folder: Path, night: int) -> None:
    for number in (2 * night, 2 * night + 1):
        with wave.open(str(folder / f"{number:05}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(number.to_bytes(4) * 400)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    nights = parser.parse_args().nights
    digests.SETTLED_SECONDS = 0  # a night's files are old by the next night
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "recordings")).mkdir()
        store, whole = Path(name, "store"), []
        request = Request(folder, store, features=FEATURES.split(","), device="cpu")
        for night in range(nights):
            record(folder, night)
            if night < TIMED or night >= nights - TIMED:
                whole.append(
                    emofeat("extract", folder, "--store", store, "--features", FEATURES).seconds
                )
            else:
                run_extraction(request, lambda plan, _: run_unit(plan.unit(plan.jobs), Runtime()))
    first, last = median(whole[:TIMED]), median(whole[TIMED:])
    show(("first nights, seconds", "last nights", "ratio"), [(first, last, last / first)])


if __name__ == "__main__":
    main()
