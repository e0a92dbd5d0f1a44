"""Decoding through PyAV, of video and of the audio formats that libsndfile lacks."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from vocoderlib.audio.byte_range import ByteRange
from vocoderlib.audio.stream import BLOCK_SAMPLES, DecodeError, Samples, Stream, truncated, unreadable
from vocoderlib.errors import missing_extra

# For a file whose first bytes tell nothing. No playlists: they would make FFmpeg open other files and addresses.
_FORMATS = "mov,mp4,m4a,3gp,matroska,webm,aac,avi,asf,amr,mp3,ogg,wav,flac,nistsphere"
# The length of these is a guess from the bit rate, or from times that need not start at 0 nor run on.
_GUESSED_LENGTHS = ("aac", "mp3", "amr", "ac3", "eac3", "dts", "mpegts", "mpeg")


def open_ffmpeg(file: ByteRange, what: str, demuxers: str) -> Stream:
    """FFmpeg must find by itself that the file is for one of these demuxers, or for a common one if none is given."""
    try:
        import av
    except ImportError:
        raise DecodeError("needs_extra", missing_extra(f"decoding {what}", "av")) from None
    file.seek(0)
    options = {"format_whitelist": demuxers or _FORMATS, "protocol_whitelist": "none"}
    try:
        container = av.open(file, "r", options=options)
    except av.FFmpegError as error:
        raise unreadable(error.strerror) from None
    track = next(iter(container.streams.audio), None)
    if track is None or not track.cctx or not track.cctx.sample_rate:
        container.close()
        raise unreadable("it has no audio track")
    if container.format.name == "caf" and track.cctx.name == "alac":
        # ALAC's last packet holds no padding, and FFmpeg would cut the padding that CAF states from its audio.
        track.cctx.options = {"flags2": "+skip_manual"}
    is_lossy = not track.cctx.codec.lossless
    return Stream(track.cctx.sample_rate, _blocks(av, container, track.cctx.sample_rate), is_lossy)


def _blocks(av: Any, container: Any, rate: int) -> Iterator[Samples]:
    with container:
        decoded = 0
        try:
            # Where raw streams such as AAC were joined, the rate and the channels may change.
            for _, frames in groupby(container.decode(container.streams.audio[0]), _setup):
                for block in _as_blocks(av.AudioResampler("fltp", rate=rate), frames):
                    decoded += len(block)
                    yield block
        except (av.FFmpegError, ValueError, IndexError) as error:  # the last if damage makes a new track appear
            raise truncated(f"decoding failed part-way ({getattr(error, 'strerror', error)})") from None
        declared = _declared_seconds(av, container)
        if declared - decoded / rate > max(0.25, 0.02 * declared):
            raise truncated(f"its header promises {declared:.2f} s, and it holds {decoded / rate:.2f} s")


def _setup(frame: Any) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _as_blocks(resampler: Any, frames: Iterator[Any]) -> Iterator[Samples]:
    pending: list[Samples] = []
    count = 0
    for frame in frames:
        for converted in resampler.resample(frame):
            pending.append(converted.to_ndarray().T)
            count += converted.samples
        if count >= BLOCK_SAMPLES:
            yield np.concatenate(pending)
            pending = []
            count = 0
    if pending:
        yield np.concatenate(pending)


def _declared_seconds(av: Any, container: Any) -> float:
    """The audio's length by the header, or 0 where that cannot be trusted."""
    if container.format.name in _GUESSED_LENGTHS:
        return 0.0
    track = container.streams.audio[0]
    if track.duration:
        return float(track.duration * track.time_base)
    if len(container.streams) == 1 and container.duration:
        return float(container.duration / av.time_base)
    return 0.0
