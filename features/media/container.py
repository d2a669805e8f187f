"""Opening a media file: what is refused, which streams are used, and where the clock starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av.error
from av.container import InputContainer
from av.stream import Disposition

from ...data_manifests import Clip, frame_files, parts
from ...data_manifests.media_files import IMAGE_SUFFIXES, LFS_POINTER
from ...data_manifests.spacing import frame_positions
from ...pipeline import ClipError
from ...pipeline.digests import signature
from .integrity import breaks_off

MAX_SIDE = 8192
MAX_SECONDS = 24 * 3600

# Formats that hold their own data. Playlists (HLS, DASH, concat) name other files and URLs.
FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dv,eac3,flac,flv,gif,ivf,matroska,mov,mp3,mpeg,mpegts,"
    "mxf,nistsphere,nut,ogg,rm,w64,wav,wv,yuv4mpegpipe"
)
# Their headers need not be read to know that there is no video.
SOUND_ONLY = (".flac", ".mp3", ".wav")
PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"<?xml", b"<MPD", b"[playlist]")
# A file in these formats has no index if it was recorded live, as in a browser.
MAY_LACK_INDEX = ("matroska,webm", "flv")
INDEX_BYTES = 1 << 28  # enough for the longest recording, so FFmpeg never thins an index out


@dataclass(frozen=True)
class Probe:
    """What a file's header says. Only decoding tells for sure."""

    duration: float | None
    has_video: bool
    has_audio: bool


@dataclass(frozen=True)
class Media:
    path: str
    container: InputContainer
    video: av.VideoStream | None
    audio: av.AudioStream | None
    tracks: list[av.AudioStream]
    """All audio streams, in the file's order."""
    origin: float
    """The container's time of the first picture or sound, which is 0 on the clip's clock."""

    def probe(self) -> Probe:
        duration = self.container.duration
        seconds = None if duration is None else duration / av.time_base
        return Probe(seconds, self.video is not None, self.audio is not None)


def is_pictures(path: str) -> bool:
    """Whether this is a still image or a folder of frames, neither of which has a container."""
    return bool(path) and (Path(path).suffix.lower() in IMAGE_SUFFIXES or Path(path).is_dir())


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise ClipError(f"{width}x{height} is over the limit of {MAX_SIDE} pixels a side")


def check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise ClipError(f"it is over the limit of {MAX_SECONDS // 3600} hours; split the file")


def outside(clip: Clip, length: float) -> ClipError:
    return ClipError(f"its segment starts at {clip.start:g} s, and the file ends at {length:.2f} s")


