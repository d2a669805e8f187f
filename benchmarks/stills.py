"""Face features on FER2013's stills, through `emofeat extract` and `emofeat train`.

The images are already cropped to the face, and name no person. The private test set is scored.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import yaml
from sides import emofeat, parser, show


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("features", nargs="*", default=["face_grid", "resnet50"])
    options = arguments.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        np.load(options.data / "faces/fer2013.npz") as stills,
    ):
        scratch = Path(name)
        columns = (stills[column] for column in ("image", "label", "split", "id"))
        for image, label, split, id in zip(*columns, strict=True):
            path = scratch / "fer2013" / str(split) / str(label) / f"{id}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), image)
        recipe = {"faces": {"detector": "cropped"}, **dict.fromkeys(options.features)}
        (scratch / "recipe.yaml").write_text(yaml.safe_dump({"features": recipe}))
        store = ("--store", scratch / "store")
        emofeat("extract", scratch / "fer2013", *store, "--recipe", scratch / "recipe.yaml")
        rows = []
        for feature in options.features:
            how = ("--out", scratch / feature, "--features", feature, "--split", "official")
            run = emofeat("train", *store, *how)
            scores = run.printed["accuracy"], *run.printed["intervals"]["accuracy"]
            rows.append((feature, *(100 * score for score in scores), run.seconds))
    show(("feature", "accuracy", "from", "to", "seconds to train"), rows)


if __name__ == "__main__":
    main()
