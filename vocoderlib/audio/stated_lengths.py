"""How many bytes the stream at the start of a file takes, by its own headers. None where they do not say."""

import re
from typing import Literal

from vocoderlib.audio.byte_range import ByteRange

_OGG_HEADER_BYTES = 27
_OGG_FIRST_PAGE = 0x02
_OGG_LAST_PAGE = 0x04
_BOX_NAME = re.compile(rb"[a-z0-9 ]{4}")


def _number(file: ByteRange, position: int, width: int, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(file.at(position, width), order)


def riff(file: ByteRange) -> int:
    length = 8 + _number(file, 4, 4, "big" if file.at(0, 4) == b"RIFX" else "little")
    while file.at(length + 8, 4) == b"AVIX":  # an AVI of over 1 GB goes on in further chunks
        length += 8 + _number(file, length + 4, 4, "little")
    return length


def rf64(file: ByteRange) -> int:
    return 8 + _number(file, 20, 8, "little")


def wave64(file: ByteRange) -> int:
    return _number(file, 16, 8, "little")


def aiff(file: ByteRange) -> int:
    return 8 + _number(file, 4, 4)


def au(file: ByteRange) -> int:
    return _number(file, 4, 4) + _number(file, 8, 4)


def caf(file: ByteRange) -> int:
    position = 8
    while _BOX_NAME.fullmatch(name := file.at(position, 4)) and name != b"caff":
        position += 12 + _number(file, position + 4, 8)
    return position


def sphere(file: ByteRange) -> int | None:
    header = file.at(0, 1024)
    header_length = re.match(rb"NIST_1A\n *(\d{1,9})\n", header)
    if not header_length:
        return None
    audio_length = 1
    for field in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        value = re.search(field + rb" -\w+ (\d+)", header)
        if not value:
            return None
        audio_length *= int(value[1])
    return int(header_length[1]) + audio_length


def mp4(file: ByteRange) -> int | None:
    position = _number(file, 0, 4)
    while _BOX_NAME.fullmatch(name := file.at(position + 4, 4)) and name != b"ftyp":
        length = _number(file, position, 4)
        if length == 1:
            length = _number(file, position + 8, 8)
        if length < 8:  # the box runs to the end of the file
            return None
        position += length
    return position


def matroska(file: ByteRange) -> int:
    """A live recording states the largest length that there is."""
    position = 0
    for _ in ("header", "segment"):  # each is a name of four bytes, a length of one to eight, and its content
        width = 9 - _number(file, position + 4, 1).bit_length()
        length = _number(file, position + 4, width) % 2 ** (7 * width)
        position += 4 + width + length
    return position


def ogg(file: ByteRange) -> int | None:
    """Tracks that play together all have their first pages at the start, so a later first page starts a stream."""
    position = 0
    flags = _OGG_FIRST_PAGE
    while True:
        page = file.at(position, _OGG_HEADER_BYTES + 255)
        if len(page) < _OGG_HEADER_BYTES or not page.startswith(b"OggS"):
            return position if flags & _OGG_LAST_PAGE else None
        if page[5] & _OGG_FIRST_PAGE and flags != _OGG_FIRST_PAGE:
            return position
        flags = page[5]
        body = _OGG_HEADER_BYTES + page[26]
        position += body + sum(page[_OGG_HEADER_BYTES:body])
