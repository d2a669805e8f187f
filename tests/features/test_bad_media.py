"""Files that cannot be used fail with their cause, and nothing of them is stored."""

import socket

import numpy as np
import pytest

from emofeat.features.media import container
from emofeat.flows import check
from emofeat.pipeline import open_store
from tests.support.extraction import compute, failure, run
from tests.support.recordings import talking, voice, write

VIDEO = [".mp4", ".mov", ".mkv", ".flv", ".ts", ".avi", ".webm"]
SOUND = [".wav", ".flac", ".mp3", ".ogg"]


@pytest.mark.parametrize("suffix", VIDEO + SOUND)
@pytest.mark.parametrize("share", [0.41, 0.93])
def test_a_file_that_breaks_off_is_never_stored(tmp_path, suffix, share):
    options = {"movflags": "faststart"} if suffix == ".mp4" else None
    frames = talking(12) if suffix in VIDEO else ()
    path = write(tmp_path / f"a{suffix}", frames, voice(2), options=options)
    assert len(compute(path, ["mfcc"])["mfcc"]) > 190
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size) | 1])
    assert "damaged" in failure(path)


def test_a_streamed_wav_with_no_size_is_whole(tmp_path):
    path = write(tmp_path / "a.wav", sound=voice())
    content = bytearray(path.read_bytes())
    at = content.index(b"data") + 4
    content[4:8] = content[at : at + 4] = b"\xff" * 4
    path.write_bytes(content)
    assert len(compute(path, ["mfcc"])["mfcc"]) == 101


def test_damage_in_the_middle_of_a_video(tmp_path):
    path = write(tmp_path / "a.mp4", talking(30))
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 3000] = np.random.default_rng(0).bytes(3000)
    path.write_bytes(content)
    assert "damaged" in failure(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"just some words\n" * 50, "not media"),
    ],
)
def test_files_that_are_not_media(tmp_path, content, cause):
    (tmp_path / "a.flv").write_bytes(content)
    assert cause in failure(tmp_path / "a.flv")


@pytest.mark.parametrize("suffix", [*SOUND, ".ac3", ".aac", ".mp2", ".mp4"])
@pytest.mark.parametrize("content", [b"<html>Not found</html>" * 50, bytes(200_000)], ids=len)
def test_an_error_page_or_zeros_are_damaged_under_any_suffix(tmp_path, suffix, content):
    (path := tmp_path / f"a{suffix}").write_bytes(content)
    (fault,) = check([path]).faults
    assert "damaged" in fault.message and "damaged" in failure(path)


def test_a_file_that_became_an_error_page_keeps_its_earlier_values(tmp_path):
    path = write(tmp_path / "a.flac", sound=voice())
    run([path], tmp_path / "store", ["mfcc"])
    path.write_text("<html>Not found</html>")
    assert len(run([path], tmp_path / "store", ["mfcc"]).failed) == 1
    assert len(open_store(tmp_path / "store")["a.flac"]["mfcc"]) == 101


def test_a_missing_file(tmp_path):
    assert "No such file" in failure(tmp_path / "a.mp4")


@pytest.mark.parametrize("sniffed", [True, False])
def test_a_playlist_opens_nothing_else(tmp_path, monkeypatch, sniffed):
    if not sniffed:  # the list of formats must hold by itself
        monkeypatch.setattr(container, "PLAYLISTS", ())
    write(tmp_path / "other.ts", talking(3), voice())
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        head = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n"
        lists = {
            "a.m3u8": f"{head}http://127.0.0.1:{server.getsockname()[1]}/a.ts\n#EXT-X-ENDLIST\n",
            "b.m3u8": f"{head}other.ts\n#EXT-X-ENDLIST\n",
            "c.mp4": "ffconcat version 1.0\nfile other.ts\n",
        }
        for name, text in lists.items():
            (tmp_path / name).write_text(text)
            assert "not media" in failure(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_odd_file_names_are_only_names(tmp_path, clip):
    path = tmp_path / "concat:é 顔 %03d?.mp4"
    path.write_bytes(clip.read_bytes())
    assert len(compute(path, ["faces"])["faces"]) == 25


def test_limits(tmp_path):
    wide = write(tmp_path / "wide.mp4", [np.zeros((16, 8200, 3), np.uint8)])
    assert "limit of 8192" in failure(wide)
    long = write(tmp_path / "long.mkv", talking(2), times=[0, 25 * 3600])
    assert "limit of 24 hours" in failure(long)
