"""Making one stream of several, which may differ in sample rate and in channels."""

from collections.abc import Iterator

import numpy as np
import soxr

from vocoderlib.audio.measure import Mixer
from vocoderlib.audio.stream import SAMPLE_RATES, Samples, Stream, unreadable


def joined(streams: Iterator[Stream]) -> Stream:
    """With the sample rate and the channels of the first."""
    first = next(streams)

    def blocks() -> Iterator[Samples]:
        yield from first.blocks
        for stream in streams:
            yield from _at_rate(stream, first.sample_rate)

    return first._replace(blocks=_with_same_channels(blocks()))


def _at_rate(stream: Stream, rate: int) -> Iterator[Samples]:
    if stream.sample_rate == rate:
        yield from stream.blocks
        return
    if rate not in SAMPLE_RATES or stream.sample_rate not in SAMPLE_RATES:
        raise unreadable(f"its streams have sample rates of {rate} Hz and {stream.sample_rate} Hz")
    resampler = None
    for block in _with_same_channels(stream.blocks):
        resampler = resampler or soxr.ResampleStream(stream.sample_rate, rate, block.shape[1])
        for start in range(0, len(block), stream.sample_rate):  # a second at a time, as the rate may rise far
            yield resampler.resample_chunk(np.ascontiguousarray(block[start : start + stream.sample_rate]))
    if resampler:
        yield resampler.resample_chunk(np.ascontiguousarray(block[:0]), last=True)


def _with_same_channels(blocks: Iterator[Samples]) -> Iterator[Samples]:
    """A block with other channels than the first is mixed to mono, and that is put on every channel."""
    channels = 0
    for block in filter(len, blocks):
        channels = channels or block.shape[1]
        if block.shape[1] == channels:
            yield block
        else:
            yield np.repeat(Mixer(None).mix(block)[:, None], channels, axis=1)
