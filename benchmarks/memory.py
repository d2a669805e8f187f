"""Peak memory and time of the default recipe on a 2-minute and a 20-minute 720p video."""

import tempfile
from pathlib import Path

from copies import looped
from sides import extracted, parser, recordings, show


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--minutes", type=float, nargs=2, default=[2, 20])
    arguments.add_argument(
        "--face", choices=["speaker"], help="then only face features are extracted"
    )
    options, rows = arguments.parse_args(), []
    source = recordings(options.data, "meld")[-1]
    how = ["--face", options.face, "--features", "faces,face_grid"] if options.face else []
    extracted(source, *how)  # exports the networks, which takes memory of its own
    with tempfile.TemporaryDirectory() as folder:
        for minutes in options.minutes:
            run = extracted(looped(source, Path(folder, f"{minutes}.mkv"), 60 * minutes), *how)
            working = run.printed["seconds"] - run.printed["startup_seconds"]
            rows.append((minutes, run.peak_mb, working))
    ratios = [long / short for short, long in zip(*rows, strict=True)]
    show(("minutes", "peak MB", "seconds after start-up"), [*rows, [f"x{r:.2f}" for r in ratios]])


if __name__ == "__main__":
    main()
