"""Decoding through libsndfile, with the checks that it lacks: it reads a truncated file short and says nothing."""

import io
import re
import struct
from collections.abc import Iterator

import numpy as np
import soundfile as sf

from vocoderlib.audio import mp3_frames
from vocoderlib.audio.byte_range import ByteRange
from vocoderlib.audio.stream import BLOCK_SAMPLES, DecodeError, Samples, Stream, truncated, unreadable
from vocoderlib.audio.tags import after_tags, before_tags

_SHORTFALL = re.compile(r"^\s*(?:data|SSND|Data Size|riff|Riff size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_FRAMES = 2**40
_MOST_JUNK_AFTER_MP3 = 2048

_LOSSLESS_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ALAC")


class LengthUnknownError(Exception):
    """libsndfile stopped before an MP3's end: at a length that it guessed, or where another stream starts."""


class _Sequential(sf.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """soundfile would seek after each read, which in an MP3 changes the samples that follow."""
        return False


def open_sndfile(file: ByteRange, descriptor: int | None = None) -> Stream:
    """Given the descriptor of a file that the range covers, libsndfile reads through that."""
    source: object = file if descriptor is None else descriptor
    fault = None
    if file.at(0, 4) == b"RIFF" and (data := _wav_data_chunk(file)):
        start, declared = data
        present = file.size - start
        if declared == 0 and present and not re.match(rb"LIST|id3 |ID3 |cue |JUNK", file.at(start, 4)):
            source = _UnsizedWav(file.part(0, file.size), start)  # it closes the range that it is given
        elif declared > present + 1 and not _is_placeholder(declared):
            fault = truncated(f"its header promises {declared:,} bytes of audio, and it holds {present:,}")
    file.seek(0)
    try:
        sound = _Sequential(source, closefd=False)
    except sf.LibsndfileError as error:
        raise fault or unreadable(error.error_string) from None
    return Stream(sound.samplerate, _blocks(sound, file, fault), not sound.subtype.startswith(_LOSSLESS_SUBTYPES))


def _is_placeholder(declared: int) -> bool:
    """Programs that write to a pipe cannot know the length, and give about 2 GB or 4 GB."""
    return abs(declared - 2**31) <= 2**17 or declared >= 2**32 - 2**17


def _wav_data_chunk(file: ByteRange) -> tuple[int, int] | None:
    position = 12
    for _ in range(1000):
        header = file.at(position, 8)
        if len(header) < 8:
            break
        name, length = struct.unpack("<4sI", header)
        if name == b"data":
            return position + 8, length
        position += 8 + length + length % 2
    return None


class _UnsizedWav(io.BufferedReader):
    """Shows a data length of 0, which libsndfile takes at its word, as "to the end of the file"."""

    def __init__(self, file: ByteRange, data_start: int) -> None:
        super().__init__(file)
        self._length_bytes = range(data_start - 4, data_start)

    def readinto(self, buffer: object, /) -> int:
        position = self.tell()
        view = memoryview(buffer)  # type: ignore[arg-type]
        count = super().readinto(view)
        for index in self._length_bytes:
            if position <= index < position + count:
                view[index - position] = 0xFF
        return count


def _blocks(sound: _Sequential, file: ByteRange, fault: DecodeError | None) -> Iterator[Samples]:
    with sound:
        # Converting 16-bit samples in numpy is several times quicker than in libsndfile.
        dtype = "int16" if sound.subtype == "PCM_16" else "float32"
        length = min(sound.frames + 1, BLOCK_SAMPLES // min(sound.channels, 4))
        decoded = 0
        while True:
            block = np.empty((length, sound.channels), dtype)
            try:
                count = sound.buffer_read_into(block, dtype)
            except sf.LibsndfileError as error:
                raise truncated(f"decoding failed part-way ({error.error_string.rstrip('.')})") from None
            decoded += count
            if count:
                yield block[:count] * np.float32(1 / 32768) if dtype == "int16" else block[:count]
            if count < length:
                break
        fault = fault or _shortfall(sound, file, decoded)
        if fault:
            raise fault


def _shortfall(sound: _Sequential, file: ByteRange, decoded: int) -> DecodeError | None:
    """The error for a file that gave less audio than it should hold. Each format shows that in its own way."""
    declared = sound.frames
    kind = sound.format
    if kind in ("WAV", "WAVEX"):  # libsndfile has counted their samples from the file's size
        ended_early = decoded < declared and sound.subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW"))
        return truncated(f"it gave {decoded:,} of its {declared:,} samples") if ended_early else None
    if kind == "OGG":
        if decoded < declared and "reports a hole" in sound.extra_info:
            return truncated(f"pages are missing, so it gave {decoded:,} of its {declared:,} samples")
        return missing_ogg_end(file)
    if kind == "MP3":
        if _stopped_early(file):
            raise LengthUnknownError
        if not re.search(rb"Xing|Info", file.at(after_tags(file, 0), 128)):
            return None
    elif kind == "NIST":
        count = re.search(rb"sample_count -i (\d+)", file.at(0, 1024))
        declared = int(count[1]) if count else declared
    elif kind == "FLAC":
        if decoded == declared and file.tell() < file.size:
            return truncated("it goes on after the samples that its header promises")
    else:
        for promised, present in (map(int, match) for match in _SHORTFALL.findall(sound.extra_info)):
            if promised > present + 1 and not _is_placeholder(promised):
                return truncated(f"its header promises {promised:,} bytes, and it holds {present:,}")
    slack = 2 * 1152 if kind == "MP3" else 0  # encoders disagree on whether the tag's own frame counts
    if decoded + slack < declared < _UNKNOWN_FRAMES:
        return truncated(f"its header promises {declared:,} samples, and it holds {decoded:,}")
    return None


def missing_ogg_end(file: ByteRange) -> DecodeError | None:
    """The error for an Ogg file, unless a whole page with the end-of-stream flag is among its last."""
    tail = file.at(max(0, file.size - 2**17), 2**17)
    for page in re.finditer(rb"OggS\x00[\x04-\x07].{20}(.)", tail, re.DOTALL):
        body = page.end() + page[1][0]
        if body + sum(tail[page.end() : body]) <= len(tail):
            return None
    return truncated("it has no end-of-stream mark")


def _stopped_early(file: ByteRange) -> bool:
    """Whether what the decoder left of an MP3 may be audio."""
    position = file.tell()
    end = before_tags(file)
    unread = file.part(min(position, end), end)
    return unread.size > _MOST_JUNK_AFTER_MP3 or mp3_frames.next_stream(unread, 0) is not None
