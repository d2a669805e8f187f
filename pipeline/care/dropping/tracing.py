"""From a clip's id or a speaker's name to every record of their recordings."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import accumulate, combinations
from math import inf
from typing import NamedTuple

from ....data_manifests import Clip, InputError, paused_gc, some, suggest, with_distinct_speakers
from ....data_manifests.clip import qualified_speaker
from ....data_manifests.names import person_key
from ...graph.keys import Digests
from ...store.erasures import stretch_of
from ..references import Reference


class Record(NamedTuple):
    reference: Reference
    clip: Clip
    digests: Digests
    origins: tuple[str, ...]

    def content(self) -> tuple[object, ...]:
        return stretch_of(self.clip, self.digests)

    def recordings(self) -> set[str]:
        found = (self.clip.path, self.clip.audio_path, self.digests.video, self.digests.audio)
        return set(filter(None, found))

    def name(self) -> tuple[str, str]:
        return self.reference.dataset, self.clip.id


class _Stretches:
    """The parts of recordings that some records cover."""

    def __init__(self, records: Iterable[Record]) -> None:
        spans: dict[str, set[tuple[float, float]]] = defaultdict(set)
        for record in records:
            for recording in record.recordings():
                spans[recording].add((record.clip.start or 0, record.clip.end or inf))
        self.starts: dict[str, list[float]] = {}
        self.latest_ends: dict[str, list[float]] = {}
        """For each start, the latest end of the spans that begin there or earlier."""
        for recording, found in spans.items():
            starts, ends = zip(*sorted(found), strict=True)
            self.starts[recording] = list(starts)
            self.latest_ends[recording] = list(accumulate(ends, max))

    def overlap(self, record: Record) -> bool:
        for recording in record.recordings():
            earlier = bisect_left(self.starts.get(recording, ()), record.clip.end or inf)
            if earlier and self.latest_ends[recording][earlier - 1] > (record.clip.start or 0):
                return True
        return False


class PersonTrace(NamedTuple):
    asked: list[Record]
    """The records that have the requested ids or speakers."""
    theirs: list[Record]
    others: list[Record]
    overlapping: list[Record]
    """Datasets' other clips that share seconds of a recording with theirs."""


@paused_gc()
def trace(
    references: list[Reference],
    ids: Collection[str],
    speakers: Collection[str],
    dataset: str | None,
    unfinished: Collection[str],
) -> PersonTrace:
    """`unfinished` are the ids of clips that failed, of which there may be no record."""
    records = [Record(ref, *member) for ref in references for member in ref.table.members]
    current = [record for record in records if record.reference.kind == "dataset"]
    today = {(record.reference.dataset, record.content()): record.clip for record in current}
    reach = [record for record in records if dataset in (None, record.reference.dataset)]

    def now(record: Record) -> Clip:
        """Where an id or a speaker has been corrected since, the correction holds."""
        if record.reference.kind == "dataset":
            return record.clip
        return today.get((record.reference.dataset, record.content()), record.clip)

    by_id = [r for r in reach if r.clip.id in ids and now(r).id == r.clip.id]
    named: dict[str, list[Record]] = {person_key(name): [] for name in speakers}
    for record in reach:
        if _person(now(record).speaker) in (None, _person(record.clip.speaker)):
            keys = {_person(record.clip.speaker), _person(qualified_speaker(record.clip))}
            for person in named.keys() & keys:
                named[person].append(record)
    by_speaker = [record for found in named.values() for record in found]
    for name in speakers:
        meant = with_distinct_speakers([now(record) for record in named[person_key(name)]])
        if len(people := {clip.speaker for clip in meant} - {None}) > 1:
            raise InputError(
                f"Several corpora have a speaker '{name}', so nothing was dropped. Name one of: "
                f"{some(sorted(map(str, people)))}."
            )
        _check("speaker", name, named[person_key(name)], (r.clip.speaker for r in reach))
    with_id: dict[str, list[Record]] = defaultdict(list)
    for record in by_id:
        with_id[record.clip.id].append(record)
    for id in ids:
        if id in with_id or id not in unfinished:
            _check("clip", id, with_id[id], (record.clip.id for record in reach))

    contents = {record.content() for record in (*by_id, *by_speaker)}
    theirs = [record for record in records if record.content() in contents]
    names, people = {r.name() for r in theirs}, {None, *(_person(r.clip.speaker) for r in theirs)}
    stretches, present = _Stretches(theirs), {content for _, content in today}
    # Earlier versions of their files, and earlier cuts of them that no dataset has any more.
    contents |= {
        record.content()
        for record in records
        if record.content() not in present
        and (
            record.name() in names
            or (_person(record.clip.speaker) in people and stretches.overlap(record))
        )
    }
    others = [record for record in records if record.content() not in contents]
    return PersonTrace(
        asked=[*by_id, *by_speaker],
        theirs=[record for record in records if record.content() in contents],
        others=others,
        overlapping=[r for r in others if r.reference.kind == "dataset" and stretches.overlap(r)],
    )


def _person(speaker: str | None) -> str | None:
    return speaker and person_key(speaker)


def _check(what: str, name: str, found: list[Record], known: Iterable[str | None]) -> None:
    """Refuse a name that is unknown, or that means different recordings in two datasets."""
    if not found:
        advice = suggest(name, {other for other in known if other and other != name})
        raise InputError(f"The store has no {what} '{name}', so nothing was dropped. {advice}")
    recordings: dict[str, set[str]] = defaultdict(set)
    for record in found:
        recordings[record.reference.dataset] |= record.recordings()
    for (one, these), (other, those) in combinations(recordings.items(), 2):
        if these.isdisjoint(those):
            raise InputError(
                f"Datasets '{one}' and '{other}' each have a {what} '{name}', with no recording "
                "in common. Name one with --dataset, and run again for the other if you mean both."
            )
