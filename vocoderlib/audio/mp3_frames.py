"""The frames of an MP3 or MP2, which alone show where one stream ends and another starts."""

import re
from functools import lru_cache
from typing import NamedTuple

from vocoderlib.audio.byte_range import ByteRange

SYNC = re.compile(rb"\xff(?=[\xe2-\xe5\xf2-\xf5\xfa-\xfd])")
"""The start of a frame of layer II or III."""
_HEAD_BYTES = 40  # of a frame, to the end of a length tag's name
_FRAMES_OF_A_STREAM = 3  # fewer in a row turn up by chance, as in a cover picture
_KILOBITS_LAYER_2 = (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 0)
_KILOBITS_LAYER_3 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KILOBITS_MPEG_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATES = {0b11: (44100, 48000, 32000, 0), 0b10: (22050, 24000, 16000, 0), 0b00: (11025, 12000, 8000, 0)}


class _Frame(NamedTuple):
    length: int
    setup: tuple[int, bool, bool]
    """What the frames of one stream share: the sample rate, whether it is mono, and whether it is layer III."""
    tag_offset: int
    """Where a Xing or Info tag would lie."""


@lru_cache(1024)
def _frame(header: bytes) -> _Frame | None:
    if len(header) < 4 or not SYNC.match(header):
        return None
    version = header[1] >> 3 & 0b11
    is_mpeg_1 = version == 0b11
    is_layer_3 = header[1] >> 1 & 0b11 == 0b01
    is_mono = header[3] >> 6 == 0b11
    if is_mpeg_1:
        kilobits = _KILOBITS_LAYER_3 if is_layer_3 else _KILOBITS_LAYER_2
        side_information = 17 if is_mono else 32
    else:
        kilobits = _KILOBITS_MPEG_2
        side_information = 9 if is_mono else 17
    bit_rate = 1000 * kilobits[header[2] >> 4]
    rate = _RATES[version][header[2] >> 2 & 0b11]
    if not bit_rate or not rate:
        return None
    samples = 576 if is_layer_3 and not is_mpeg_1 else 1152
    padding = header[2] >> 1 & 1
    return _Frame(samples // 8 * bit_rate // rate + padding, (rate, is_mono, is_layer_3), 4 + side_information)


def has_length_tag(file: ByteRange, position: int) -> bool:
    """Whether the frame here is a Xing or Info tag, which starts a stream and gives its length."""
    return _is_length_tag(file.at(position, _HEAD_BYTES))


def _is_length_tag(head: bytes) -> bool:
    frame = _frame(head[:4])
    return frame is not None and head.startswith((b"Xing", b"Info"), frame.tag_offset)


def starts_stream(file: ByteRange, position: int) -> bool:
    """Whether frames that are alike follow each other from here."""
    setups = set()
    for _ in range(_FRAMES_OF_A_STREAM):
        frame = _frame(file.at(position, 4))
        if not frame:
            return False
        setups.add(frame.setup)
        position += frame.length
    return len(setups) == 1


def next_stream(file: ByteRange, position: int) -> int | None:
    """The first position from this one on where a stream starts."""
    return next((start for start in file.matches(SYNC, position) if starts_stream(file, start)), None)


def end_of_frames(file: ByteRange, position: int) -> int:
    """From this frame on, where the stream that the file starts with breaks off. If it is another's, at once."""
    first = _frame(file.at(0, 4))
    while first:
        head = file.at(position, _HEAD_BYTES)
        frame = _frame(head[:4])
        if not frame or frame.setup != first.setup or (position and _is_length_tag(head)):
            break
        position += frame.length
    return min(position, file.size)
