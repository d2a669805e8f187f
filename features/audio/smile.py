"""eGeMAPS and ComParE, through openSMILE."""

import importlib.util
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

import numpy as np

from ...data_manifests import InputError
from ...pipeline import Empty, Rows
from ..media.audio import SoundFeature
from ..media.sound import Sound

RATE = 16_000
# Its longest window is 60 ms; with less than a few of them it gives NaN.
SHORTEST_SECONDS = 0.1


@cache
def _smile(name: str, level: str) -> Any:
    import opensmile

    levels = opensmile.FeatureLevel
    chosen = levels.Functionals if level == "functionals" else levels.LowLevelDescriptors
    return opensmile.Smile(opensmile.FeatureSet[name], chosen)


class OpenSmile(SoundFeature):
    kind = "opensmile"

    set: Literal["eGeMAPSv02", "ComParE_2016"] = "eGeMAPSv02"
    level: Literal["functionals", "frames"] = "functionals"

    def weight_digests(self) -> list[str]:
        if importlib.util.find_spec("opensmile") is None:
            raise InputError(
                f"{self.set} needs openSMILE, whose licence forbids commercial use. "
                "If that suits you, run `pip install opensmile`."
            )
        return []

    def columns(self) -> tuple[str, ...]:
        return tuple(_smile(self.set, self.level).feature_names)

    def measure(self, sound: Sound) -> Iterator[Rows]:
        sound = sound.at(RATE)
        if len(sound) < SHORTEST_SECONDS * RATE:
            raise Empty("too short")
        # Its wrapper multiplies by 32768 and casts, so 1.0 would wrap to the most negative sample.
        samples = np.clip(sound.read(), -1, 32767 / 32768)
        with warnings.catch_warnings(action="ignore"):
            table = _smile(self.set, self.level).process_signal(samples, RATE)
        first, last = (
            RATE * table.index.get_level_values(edge).total_seconds().to_numpy()
            for edge in ("start", "end")
        )
        yield sound.rows(table.to_numpy(), first, last)
