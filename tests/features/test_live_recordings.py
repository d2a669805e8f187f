"""Segments of files that have no index, as browsers record them."""

import io

import av
import numpy as np
import pytest

from emofeat.data_manifests import Clip
from emofeat.features.media import container
from emofeat.features.media.audio import Audio
from emofeat.features.media.video import Video
from emofeat.pipeline import ClipError
from tests.support.recordings import FPS, voice, write

SECONDS = 40


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    frames = np.random.default_rng(0).integers(0, 256, (SECONDS * FPS, 32, 32, 3), np.uint8)
    path = tmp_path_factory.mktemp("live") / "call.webm"

    def short_groups(stream):
        stream.cctx.gop_size = 10

    return write(path, frames, voice(SECONDS), options={"live": "1"}, setup=short_groups)


def values(source, path, start):
    rows = source.scan(Clip("a", str(path), start=start, end=start + 0.5))
    read = (lambda sound: sound.read()) if source == Audio() else (lambda frame: frame.thumbnail())
    return [(row.start, read(row.value).tobytes()) for row in rows]


@pytest.mark.parametrize("source", [Audio(), Video()], ids=["audio", "video"])
def test_the_file_is_not_read_from_its_start_for_each_segment(recording, source, monkeypatch):
    sizes, open_file = [], av.open

    class Counted(io.FileIO):
        def read(self, size):
            sizes.append(len(data := super().read(size)))
            return data

    def counted(name, **options):
        return open_file(Counted(name.removeprefix("file:")), **options)

    container._idle_readers.cache_clear()
    values(source, recording, SECONDS - 1)
    monkeypatch.setattr(av, "open", counted)
    assert values(source, recording, SECONDS - 2)
    assert 0 < sum(sizes) < recording.stat().st_size / 4


@pytest.mark.parametrize("source", [Audio(), Video()], ids=["audio", "video"])
def test_a_segment_does_not_depend_on_those_before_it(recording, source, monkeypatch):
    starts = [30.3, 2.1, SECONDS - 0.2, 17.7]
    with pytest.raises(ClipError, match="the file ends"):
        values(source, recording, SECONDS + 20)
    found = [values(source, recording, start) for start in starts]
    monkeypatch.setattr(container, "MAY_LACK_INDEX", ())
    assert found == [values(source, recording, start) for start in starts]
