"""The content of the page for single clips."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
from av.error import FFmpegError

from ..data_manifests import InputError
from ..features import load_recipe
from ..features.audio.prosody import Prosody
from ..features.audio.spectrogram import Spectrogram
from ..features.images.crops import Crops
from ..features.media.audio import Audio
from ..features.media.container import probe
from ..pipeline import ClipError, Empty, Feature, Rows, StoredClip
from ..pipeline.digests import DigestMemo
from ..pipeline.graph.rows import concatenate
from .plots import Axis, Plot, broken_at, colour, middles, runs_of
from .replay import FrameChoice, Replay, replay
from .survey import SILENCE, Reader, face_share, nested, track_of, tracks

BEHAVIOUR = ("expression", "blendshapes", "head_pose", "speech")
MOST_BLENDSHAPES = 6
GAP_SECONDS = 1.0  # a line breaks where there is no row for longer than this
READ_BYTES = 128 << 20
COMPUTED_SECONDS = 300
RANGE_DB = 70
MOST_BANDS = 128
LOGMEL, PROSODY = Spectrogram.model_validate({"bands": 64}), Prosody.model_validate({})
UNREADABLE = (ClipError, InputError, OSError, FFmpegError, ValueError)


def behaviour_plot(
    time: Axis, kind: str, name: str, rows: Rows, columns: Sequence[str]
) -> tuple[Plot, str]:
    """The plot of a feature whose kind is in `BEHAVIOUR`, and the CSS class of its height."""
    values, shown = np.where(rows.valid[:, None], rows.values, np.nan), range(len(columns))
    if kind == "head_pose":
        axis, height = Axis.around(values, f"Head pose ({name}), degrees"), "low"
    elif kind == "blendshapes":
        shown = sorted(np.argsort(-np.nanstd(values, 0), kind="stable")[:MOST_BLENDSHAPES].tolist())
        axis, height = Axis(0, 1, f"The {name} that move most"), ""
    else:
        axis, height = Axis(0, 1, name.capitalize()), "low" if len(columns) == 1 else ""
    plot, gaps = Plot(time, axis), rows.start[1:] - rows.end[:-1] > GAP_SECONDS
    for n, column in enumerate(shown):
        plot.line(*broken_at(gaps, middles(rows), values[:, column]), colour(n), columns[column])
    return plot, height


class Sheet(NamedTuple):
    """A recording with one of its face tracks."""

    name: str | None
    track: Rows
    choices: list[FrameChoice]
    replay: Replay | None


@dataclass
class ClipContent:
    reader: Reader
    clip: StoredClip
    memo: DigestMemo
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.record, self.features = self.clip.record, self.clip.dataset.features
        self.extents = {name: self.reader.extent(f, self.clip) for name, f in self.features.items()}
        self.spans = {name: self._span(name) for name in self.features}
        """For each feature, its first and last time and how many rows are valid."""
        path = self.record.path
        self.media = bool(path) and self._unchanged(path, self.clip.digests.video)
        found = tracks(self.features) or {None: None}
        self.sheets = [self._sheet(name, track) for name, track in found.items()]
        self.spectrum, self.prosody = self._sound()
        self.words = self._first("transcript")[1]
        self.labels = self._first("frame_labels")[1]
        self.time = self._time()
        self.plots = list(self._plots())

    def _rows(self, name: str) -> Rows:
        if self.extents[name].size > READ_BYTES:
            return Rows.empty("too large to show")
        return self.reader.rows(self.features[name], self.clip)

    def _span(self, name: str) -> tuple[float, float, int] | None:
        rows = self._rows(name)
        return (rows.start[0], rows.end[-1], int(rows.valid.sum())) if len(rows) else None

    def _first(self, kind: str) -> tuple[str, Rows | None]:
        """Return the name and rows of the smallest stored feature of a kind."""
        names = [n for n, f in self.features.items() if f.kind == kind and self.spans[n]]
        name = min(names, key=lambda name: self.extents[name].size, default="")
        return name, self._rows(name) if name else None

    def _unchanged(self, path: str, digest: str) -> bool:
        found = self.memo.digests([path])[path]
        if isinstance(found, OSError):
            self.notes.append(
                f"{path} cannot be read ({found.strerror}), so only stored values are shown. If "
                "it has moved, `emofeat extract` on its new place computes nothing and finds it."
            )
        elif found != digest:
            self.notes.append(
                f"{path} has changed since these features were computed, so it is not shown. "
                "Run `emofeat extract` again."
            )
        return found == digest

    def _choices(self, track: Feature) -> list[FrameChoice]:
        found: dict[Crops, FrameChoice] = {}
        for name, feature in self.features.items():
            own = track_of(feature)
            entry = next(nested(feature.recipe, "crops"), None)
            if not (entry and own and own.key == track.key and self.extents[name].rows):
                continue
            spec = load_recipe({"features": {"shown": entry}})["shown"]
            assert isinstance(spec, Crops)
            choice = found.setdefault(spec, FrameChoice(spec, [], None))
            choice.names.append(name)
            row_for_row = entry is feature.recipe or entry is feature.recipe.get("images")
            if row_for_row and choice.spans is None and len(rows := self._rows(name)):
                choice.spans = np.column_stack([rows.start, rows.end])
        return list(found.values())

    def _sheet(self, name: str | None, track: Feature | None) -> Sheet:
        rows = self.reader.rows(track, self.clip) if track else Rows.empty("not tracked")
        choices, played = [], None
        try:
            choices = self._choices(track) if track and len(rows) else []
            entry = track and track.recipe
            default = load_recipe({"features": {"crops": {"faces": entry}}}) if entry else {}
            framing = default.get("crops")
            if self.media:
                with suppress(Empty):
                    assert framing is None or isinstance(framing, Crops)
                    played = replay(self.record, rows, choices, framing)
        except UNREADABLE as error:
            self.notes.append(f"The frames cannot be shown: {error}")
        return Sheet(name, rows, choices, played)

    def _sound(self) -> tuple[tuple[str, Rows | None], tuple[str, Rows | None]]:
        """Return the stored spectrogram and prosody, or compute them from the recording."""
        found = {spec.kind: self._first(spec.kind) for spec in (LOGMEL, PROSODY)}
        lacking = [spec for spec in (LOGMEL, PROSODY) if found[spec.kind][1] is None]
        try:
            if lacking and self._can_compute_sound():
                for row, spec in product(Audio().scan(self.record), lacking):
                    rows = concatenate(list(spec.measure(row.value)))
                    found[spec.kind] = "computed for this page", rows
        except Empty:
            pass
        except UNREADABLE as error:
            self.notes.append(f"The sound cannot be shown: {error}")
        return found[LOGMEL.kind], found[PROSODY.kind]

    def _can_compute_sound(self) -> bool:
        record, path = self.record, self.record.audio_path
        if not (self._unchanged(path, self.clip.digests.audio) if path else self.media):
            return False
        end = record.end or probe(path or record.path, record.fps).duration or np.inf
        if is_long := end - (record.start or 0) > COMPUTED_SECONDS:
            self.notes.append("To see all the sound of so long a clip, extract logmel and prosody.")
        return not is_long

    def _time(self) -> Axis:
        shown = [self.spectrum[1], self.prosody[1], *(sheet.track for sheet in self.sheets)]
        times = [time for span in self.spans.values() if span for time in span[:2]]
        times += [time for rows in shown if rows for time in (rows.start[0], rows.end[-1])]
        return Axis(min(times, default=0), max(times, default=1), "seconds")

    def _plots(self) -> Iterator[tuple[Plot, str]]:
        for sheet in self.sheets:
            if len(sheet.track):
                yield from self._face_plots(sheet)
        for kind in BEHAVIOUR:
            name, rows = self._first(kind)
            if rows and (columns := self.features[name].columns):
                yield behaviour_plot(self.time, kind, name, rows, columns)
        if (rows := self.spectrum[1]) is not None and rows.valid.any():
            yield self._spectrogram(self.spectrum[0], rows), ""
        if (rows := self.prosody[1]) is not None:
            yield from self._pitch_and_energy(self.prosody[0], rows)
        if self.labels is not None:
            yield self._labels(self.labels)

    def _face_plots(self, sheet: Sheet) -> Iterator[tuple[Plot, str]]:
        track, played = sheet.track, sheet.replay
        of = f" ({sheet.name})" if len(self.sheets) > 1 else ""
        title = f"Face{of}: {face_share(track):.0%} of the time"
        chosen = [(c, c.spans) for c in sheet.choices if c.spans is not None]
        names = ["track", *(choice.names[0] for choice, _ in chosen)]
        plot = Plot(self.time, Axis(len(names), 0, title, ticked=False), rows=names)
        firsts, lasts = runs_of(track.valid)
        plot.boxes(track.start[firsts], track.end[lasts], 0.8, 0.2, 2)
        for n, (_, spans) in enumerate(chosen, 1):
            plot.boxes(spans[:, 0], spans[:, 1] - 0.08 * np.diff(spans)[:, 0], n + 0.8, n + 0.2, 1)
        if len(cuts := track.start[1:][np.diff(track.values[:, -1]) != 0]):
            width = 0.003 * (self.time.high - self.time.low)
            plot.boxes(cuts, cuts + width, len(names), 0, 3, "cut")
        yield plot, "low"
        if played and not np.isnan(played.entropy).all():
            where = "" if played.fully_decoded else ", near the frames shown"
            plot = Plot(self.time, Axis.around(played.entropy, f"Entropy{of}, bits{where}"))
            plot.line(middles(track), played.entropy)
            for n, (choice, spans) in enumerate(pair for pair in chosen if not pair[0].windows):
                indices = np.searchsorted(track.start, spans[:, 0]).clip(0, len(track) - 1)
                name = f"selected for {', '.join(choice.names)}"
                plot.dots(middles(track)[indices], played.entropy[indices], colour(n + 1), name)
            yield plot, "low"

    def _spectrogram(self, name: str, rows: Rows) -> Plot:
        recipe = self.features[name].recipe if name in self.features else LOGMEL.recipe()
        step = -(-rows.values.shape[1] // MOST_BANDS)
        levels = np.maximum.reduceat(rows.values, np.arange(0, rows.values.shape[1], step), 1)
        peak = max(float(levels.max()), -20)  # silence must not be stretched to look like sound
        shares = np.where(rows.valid[:, None], 1 + (levels[:, ::-1] - peak) / RANGE_DB, np.nan)
        top = recipe["rate"] / 2000
        if recipe["bands"]:
            axis = Axis(0, recipe["bands"], f"Spectrogram ({name}), mel bands up to {top:g} kHz")
        else:
            axis = Axis(0, top, f"Spectrogram ({name}), kHz")
        return Plot(self.time, axis).heat(rows.start, rows.end, shares)

    def _pitch_and_energy(self, name: str, rows: Rows) -> Iterator[tuple[Plot, str]]:
        measures = dict(zip(PROSODY.columns(), rows.values.T, strict=True))
        pitch = np.where(rows.valid & (measures["voicing"] > 0), measures["pitch"], np.nan)
        if np.isnan(pitch).all():
            yield Plot(self.time, Axis(0, 1, "Pitch: nothing is voiced", ticked=False)), "strip"
        else:
            plot = Plot(self.time, Axis.around(pitch, f"Pitch ({name}), Hz"))
            yield plot.line(middles(rows), pitch, 4), "low"
        energy = 20 * np.log10(np.maximum(measures["rms"], 10 ** (SILENCE / 20)))
        energy = np.where(rows.valid, energy, np.nan)
        plot = Plot(self.time, Axis.around(energy, f"Energy ({name}), dB of full scale"))
        yield plot.line(middles(rows), energy, 7), "low"

    def _labels(self, rows: Rows) -> tuple[Plot, str]:
        if rows.values.dtype.kind == "U":
            names = np.unique(rows.values[rows.valid]).tolist()
            plot = Plot(self.time, Axis(len(names), 0, "Labels", ticked=False), rows=names)
            for n, name in enumerate(names):
                firsts, lasts = runs_of(rows.valid & (rows.values == name))
                plot.boxes(rows.start[firsts], rows.end[lasts], n + 0.85, n + 0.15, colour(n))
            return plot, "low"
        values = np.where(rows.valid[:, None], rows.values.reshape(len(rows), -1), np.nan)
        plot = Plot(self.time, Axis.around(values, "Labels"))
        for n, (name, trace) in enumerate(zip(("valence", "arousal"), values.T, strict=False)):
            plot.line(middles(rows), trace, n, name)
        return plot, "low"
