"""Names that people spell or order in several ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NO_VALUE = frozenset(
    ["NA", "N/A", "#N/A", "<NA>", "NaN", "NULL", "na", "n/a", "#n/a", "<na>", "nan", "null"]
)
"""How R, Excel, pandas and databases write an empty cell. `None` is a label, and `Nan` a name."""


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts fold2 before fold10."""
    return [int(p) if n % 2 else p for n, p in enumerate(re.split(r"([0-9]{1,100})", name))]


def name_key(name: str) -> str:
    """Normalise the case, spaces and Unicode form of a label, speaker or id."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def label_key(name: str) -> str:
    """Normalise a label, so that `Happy.` becomes `happy` and `1.0` becomes `1`."""
    return re.sub(r"(?<=[0-9])\.0+$|\.$", "", name_key(name))


@lru_cache(1 << 16)
def person_key(name: str) -> str:
    """Two speaker names are the same person if, and only if, this gives the same text for both.

    It ignores what `label_key` ignores, and the leading zeros of a name that is a number, also
    after a corpus: `Ann` is `ann`, `07` is `7`, and `ravdess/07` is `ravdess/7`.
    """
    return re.sub(r"(^|/)(?=[0-9]+$)0+(?=[0-9])", r"\1", label_key(name))


def spellings(names: Iterable[str], key: Callable[[str], str] = label_key) -> dict[str, str]:
    """Map each name to the most frequent spelling among the names with the same key."""
    counts = Counter(names)
    keys = {name: key(name) for name in counts}
    ranked = sorted(counts, key=lambda name: (counts[name], name == keys[name], name))
    best = {keys[name]: name for name in ranked}
    return {name: best[keys[name]] for name in counts}
