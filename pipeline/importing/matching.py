"""Which clip each name in an imported source means."""

from collections import defaultdict
from collections.abc import Iterable

from ...data_manifests import Clip, InputError, name_key, parts
from ...data_manifests.media_files import MEDIA_SUFFIXES


def _bare(name: str) -> str:
    """A name without the suffix of a media file, with forward slashes."""
    name = name.replace("\\", "/")
    suffix = parts(name)[2]
    return name[: -len(suffix)] if suffix in MEDIA_SUFFIXES else name


def names_recording(name: str, clip: Clip) -> bool:
    return name_key(_bare(name).rpartition("/")[2]) == name_key(parts(clip.path)[1])


def _ambiguous(one: str, other: str, id: str) -> InputError:
    return InputError(f"Both '{one}' and '{other}' match clip '{id}'. Keep one.")


def match_names(names: Iterable[str], clips: list[Clip]) -> dict[str, str]:
    """The name in the source for each clip's id.

    A name is an id; failing that, an id but for case, folders above it or a media suffix; failing
    that, the stem of one recording, which then serves all of its clips.
    """
    ids = {clip.id for clip in clips}
    names = list(names)
    matched = {name: name for name in names if name in ids}
    if len(matched) == len(names):
        return matched
    alike: dict[str, list[str]] = defaultdict(list)
    recordings: dict[str, list[Clip]] = defaultdict(list)
    for clip in clips:
        alike[name_key(clip.id)].append(clip.id)
        recordings[name_key(parts(clip.path)[1])].append(clip)
    served = {}
    for name in (name for name in names if name not in ids):
        steps = name_key(_bare(name)).split("/")
        tails = ("/".join(steps[depth:]) for depth in range(len(steps)))
        if len(found := next((alike[tail] for tail in tails if tail in alike), [])) == 1:
            if (other := matched.setdefault(found[0], name)) not in (name, found[0]):
                raise _ambiguous(other, name, found[0])
        elif len({(clip.path, clip.face) for clip in recordings.get(steps[-1], ())}) == 1:
            for clip in recordings[steps[-1]]:
                if (other := served.setdefault(clip.id, name)) != name:
                    raise _ambiguous(other, name, clip.id)
    return served | matched
