"""Choosing the decoders for a file.

Most files hold one stream, which libsndfile reads as it is. The rest are divided into parts, each with its decoder.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from vocoderlib.audio.byte_range import ByteRange
from vocoderlib.audio.ffmpeg import open_ffmpeg
from vocoderlib.audio.file_types import FLAC, MP3, OGG, UNKNOWN, file_type, has_ffmpeg_codec
from vocoderlib.audio.joined import joined
from vocoderlib.audio.parts import Part, parts_of, without_leading_tags
from vocoderlib.audio.sndfile import LengthUnknownError, missing_ogg_end, open_sndfile
from vocoderlib.audio.stream import DecodeError, Samples, Stream
from vocoderlib.utils.locations import CONTAINER_SUFFIXES


class _SuspectReadError(Exception):
    """libsndfile failed on the file as it is. The cause may be damage, a tag, another stream or a fault of the disk."""


def decode_file[Result](
    file: Any, name: str, use: Callable[[Stream], Result], heartbeat: Callable[[], None], descriptor: int | None = None
) -> Result:
    """Call `use` on the file's audio, and again whenever a decoder proves unfit part-way.

    Given a descriptor, libsndfile reads by itself, which is quicker than through Python.
    """
    whole = ByteRange(file, 0, file.seek(0, io.SEEK_END), heartbeat)
    if not whole.size:
        raise DecodeError("empty", "it has no bytes. Copy or download it again")
    has_container_suffix = name.lower().endswith(CONTAINER_SUFFIXES)
    if not has_container_suffix and _seems_one_stream(whole):
        with suppress(_SuspectReadError, LengthUnknownError):
            return use(_open_as_it_is(whole, descriptor))
    with suppress(LengthUnknownError):
        return use(joined(_open(part, has_container_suffix) for part in parts_of(whole)))
    return use(joined(_open(part, has_container_suffix, is_length_unknown=True) for part in parts_of(whole)))


def _seems_one_stream(file: ByteRange) -> bool:
    head = file.at(0, 8)
    if head.startswith(b"RIFF") and 8 + int.from_bytes(head[4:], "little") == file.size:
        return True
    # Finding the end of these two means reading all of the file, and their decoding shows if more follows.
    if head.startswith(b"fLaC") or file_type(without_leading_tags(file)) in (FLAC, MP3):
        return True
    first = next(parts_of(file))
    return not first.kind.needs_ffmpeg and first.content.size == file.size


def _open_as_it_is(whole: ByteRange, descriptor: int | None) -> Stream:
    def blocks() -> Iterator[Samples]:
        try:
            yield from stream.blocks
        except DecodeError:
            raise _SuspectReadError from None

    try:
        stream = open_sndfile(whole, descriptor)
    except DecodeError:
        raise _SuspectReadError from None
    return stream._replace(blocks=blocks())


def _open(part: Part, has_container_suffix: bool, is_length_unknown: bool = False) -> Stream:
    kind, content = part
    if kind.needs_ffmpeg or (kind is UNKNOWN and has_container_suffix):
        return open_ffmpeg(content, kind.name, kind.demuxer)
    if kind in (MP3, UNKNOWN) and is_length_unknown:
        return open_ffmpeg(content, "all of an MP3 that has no length tag", MP3.demuxer)
    # The two decoders round lossy audio differently, and a clip is known by its samples: these stay with FFmpeg.
    if kind in (MP3, OGG) and has_container_suffix and find_spec("av"):
        return open_ffmpeg(content, kind.name, kind.demuxer)
    try:
        return open_sndfile(content)
    except DecodeError as error:
        if error.code != "unreadable" or not has_ffmpeg_codec(kind, content):
            raise
    if kind is OGG and (fault := missing_ogg_end(content)):
        raise fault
    return open_ffmpeg(content, f"the codec in this {kind.name} file", kind.demuxer)
