"""From a clip's id or a speaker's name to every record of their recordings."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations
from math import inf
from typing import NamedTuple

from ....data_manifests import Clip, InputError, some, suggest, with_distinct_speakers
from ....data_manifests.clip import qualified_speaker
from ...graph.keys import Digests
from ..references import Holder


def content_of(clip: Clip, digests: Digests) -> tuple[object, ...]:
    """Equal for the same stretch of the same recording, whatever it is called."""
    return digests.video or clip.path or (clip.id, clip.text), digests.audio, clip.selection


class Record(NamedTuple):
    holder: Holder
    clip: Clip
    digests: Digests

    def content(self) -> tuple[object, ...]:
        return content_of(self.clip, self.digests)

    def recordings(self) -> set[str]:
        found = (self.clip.path, self.clip.audio_path, self.digests.video, self.digests.audio)
        return set(filter(None, found))

    def name(self) -> tuple[str, str]:
        return self.holder.dataset, self.clip.id


class _Stretches:
    """The parts of recordings that some records cover."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.clips: dict[str, list[Clip]] = defaultdict(list)
        for record in records:
            for recording in record.recordings():
                self.clips[recording].append(record.clip)

    def overlap(self, record: Record) -> bool:
        start, end = record.clip.start or 0, record.clip.end or inf
        others = (clip for name in record.recordings() for clip in self.clips.get(name, ()))
        return any((clip.start or 0) < end and start < (clip.end or inf) for clip in others)


class PersonTrace(NamedTuple):
    asked: list[Record]
    """The records that bear the ids and names that were given."""
    theirs: list[Record]
    others: list[Record]
    overlapping: list[Record]
    """Datasets' other clips that share seconds of a recording with theirs."""


def trace(
    holding: list[Holder],
    ids: Collection[str],
    speakers: Collection[str],
    dataset: str | None,
    unfinished: Collection[str],
) -> PersonTrace:
    """`unfinished` are the ids of clips that failed, of which there may be no record."""
    records = [Record(held, *pair) for held in holding for pair in held.table.clips]
    current = [record for record in records if record.holder.kind == "dataset"]
    today = {(record.holder.dataset, record.content()): record.clip for record in current}
    reach = [record for record in records if dataset in (None, record.holder.dataset)]

    def now(record: Record) -> Clip:
        """Where an id or a speaker has been corrected since, the correction holds."""
        if record.holder.kind == "dataset":
            return record.clip
        return today.get((record.holder.dataset, record.content()), record.clip)

    by_id = [r for r in reach if r.clip.id in ids and now(r).id == r.clip.id]
    by_speaker = [
        r
        for r in reach
        if {r.clip.speaker, qualified_speaker(r.clip)} & {*speakers}
        and now(r).speaker in (None, r.clip.speaker)
    ]
    for name in speakers:
        meant = with_distinct_speakers([now(r) for r in by_speaker if r.clip.speaker == name])
        if len(people := {clip.speaker for clip in meant} - {None}) > 1:
            raise InputError(
                f"Several corpora have a speaker '{name}', so nothing was dropped. Name one of: "
                f"{some(sorted(map(str, people)))}."
            )
    _check("clip", "id", ids, by_id, reach, unfinished)
    _check(
        "speaker",
        "speaker",
        speakers,
        by_speaker,
        reach,
        {qualified_speaker(r.clip) or "" for r in by_speaker},
    )

    contents = {record.content() for record in (*by_id, *by_speaker)}
    theirs = [record for record in records if record.content() in contents]
    names, people = {r.name() for r in theirs}, {None, *(r.clip.speaker for r in theirs)}
    stretches, present = _Stretches(theirs), {content for _, content in today}
    # Earlier versions of their files, and earlier cuts of them that no dataset has any more.
    contents |= {
        record.content()
        for record in records
        if record.content() not in present
        and (
            record.name() in names or (record.clip.speaker in people and stretches.overlap(record))
        )
    }
    others = [record for record in records if record.content() not in contents]
    return PersonTrace(
        asked=[*by_id, *by_speaker],
        theirs=[record for record in records if record.content() in contents],
        others=others,
        overlapping=[r for r in others if r.holder.kind == "dataset" and stretches.overlap(r)],
    )


def _check(
    what: str,
    column: str,
    given: Iterable[str],
    found: list[Record],
    reach: list[Record],
    also_known: Collection[str],
) -> None:
    """Refuse a name that is unknown, or that means different recordings in two datasets."""
    recordings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in found:
        recordings[getattr(record.clip, column)][record.holder.dataset] |= record.recordings()
    for name in given:
        if name not in recordings and name not in also_known:
            known = {getattr(record.clip, column) for record in reach} - {None, name}
            raise InputError(
                f"The store has no {what} '{name}', so nothing was dropped. {suggest(name, known)}"
            )
        for (one, these), (other, those) in combinations(recordings[name].items(), 2):
            if these.isdisjoint(those):
                raise InputError(
                    f"Datasets '{one}' and '{other}' each have a {what} '{name}', with no "
                    "recording in common. Name one with --dataset, and run again for the other if "
                    "you mean both."
                )