def check_bytes(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise ClipError(f"{path.name} is not a regular file")
        with path.open("rb") as file:
            head = file.read(64)
            if not head:
                raise ClipError(f"{path.name} is an empty file")
            if head.startswith(LFS_POINTER.encode()):
                raise ClipError(f"{path.name} is a Git LFS pointer, not media; run `git lfs pull`")
            if head.startswith(PLAYLISTS):
                raise ClipError(f"{path.name} is a playlist or other text, not media")
            if breaks_off(file):
                raise ClipError(f"{path.name} is damaged: it breaks off midway; copy it again")
    except OSError as error:
        raise ClipError(f"cannot read {path}: {error.strerror}") from error


def _open(path: str, **options: str) -> InputContainer:
    options |= {"protocol_whitelist": "file", "format_whitelist": FORMATS}
    return av.open(f"file:{path}", container_options=options)


@contextmanager
def open_media(path: str) -> Iterator[Media]:
    check_bytes(Path(path))
    try:
        with _open(path) as file:
            yield _streams(path, file)
    except av.error.FFmpegError as error:
        if isinstance(error, OSError):
            raise ClipError(f"cannot read {path}: {error.strerror}") from error
        cause = f"{Path(path).name} is damaged or is not media ({error.strerror})"
        raise ClipError(cause) from error


@lru_cache(maxsize=2)
def _idle_readers(_path: str, _state: str) -> list[InputContainer]:
    return []


def packets_from(
    media: Media, stream: av.VideoStream | av.AudioStream, timestamp: int
) -> Iterator[av.Packet]:
    """A stream's packets from a keyframe at or before `timestamp`.

    The timestamp is in the stream's own ticks for video, and in microseconds for audio.
    To seek in a file without an index, FFmpeg reads it from the start and builds one. That reader
    stays open for the file's other segments, so that each does not read from the start again.
    """
    reader, idle = media.container, []
    if reader.format.name in MAY_LACK_INDEX:
        idle = _idle_readers(media.path, signature(media.path)[0])
        reader = idle.pop() if idle else _open(media.path, indexmem=str(INDEX_BYTES))
    own = reader.streams[stream.index]
    reader.seek(timestamp, stream=own if stream.type == "video" else None)
    try:
        yield from reader.demux(own)
    finally:
        idle.append(reader)


def _streams(path: str, container: InputContainer) -> Media:
    """The default stream of each type; among equals the largest picture, then the first."""
    videos = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    tracks = list(container.streams.audio)
    for streams in (videos, tracks):
        if streams and not any(stream.cctx for stream in streams):
            raise ClipError(f"there is no decoder for its {streams[0].type} stream")
    videos = [stream for stream in videos if stream.cctx]
    video = max(videos, key=lambda s: (_is_default(s), s.cctx.width * s.cctx.height), default=None)
    audio = max((track for track in tracks if track.cctx), key=_is_default, default=None)
    check_duration((container.duration or 0) / av.time_base)
    if video is None and audio is None:
        raise ClipError("it holds neither video nor audio")
    # FFmpeg trusts a suffix such as .flac, and reports a stream even if it finds no sound at all.
    if video is None and audio is not None and not (audio.cctx.rate and audio.cctx.channels):
        raise ClipError(f"{Path(path).name} is damaged or is not media; copy it again")
    if video is not None:
        check_size(video.cctx.width, video.cctx.height)
    used = (stream for stream in (video, audio) if stream is not None)
    starts = [float((stream.start_time or 0) * stream.time_base) for stream in used]
    return Media(path, container, video, audio, tracks, min(starts))


def _is_default(stream: av.VideoStream | av.AudioStream) -> bool:
    return bool(stream.disposition & Disposition.default)


def check_picture(path: Path) -> None:
    from PIL import Image

    check_bytes(path)
    try:
        with Image.open(path) as image:
            check_size(*image.size)
    except (OSError, Image.DecompressionBombError) as error:
        raise ClipError(f"{path.name} cannot be read as an image ({error})") from error


def pictures(path: str, fps: float | None) -> list[Path]:
    if not Path(path).is_dir():
        return [Path(path)]
    if not (files := frame_files(Path(path))):
        raise ClipError(f"{path} is a folder with no images")
    if not fps:
        raise ClipError("a folder of images needs its frame rate in the manifest's `fps` column")
    return files


def probe(path: str, fps: float | None = None) -> Probe:
    """Read a file's header, or raise ClipError with the reason why it cannot be used."""
    if not path:
        return Probe(None, False, False)
    if is_pictures(path):
        files = pictures(path, fps)
        seconds = (frame_positions(files)[-1] + 1) / fps if fps else None
        check_picture(files[0])
        return Probe(seconds, True, False)
    with open_media(path) as media:
        return media.probe()


def has_video(clip: Clip) -> bool:
    """A file that cannot be read has none, and its clip fails when it is decoded."""
    try:
        return parts(clip.path)[2] not in SOUND_ONLY and probe(clip.path, clip.fps).has_video
    except ClipError:
        return False


def has_audio(clip: Clip) -> bool:
    path = clip.audio_path or clip.path
    try:
        return not is_pictures(path) and probe(path).has_audio
    except ClipError:
        return False


def seconds_of(clip: Clip) -> float:
    try:
        ends = [clip.end, probe(clip.path, clip.fps).duration]
    except ClipError, OSError:
        return 0.0  # extraction reports the cause
    return min((end for end in ends if end is not None), default=0.0) - (clip.start or 0)
