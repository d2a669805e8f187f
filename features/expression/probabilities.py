"""`expression`: mini-Xception's probabilities of seven expressions, or its embedding."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ...pipeline import Mapper, Runtime
from ..images.crops import Crops
from ..images.selection import All, Rate
from ..networks.runtime import Blueprint, load_network
from ..networks.weights import Published
from .measure import FaceMeasure

EXPRESSIONS = ("angry", "disgust", "fear", "happy", "sad", "surprise", "neutral")
SIDE = 64


class Expression(FaceMeasure, Mapper):
    kind = "expression"
    published = Published(
        "mini_xception_fer2013.hdf5",
        "https://raw.githubusercontent.com/oarriaga/face_classification/"
        "b861d21b0e76ca5514cdeb5b56a689b7318584f4/trained_models/emotion_models/"
        "fer2013_mini_XCEPTION.102-0.66.hdf5",
        "59534287fdfb125e30a94400296c25ea9f5d706fca93dd8adbbbed916799ea0e",
    )

    output: Literal["probabilities", "embedding"] = "probabilities"

    def inputs(self) -> tuple[Crops]:
        select = Rate(per_second=self.per_second) if self.per_second else All()
        return (Crops(faces=self.faces, select=select, size=SIDE, grey=True, margin=0.05),)

    def columns(self) -> tuple[str, ...] | None:
        return EXPRESSIONS if self.output == "probabilities" else None

    def uses_gpu(self) -> bool:
        return True

    def blueprint(self) -> Blueprint:
        from .mini_xception import MiniXception

        example = np.random.default_rng(0).integers(0, 256, (1, SIDE, SIDE, 1), np.uint8)
        return Blueprint(MiniXception(self.published.fetch().checkpoint[0]), example)

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], np.ndarray]:
        network = load_network([self.kind, self.weight_digests()], self.blueprint, runtime)
        return lambda crops: network.run(np.stack(crops))[self.output == "embedding"]
