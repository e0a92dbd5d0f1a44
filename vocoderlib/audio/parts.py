"""Dividing a file into the streams that were joined in it, without the tags around them."""

from collections.abc import Iterator
from typing import NamedTuple

from vocoderlib.audio import mp3_frames
from vocoderlib.audio.byte_range import ByteRange
from vocoderlib.audio.file_types import MP3, FileType, file_type
from vocoderlib.audio.tags import after_tags, before_all_tags, before_tags


class Part(NamedTuple):
    kind: FileType
    content: ByteRange


class _Boundary(NamedTuple):
    end: int
    """Of one stream."""
    following: int
    """Where the next starts, or the file's size."""


def parts_of(file: ByteRange) -> Iterator[Part]:
    """At least one part. Each is sought only when it is asked for."""
    rest = without_leading_tags(file)
    while True:
        kind = file_type(rest)
        end, following = _mp3_boundary(rest) if kind is MP3 else _boundary(kind, rest)
        yield Part(kind, rest.part(0, end))
        if following >= rest.size:
            return
        rest = rest.part(following, rest.size)


def without_leading_tags(file: ByteRange) -> ByteRange:
    return file.part(after_tags(file, 0), file.size)


def _boundary(kind: FileType, file: ByteRange) -> _Boundary:
    if not kind.has_header:
        return _Boundary(before_tags(file), file.size)
    stated = kind.length(file)
    if stated and stated <= file.size:
        padded = min(stated + stated % 2, file.size)  # many writers add a byte to an odd length
        if boundary := _boundary_at(file, stated) or _boundary_at(file, padded):
            return boundary
    # The length is unknown or wrong, so only another header can show where the stream ends.
    following = next(file.matches(kind.signature, 1), file.size)
    stream = file.part(0, following)
    return _Boundary(before_tags(stream) if stated else before_all_tags(stream), following)


def _boundary_at(file: ByteRange, end: int) -> _Boundary | None:
    """A stream ends here if only tags lie between this and another stream, or the end of the file."""
    following = after_tags(file, end)
    if following == file.size or following >= before_tags(file) >= end:
        return _Boundary(end, file.size)
    kind = file_type(file.part(following, file.size))
    # A stated length may be too short, and samples can pass for the two bytes that start a frame of AAC or AC-3.
    return _Boundary(end, following) if kind.has_header or kind is MP3 else None


def _mp3_boundary(file: ByteRange) -> _Boundary:
    """Damage stays inside the part, so that the decoder finds it."""
    end = mp3_frames.end_of_frames(file, 0)
    while not (boundary := _boundary_at(file, end)):
        following = mp3_frames.next_stream(file, end) or file.size
        gap = file.part(end, following)
        untagged_gap = before_all_tags(gap)
        next_end = mp3_frames.end_of_frames(file, following)
        if not untagged_gap or next_end == following:
            # With a length tag the decoder knows whether frames are missing, and what follows them can go.
            return _Boundary(end if mp3_frames.has_length_tag(file, 0) else end + untagged_gap, following)
        end = next_end
    return boundary
