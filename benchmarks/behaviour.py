"""Frames a second of the recipe `behaviour`, with one worker on 720p video."""

import tempfile
from pathlib import Path

from copies import looped
from sides import extracted, parser, recordings, show

from emofeat.data_manifests import Clip
from emofeat.features.media.timeline import timeline

HOW = ["--recipe", "behaviour", "--workers", 1]


def main() -> None:
    options, rows = parser(__doc__).parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        meld, ravdess = (recordings(options.data, corpus) for corpus in ("meld", "ravdess"))
        extracted(meld[0], *HOW)  # exports the networks
        for name, paths in {
            "MELD's clips": meld,
            "RAVDESS, one minute": [looped(ravdess[0], Path(folder, "long.mkv"), 60)],
        }.items():
            frames = sum(len(timeline(Clip("", str(path))).starts) for path in paths)
            report = extracted(*paths, *HOW).printed
            working = report["seconds"] - report["startup_seconds"]
            stages = sorted(report["stages"].items(), key=lambda pair: -pair[1])
            slowest = [f"{n} {1000 * s / frames:.1f}" for n, s in stages if n != "load"][:5]
            rows.append((name, frames, frames / working, ", ".join(slowest)))
    show(("video", "frames", "a second, after start-up", "milliseconds a frame"), rows)


if __name__ == "__main__":
    main()
