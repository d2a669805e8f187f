"""Every feature by itself, on a 3-second and a 31-second 720p clip: a worker's seconds.

Loading is left out. Networks that are not on the Hugging Face Hub need EMOFEAT_WEIGHTS_DIR or a
connection to their publisher.
"""

import tempfile
from pathlib import Path

from copies import looped
from sides import parser, recordings, show

from emofeat.features.catalogue import BUILT_IN
from emofeat.flows import extract_here

LEFT_OUT = ("image_network", "speech_classifier", "mean", "frame_labels")
VARIANTS = {
    "haar": {"kind": "faces", "detector": "haar"},
    "faster_rcnn": {"kind": "faces", "detector": "faster_rcnn"},
    "keyframes": {"kind": "crops", "select": "keyframes", "steps": ["clahe"]},
    "grey_wolf": {"kind": "crops", "steps": ["grey_wolf"]},
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "names", nargs="*", default=[*(n for n in BUILT_IN if n not in LEFT_OUT), *VARIANTS]
    )
    options, rows = arguments.parse_args(), []
    source = recordings(options.data, "ravdess")[0]
    with tempfile.TemporaryDirectory() as folder:
        paths = [looped(source, Path(folder, f"{n}.mkv"), 3.1 * n) for n in (1, 10)]
        for name in options.names:
            seconds = []
            for path in paths:
                with tempfile.TemporaryDirectory() as store:
                    recipe = {"features": {name: VARIANTS.get(name)}}
                    stages = extract_here(path, store, recipe=recipe, device="cpu").stages
                del stages["load"]
                seconds.append(sum(stages.values()))
            largest = max(stages, key=stages.__getitem__)
            rows.append(
                (name, *seconds, seconds[1] / seconds[0], f"{largest} {stages[largest]:.2f}")
            )
    show(("feature", "3 s", "31 s", "growth", "largest stage"), rows)


if __name__ == "__main__":
    main()
