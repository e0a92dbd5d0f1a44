"""The tags that taggers put before and after audio of any format: ID3v2, ID3v1, APE and Lyrics3."""

import re

from vocoderlib.audio.byte_range import ByteRange

_ID3V2 = re.compile(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", re.DOTALL)
_ID3V2_HEADER_BYTES = 10
_ID3V2_HAS_FOOTER = 0x10
_ID3V1_BYTES = 128
_ID3V1_EXTENSION_BYTES = 227
_APE_HEADER_BYTES = 32  # the footer is alike
_APE_HAS_HEADER = 0x80
_LONGEST_LYRICS3V1 = 5120
_MOST_PADDING = 2**12
_MOST_TAGS = 100  # in a row


def after_tags(file: ByteRange, position: int) -> int:
    """The first position from this one on where no tag starts."""
    for _ in range(_MOST_TAGS):
        length = _length_of_tag_at(file, position)
        if not length or position + length > file.size:
            break
        position += length
    return position


def before_tags(file: ByteRange) -> int:
    """Where the tags at the end of the file start. ID3v2 cannot be read from its end, so it is not among them."""
    end = file.size
    for _ in range(_MOST_TAGS):
        length = _length_of_tag_before(file, end)
        if not 0 < length <= end:
            break
        end -= length
    return end


def before_all_tags(file: ByteRange) -> int:
    """Like `before_tags`, with ID3v2 too, for which all of the file is searched."""
    end = before_tags(file)
    for position in file.matches(_ID3V2, 0):
        if position < end <= after_tags(file, position):
            return before_tags(file.part(0, position))
    return end


def _length_of_tag_at(file: ByteRange, position: int) -> int:
    head = file.at(position, _APE_HEADER_BYTES)
    if _ID3V2.match(head):
        length = _id3v2_length(head)
        return length + _padding(file.at(position + length, _MOST_PADDING))
    if head.startswith(b"APETAGEX"):
        return _APE_HEADER_BYTES + int.from_bytes(head[12:16], "little")
    if head.startswith(b"TAG+") and file.at(position + _ID3V1_EXTENSION_BYTES, 3) == b"TAG":
        return _ID3V1_EXTENSION_BYTES
    return _ID3V1_BYTES if head.startswith(b"TAG") else 0


def _id3v2_length(header: bytes) -> int:
    length = 0
    for byte in header[6:_ID3V2_HEADER_BYTES]:  # seven bits a byte
        length = length * 128 + byte
    footer = _ID3V2_HEADER_BYTES if header[5] & _ID3V2_HAS_FOOTER else 0
    return _ID3V2_HEADER_BYTES + length + footer


def _padding(following: bytes) -> int:
    """Some taggers leave zeros after an ID3v2 tag without counting them. MP4 starts with zeros of its own."""
    zeros = len(following) - len(following.lstrip(b"\0"))
    return zeros if 3 < zeros < len(following) else 0


def _length_of_tag_before(file: ByteRange, end: int) -> int:
    ape_footer = file.at(end - _APE_HEADER_BYTES, _APE_HEADER_BYTES)
    if ape_footer.startswith(b"APETAGEX"):
        header = _APE_HEADER_BYTES if ape_footer[23] & _APE_HAS_HEADER else 0
        return header + int.from_bytes(ape_footer[12:16], "little")
    if file.at(end - _ID3V1_BYTES, 3) == b"TAG":
        extended = _ID3V1_BYTES + _ID3V1_EXTENSION_BYTES
        return extended if file.at(end - extended, 4) == b"TAG+" else _ID3V1_BYTES
    return _length_of_lyrics_before(file, end)


def _length_of_lyrics_before(file: ByteRange, end: int) -> int:
    footer = file.at(end - 15, 15)
    if version_2 := re.fullmatch(rb"(\d{6})LYRICS200", footer):
        length = int(version_2[1]) + len(footer)
        return length if file.at(end - length, 11) == b"LYRICSBEGIN" else 0
    if footer.endswith(b"LYRICSEND"):
        reach = min(end, _LONGEST_LYRICS3V1)
        start = file.at(end - reach, reach).rfind(b"LYRICSBEGIN")
        return reach - start if start >= 0 else 0
    return 0
