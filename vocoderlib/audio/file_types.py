"""What kind of audio a file holds, told by its first bytes and never by its name."""

import re
from collections.abc import Callable
from typing import NamedTuple

from vocoderlib.audio import mp3_frames, stated_lengths
from vocoderlib.audio.byte_range import ByteRange

_HEAD_BYTES = 1024


class FileType(NamedTuple):
    name: str
    signature: re.Pattern[bytes]
    demuxer: str
    """FFmpeg's name for it. No playlist format belongs here: FFmpeg would open other files and addresses."""
    needs_ffmpeg: bool = True
    length: Callable[[ByteRange], int | None] = lambda file: None
    has_header: bool = True
    """Without one the signature starts every frame, and joined files are one stream."""
    ffmpeg_codecs: re.Pattern[bytes] | None = None
    """Matches first bytes that name a codec which FFmpeg has, and which libsndfile may refuse."""


def _pattern(expression: bytes) -> re.Pattern[bytes]:
    return re.compile(expression, re.DOTALL)


# By their format tags: MP2, AMR, AAC, WMA, G.722, AC-3, DTS and FLAC.
_WAV_CODECS = _pattern(rb"fmt .\0\0\0([\x50\x57\xff]\0|[\x60-\x63]\x01|\x8f\x02|[\0\x01]\x20|\xac\xf1)")
_CAF_CODECS = _pattern(rb"desc.{16}(alac|aac[ hp]|opus|flac|ima4|ilbc|samr|ac-3|\.mp[23])")
_OGG_CODECS = _pattern(rb"\x7fFLAC|Speex   |\x80theora|fishead\0")

WAV = FileType("WAV", _pattern(rb"RIF[FX].{4}WAVE"), "wav", False, stated_lengths.riff, ffmpeg_codecs=_WAV_CODECS)
FLAC = FileType("FLAC", _pattern(rb"fLaC[\0\x80]\0\0\x22"), "flac", False)
OGG = FileType("Ogg", _pattern(rb"OggS\0\x02\0{8}"), "ogg", False, stated_lengths.ogg, ffmpeg_codecs=_OGG_CODECS)
MP3 = FileType("MP3", mp3_frames.SYNC, "mp3", False, has_header=False)
UNKNOWN = FileType("a file with this suffix", _pattern(b""), "", False, has_header=False)
_FILE_TYPES = (
    WAV,
    FLAC,
    OGG,
    FileType("RF64", _pattern(rb"RF64.{4}WAVE"), "wav", False, stated_lengths.rf64),
    FileType("Wave64", _pattern(rb"riff\x2e\x91\xcf\x11"), "w64", False, stated_lengths.wave64),
    FileType("AIFF", _pattern(rb"FORM.{4}AIF[FC]"), "aiff", False, stated_lengths.aiff),
    FileType("AU", _pattern(rb"\.snd\0\0.{6}\0\0\0"), "au", False, stated_lengths.au),
    FileType("CAF", _pattern(rb"caff\0\x01\0\0"), "caf", False, stated_lengths.caf, ffmpeg_codecs=_CAF_CODECS),
    FileType(
        "SPHERE",
        _pattern(rb"NIST_1A\n"),
        "nistsphere",
        False,
        stated_lengths.sphere,
        ffmpeg_codecs=_pattern(rb"pcm,embedded-shorten"),
    ),
    # HEIF and AVIF pictures are MP4 files too.
    FileType("m4a and MP4", _pattern(rb"\0\0..ftyp(?!hei|mif1|avif)"), "mov", length=stated_lengths.mp4),
    FileType("Matroska", _pattern(rb"\x1aE\xdf\xa3.{1,50}(webm|matroska)"), "matroska", length=stated_lengths.matroska),
    FileType("AVI", _pattern(rb"RIFF.{4}AVI "), "avi", length=stated_lengths.riff),
    FileType("WMA", _pattern(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11"), "asf"),
    FileType("AMR", _pattern(rb"#!AMR(-WB)?\n"), "amr"),
    FileType("FLV", _pattern(rb"FLV\x01.\0\0\0\x09"), "flv"),
    FileType("True Audio", _pattern(rb"TTA1\x01\0.\0"), "tta"),
    FileType("Monkey's Audio", _pattern(rb"MAC .[\x0e\x0f].[\0-\x13]"), "ape"),
    # The block that starts at sample 0, holds samples, and is that of the first channels.
    FileType("WavPack", _pattern(rb"wvpk.{5}\x04.{6}\0{4}(?!\0{4}).{5}[\x08-\x0f\x18-\x1f]"), "wv"),
    FileType("AAC", _pattern(rb"\xff[\xf0\xf1\xf8\xf9]"), "aac", has_header=False),
    FileType("AC-3", _pattern(rb"\x0b\x77...[\0-\x87]"), "ac3,eac3", has_header=False),
    FileType("DTS", _pattern(rb"\x7f\xfe\x80\x01"), "dts", has_header=False),
    FileType("MPEG-TS", _pattern(rb"G[\0\x40].{186}(G.{187}){3}"), "mpegts", has_header=False),
    FileType("MPEG video", _pattern(rb"\0\0\x01\xba"), "mpeg", has_header=False),
)


def file_type(file: ByteRange) -> FileType:
    head = file.at(0, _HEAD_BYTES)
    for kind in _FILE_TYPES:
        if kind.signature.match(head):
            return kind
    return MP3 if mp3_frames.starts_stream(file, 0) else UNKNOWN


def has_ffmpeg_codec(kind: FileType, file: ByteRange) -> bool:
    """Whether a file that libsndfile refused shows a codec that FFmpeg has. If not, it is damaged."""
    return bool(kind.ffmpeg_codecs and kind.ffmpeg_codecs.search(file.at(0, _HEAD_BYTES)))
