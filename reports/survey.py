"""What a dataset holds: coverage, and how much face and sound each clip has."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data_manifests import with_distinct_speakers
from ..pipeline import DamagedError, Feature, Rows, StoredClip, StoredDataset, clip_key
from ..pipeline.store.feature_shards import FeatureShards

ABSENT, DAMAGED = "not extracted", "damaged"
SILENCE = -100.0  # dB
# Kinds of feature that tell how loud a clip is, best first.
LOUDNESS = ("prosody", "audio_stats", "spectrogram", "mfcc")


def track_of(feature: Feature) -> Feature | None:
    """Find the face track behind a feature. A track is stored even if no feature name has it."""
    if feature.kind == "faces":
        return feature
    for key, reads in feature.kept.items():
        if key.startswith("faces-"):
            recipe = next(nested(feature.recipe, "faces"), {})
            return Feature(key, tuple(reads), "video", None, dict(recipe), {})
    return None


def tracks(features: Mapping[str, Feature]) -> dict[str, Feature]:
    """List each face track once, under the name of a feature that uses it.

    Tracks from a detector come first. Among them, tracks with a name of their own come first.
    """

    def rank(name: str) -> tuple[bool, bool]:
        entry = next(nested(features[name].recipe, "faces"), {})
        return entry.get("detector") in ("frame", "cropped"), features[name].kind != "faces"

    found: dict[str, tuple[str, Feature]] = {}
    for name in sorted(features, key=rank):
        if track := track_of(features[name]):
            found.setdefault(track.key, (name, track))
    return dict(found.values())


def nested(recipe: Mapping[str, Any], kind: str) -> Iterator[Mapping[str, Any]]:
    """Yield the entries of this kind within a recipe entry, including that entry itself."""
    if recipe.get("kind") == kind:
        yield recipe
    for value in recipe.values():
        if isinstance(value, Mapping):
            yield from nested(value, kind)


class Extent(NamedTuple):
    """The size and type of one clip's values, as the shard's index gives them."""

    rows: int
    reason: str | None
    shape: tuple[int, ...] = ()
    dtype: np.dtype = np.dtype(np.float32)

    @property
    def size(self) -> int:
        """In bytes."""
        return self.rows * math.prod(self.shape) * self.dtype.itemsize

    @property
    def row(self) -> str:
        if not self.rows or self.dtype.kind == "S":
            return "text" if self.rows else ""
        return f"{'x'.join(map(str, self.shape)) or 1} {self.dtype}"


class Reader:
    """Reads values for a page. A damaged shard is recorded in `damage`, and raises no error."""

    def __init__(self, dataset: StoredDataset) -> None:
        self.dataset = dataset
        self.damage: dict[str, str] = {}
        """A message for each damaged shard."""
        self._keys: dict[tuple[object, ...], str] = {}

    def _find(self, feature: Feature, clip: StoredClip) -> tuple[FeatureShards, str]:
        asked = (feature.reads, clip.record.id)
        if asked not in self._keys:
            self._keys[asked] = clip_key(feature.reads, clip.record, clip.digests)
        shards, key = self.dataset.store.shards(feature.key), self._keys[asked]
        older = (self._find(earlier, clip) for earlier in feature.earlier if key not in shards)
        return next((found for found in older if found[1] in found[0]), (shards, key))

    def _damaged(self, error: DamagedError) -> str:
        self.damage.setdefault(str(error.path), str(error))
        return DAMAGED

    def extent(self, feature: Feature, clip: StoredClip) -> Extent:
        shards, key = self._find(feature, clip)
        try:
            if key not in shards:
                shards.check_absent(key)
                return Extent(0, ABSENT)
            shard, entry = shards.index[key]
            if not (length := shard.length(entry)):
                return Extent(0, shard.reason(entry) or "empty")
            _, dtype, shape = shard.layout()[0]
            return Extent(length, None, shape[1:], dtype)
        except DamagedError as error:
            return Extent(0, self._damaged(error))
        except FileNotFoundError:  # compacted meanwhile; reading finds where the rows went
            self.rows(feature, clip)
            return self.extent(feature, clip)

    def rows(self, feature: Feature, clip: StoredClip) -> Rows:
        shards, key = self._find(feature, clip)
        try:
            rows = shards.get(key)
        except DamagedError as error:
            return Rows.empty(self._damaged(error))
        return Rows.empty(ABSENT) if rows is None else rows


@dataclass(frozen=True)
class FeatureSummary:
    """How many clips have a feature, and why the others do not."""

    modality: str | None
    row: str
    """The shape and type of one row."""
    clips: int
    lacking: dict[str, int]
    bytes: int

    @classmethod
    def of(cls, feature: Feature, extents: list[Extent]) -> FeatureSummary:
        filled = [extent for extent in extents if extent.rows]
        lacking = Counter(str(extent.reason) for extent in extents if not extent.rows)
        row, size = filled[0].row if filled else "", sum(extent.size for extent in filled)
        return cls(feature.modality, row, len(filled), dict(lacking.most_common()), size)


class Amount(NamedTuple):
    """How much face or sound a clip has. Sorts with the least first."""

    value: float
    id: str
    reason: str | None = None


def face_share(rows: Rows) -> float:
    """Measure the share of a clip's time with a face. Frames may differ in length."""
    seconds = rows.end - rows.start
    return float(seconds @ rows.valid / (seconds.sum() or 1))


