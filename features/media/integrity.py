"""Detecting truncated media files.

FFmpeg plays what there is and reports a normal end. A header's duration is no guide, because
whole files often state it wrongly. The sizes in bytes that a format's own structure promises are.
"""

import os
from typing import BinaryIO

# Writers that stream leave these in place of a size that they could not know.
UNKNOWN_SIZE = 0x7FFF0000
# Some writers count a header twice.
SLACK = 64


def breaks_off(file: BinaryIO) -> bool:
    size = file.seek(0, os.SEEK_END)

    def read(position: int, count: int) -> bytes:
        file.seek(max(position, 0))
        return file.read(count)

    head = read(0, 512)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        position = 0
        while len(box := read(position, 16)) >= 8 and box[4:8].isalnum():
            length = int.from_bytes(box[:4])
            length = int.from_bytes(box[8:]) if length == 1 else length
            if length < 8:
                return False
            position += length
        return position > size
    order = "little" if head[:4] == b"RIFF" else "big"
    if head[8:12] in (b"WAVE", b"AIFF", b"AIFC"):  # only the samples' own chunk has to be complete
        position = 12
        while len(chunk := read(position, 8)) == 8:
            length = int.from_bytes(chunk[4:], order)
            if chunk[:4] in (b"data", b"SSND"):
                return length < UNKNOWN_SIZE and position + 8 + length > size + SLACK
            position += 8 + length + length % 2
    if head[:4] in (b"RIFF", b"FORM"):
        position = 0  # an AVI of over 1 GB is a chain of these
        while (chunk := read(position, 8))[:4] == head[:4]:
            length = int.from_bytes(chunk[4:], order)
            if length >= UNKNOWN_SIZE:
                return False
            position += 8 + length
        return position > size + SLACK
    if head[:4] == b"\x1a\x45\xdf\xa3" and 0 < (at := head.find(b"\x18\x53\x80\x67") + 4) < 500:
        width = 9 - head[at].bit_length()  # of the Matroska segment's size
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(head[at : at + width]) & unknown
        return length != unknown and at + width + length > size
    if head[:3] == b"FLV":  # each tag is followed by its own size
        length = int.from_bytes(read(size - 4, 4))
        tag = read(size - 4 - length, 4)
        return length > size or abs(int.from_bytes(tag[1:]) + 11 - length) > 11 or length < 11
    if head[:4] == b"OggS":  # the last page ends with the file
        tail = read(size - 65_536, 65_536)
        page = tail[tail.rfind(b"OggS") :]
        return len(page) < 27 or 27 + page[26] + sum(page[27 : 27 + page[26]]) > len(page)
    if head[0:377:188] == b"GGG":  # MPEG-TS, in packets of 188 bytes
        return size % 188 != 0
    start = 0
    if head[:3] == b"ID3":
        start = 10 + sum(byte << 7 * index for index, byte in enumerate(reversed(head[6:10])))
    frame = read(start, 64)
    if frame[:1] == b"\xff" and (at := max(frame.find(b"Xing"), frame.find(b"Info"))) > 0:
        flags = int.from_bytes(frame[at + 4 : at + 8])  # an MP3 that states its frames and bytes
        return flags & 3 == 3 and int.from_bytes(frame[at + 12 : at + 16]) > size + SLACK
    return False
