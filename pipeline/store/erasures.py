"""A store remembers the clips that it has erased, by digests that name nobody."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...data_manifests import Clip, damage_refused
from ..files import read_json, visible, write_json
from ..graph.identity import digest_of
from ..graph.keys import Digests
from .clip_tables import Member
from .folder import Store

REPAIR = "A copy could bring erased clips back. Take this file from another store, or delete it."


def stretch_of(clip: Clip, digests: Digests) -> tuple[object, ...]:
    """Equal for the same stretch of the same recording, whatever its id, path or transcript."""
    return digests.video or clip.path or (clip.id, clip.text), digests.audio, clip.selection


def erasure_digest(clip: Clip, digests: Digests) -> str:
    """The digest of a stretch. Times are floats, so that 2 and 2.0 give the same JSON."""
    times = replace(clip, start=float(clip.start or 0), end=clip.end and float(clip.end))
    return digest_of(stretch_of(times, digests))


def erasures_of(store: Store) -> dict[str, list[str]]:
    """The digests of the clips that each drop erased, by the name of its file in `erased/`."""
    erasures = {}
    for path in visible(store.layout.erased, ".json"):
        with damage_refused(f"{path} is damaged", REPAIR, ValueError):
            erasures[path.name] = read_json(path)
            if digest_of(erasures[path.name]) != path.stem:
                raise ValueError("its checksum does not match")
    return erasures


def erased_among(members: Sequence[Member], erasures: Mapping[str, list[str]]) -> dict[str, str]:
    """The id of each of these clips that was erased, with the name of the file that says so."""
    if not erasures:
        return {}
    files = {digest: name for name, digests in erasures.items() for digest in digests}
    found = ((m.clip.id, files.get(erasure_digest(m.clip, m.digests))) for m in members)
    return {id: name for id, name in found if name}


def remember_erasure(store: Store, digests: Collection[str]) -> None:
    path = store.layout.erased / f"{digest_of(sorted(digests))}.json"
    if digests and not path.exists():
        write_json(path, sorted(digests))
