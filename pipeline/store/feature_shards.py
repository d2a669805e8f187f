"""All shards of one feature, as one index by clip key."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, repeat
from pathlib import Path
from typing import Any

from ...data_manifests import InputError, paused_gc
from ..files import visible, write_json
from ..graph.feature import Feature
from ..graph.rows import Rows
from .layout import receipts_folder, spec_path
from .shards import DamagedError, Result, Shard, write_shard


@dataclass(frozen=True)
class Coverage:
    """How many clips have a feature. A clip with an empty result counts as stored."""

    key: str
    stored: int
    missing: int
    empty: dict[str, int]
    """The number of empty results for each reason."""


class FeatureShards:
    """The values of one feature, by clip key. The shards are listed once, on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.readable: list[Shard] = []
        self.unreadable: list[DamagedError] = []
        """Reading `index` fills these two lists."""

    def paths(self) -> list[Path]:
        # One listing can miss both a compacted shard and the one that replaces it.
        before, now = None, visible(self.folder, ".h5")
        while now != before:
            before, now = now, visible(self.folder, ".h5")
        return now

    def open_each[Opened](self, open_shard: Callable[[Path], Opened]) -> list[Opened]:
        """Apply `open_shard` to every shard. If one is compacted meanwhile, list them again."""
        open_once = cache(open_shard)
        while True:
            paths = self.paths()
            with suppress(FileNotFoundError):
                return list(map(open_once, paths))
            if broken := [path for path in paths if path.is_symlink() and not path.exists()]:
                raise InputError(f"The shard {broken[0]} is a broken link.")

    @cached_property
    def index(self) -> dict[str, tuple[Shard, int]]:
        """Each clip's shard and entry. If two shards hold a clip, the first by name counts."""
        opened = self.open_each(_shard_or_error)
        self.readable = [shard for shard in opened if isinstance(shard, Shard)]
        self.unreadable = [error for error in opened if isinstance(error, DamagedError)]
        found: dict[str, tuple[Shard, int]] = {}
        with paused_gc():
            for shard in reversed(self.readable):
                found.update(zip(shard.clips, zip(repeat(shard), count()), strict=False))
        return found

    def row_shape(self) -> tuple[int, ...] | None:
        """The shape of a stored row, or None. To be quick, this opens only the first shards."""
        for path in visible(self.folder, ".h5")[:4]:
            with suppress(DamagedError, FileNotFoundError):
                if (shape := Shard(path).layout()[0][2])[0]:
                    return shape[1:]
        return None

    def missing(self) -> list[Shard]:
        """The lost shards, read from their receipts. A shard deleted on purpose has no receipt."""
        receipts = visible(receipts_folder(self.folder), ".json")
        paths = (self.folder / f"{receipt.stem}.h5" for receipt in receipts)
        return [found for p in paths if not p.exists() and (found := Shard.from_receipt(p))]

    @cached_property
    def _gone(self) -> dict[str, Path]:
        return {clip: shard.path for shard in self.missing() for clip in shard.clips}

    def check_absent(self, clip: str) -> None:
        """Raise if a clip that is not in the index may be in a damaged or lost shard."""
        for error in self.unreadable:
            written = Shard.from_receipt(error.path)
            if written is None or clip in written.clips:
                raise error
        if clip in self._gone:
            raise DamagedError(self._gone[clip], "it was stored and is gone")

    def __contains__(self, clip: str) -> bool:
        return clip in self.index

    def coverage(self, clips: Sequence[str]) -> Coverage:
        """Count how many of these clip keys are stored, missing and empty."""
        index = self.index
        lengths = ((shard, shard.index["length"]) for shard in self.readable)
        empty = {shard.clips[at] for shard, length in lengths for at in (length == 0).nonzero()[0]}
        reasons = Counter(Shard.reason(*index[clip]) for clip in clips if clip in empty)
        stored = sum(map(index.__contains__, clips))
        counts = {reason: count for reason, count in reasons.items() if reason}
        return Coverage(self.folder.name, stored, len(clips) - stored, counts)

    def read(self, clip: str) -> Rows:
        while True:
            shard, entry = self.index[clip]
            try:
                return shard.read(entry)
            except FileNotFoundError:  # compacted since we listed; the rows are in another shard
                vars(self).pop("index", None)
                vars(self).pop("_gone", None)

    def get(self, clip: str) -> Rows | None:
        """None if the clip was never stored. Raises DamagedError if its values may be lost."""
        try:
            return self.read(clip)
        except KeyError:
            self.check_absent(clip)
            return None

    def write(
        self,
        feature: Feature,
        results: Mapping[str, Result],
        provenance: Mapping[str, Any] | None = None,
    ) -> Path:
        if not spec_path(self.folder).exists():
            write_json(spec_path(self.folder), feature.to_json(), indent=2)
        return write_shard(self.folder, results, provenance)


def _shard_or_error(path: Path) -> Shard | DamagedError:
    try:
        return Shard(path)
    except DamagedError as error:
        return error
