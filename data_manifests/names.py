"""Names that people spell or order in several ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts fold2 before fold10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


def name_key(name: str) -> str:
    """What two spellings of one label, speaker or id have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the most frequent way of writing it: `happy` for `Happy.`, `1` for `1.0`."""
    counts = Counter(names)
    keys = {name: re.sub(r"(?<=[0-9])\.0$|\.$", "", name_key(name)) for name in counts}
    ranked = sorted(counts, key=lambda name: (counts[name], name == keys[name], name))
    best = {keys[name]: name for name in ranked}
    return {name: best[keys[name]] for name in counts}