def level(feature: Feature, rows: Rows) -> float:
    """Mean power in dB. From `prosody` and `audio_stats`, 0 is full scale."""
    values = rows.values[:: 1 + len(rows) // 128]
    columns = feature.columns or ()
    if feature.kind == "spectrogram":
        power = np.exp(values * (math.log(10) / 10))
    elif feature.kind == "mfcc":  # the first coefficient is the bands' mean, scaled
        power = 10 ** (values[:, 0] / math.sqrt(feature.recipe["bands"]) / 10)
    else:
        power = values[:, columns.index("rms" if "rms" in columns else "rms_mean")] ** 2
    return max(10 * math.log10(float(power.sum()) / power.size + 1e-30), SILENCE)


class Survey:
    """One pass over the index of every feature, and over the values of two small ones."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.features = reader, reader.dataset.features
        self.clips = list(reader.dataset.values())
        self.records = with_distinct_speakers([clip.record for clip in self.clips])
        self.extents = {
            name: [reader.extent(feature, clip) for clip in self.clips]
            for name, feature in self.features.items()
        }
        self.coverage = {n: FeatureSummary.of(f, self.extents[n]) for n, f in self.features.items()}
        self.spans: dict[str, tuple[float, float]] = {}
        self.faces = sorted(self._faces())
        self.sound_from: str | None = None
        self.sound = sorted(self._sound())
        self.seconds = self._seconds()

    def _read(self, feature: Feature, clips: Iterable[StoredClip]) -> Iterator[tuple[str, Rows]]:
        for clip in clips:
            id, rows = clip.record.id, self.reader.rows(feature, clip)
            if len(rows) and rows.end[-1] > rows.start[0]:  # imported rows may have no times
                first, last = self.spans.get(id, (math.inf, -math.inf))
                self.spans[id] = min(first, rows.start[0]), max(last, rows.end[-1])
            if rows.reason not in (ABSENT, DAMAGED):
                yield id, rows

    def _faces(self) -> Iterator[Amount]:
        if track := next(iter(tracks(self.features).values()), None):
            for id, rows in self._read(track, self.clips):
                yield Amount(face_share(rows) if len(rows) else 0.0, id, rows.reason)

    def _smallest(self, names: Iterable[str]) -> list[str]:
        """Sort features so that the one with most clips, and then fewest bytes, comes first."""
        return sorted(names, key=lambda n: (-self.coverage[n].clips, self.coverage[n].bytes))

    def _sound(self) -> Iterator[Amount]:
        heard = self._smallest(n for n, f in self.features.items() if f.modality == "audio")
        telling = (name for kind in LOUDNESS for name in heard if self.features[name].kind == kind)
        if name := next(telling, None):
            self.sound_from, feature = name, self.features[name]
            for id, rows in self._read(feature, self.clips):
                yield Amount(level(feature, rows) if len(rows) else -math.inf, id, rows.reason)
        elif heard:
            for clip, extent in zip(self.clips, self.extents[heard[0]], strict=True):
                if extent.reason not in (None, ABSENT, DAMAGED):
                    yield Amount(-math.inf, clip.record.id, extent.reason)

    def _seconds(self) -> dict[str, float]:
        for name in self._smallest(self.features):
            pairs = zip(self.clips, self.extents[name], strict=True)
            unknown = [c for c, extent in pairs if extent.rows and c.record.id not in self.spans]
            for _ in self._read(self.features[name], unknown):
                pass
        return {id: float(last - first) for id, (first, last) in self.spans.items()}
