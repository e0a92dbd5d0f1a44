"""One sequential decode of a source, from which all its clips are cut. Nothing ever seeks in compressed audio."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import soxr
import xxhash

from vocoderlib.audio import to_samples
from vocoderlib.audio.embedded import Containers, open_cut
from vocoderlib.audio.measure import LevelMeter, Meter, Mixer, finite_extremes
from vocoderlib.audio.opening import decode_file
from vocoderlib.audio.stream import READ_FAULT, SAMPLE_RATES, DecodeError, Samples, Stream, empty, not_read, unreadable
from vocoderlib.errors import DataError, TransientError
from vocoderlib.utils.watched_file import WatchedFile

Row = dict[str, Any]


class Sink(Protocol):
    """Takes one clip's mono samples at its own rate."""

    sample_rate: int

    def write(self, samples: Samples) -> None: ...
    def close(self) -> Row: ...


NewSink = Callable[[int], Sink | None]
"""Makes the sink for a clip, given its source's rate. With none, the clip is only measured."""


def with_stream[Result](source: Row, containers: Containers, use: Callable[[Stream], Result]) -> Result:
    """Call `use` on the source's audio, and again whenever a decoder proves unfit part-way."""
    kind = source.get("container")
    path = source["path"]
    try:
        if kind == "cut":
            return use(open_cut(source["cut"]))
        if kind:
            content = containers.read(kind, path, source["member"], source["position"], source["size"])
            if isinstance(content, Stream):
                return use(content)
            return decode_file(io.BytesIO(content), source["member"], use, containers.heartbeat)
        with WatchedFile(path, buffered=False) as file:
            return decode_file(file, path, partial(_use_watched, file, use), containers.heartbeat, file.descriptor)
    except IsADirectoryError as error:
        if error.filename != path:
            raise
        raise unreadable("it is a folder") from None
    except OSError as error:
        if error.filename not in (None, path) and kind != "cut":  # `use` could not write
            raise
        raise not_read(error) from None


def _use_watched[Result](file: WatchedFile, use: Callable[[Stream], Result], stream: Stream) -> Result:
    """A fault is raised before the blocks end, so that `use` never finishes on a part of the audio."""

    def blocks() -> Iterator[Samples]:
        for block in stream.blocks:
            file.check()
            yield block
        file.check()

    return use(stream._replace(blocks=blocks()))


class _Mode(NamedTuple):
    meter_type: type[LevelMeter]
    keeps_channels: bool = False
    """Give the sink blocks of shape (sample_count, channel_count) where there are several channels."""


class _Clip:
    """Follows one clip through its source's blocks."""

    def __init__(self, row: Row, rate: int, sink: Sink | None, mode: _Mode) -> None:
        self._mixer = Mixer(row.get("channel"))
        self._meter = mode.meter_type(rate)
        self._rate, self._keeps_channels = rate, mode.keeps_channels
        self._is_empty = True
        self._sink = sink
        self._resampler: Any = None
        self._held: Samples | None = None

    def add(self, block: Samples) -> None:
        block = self._mixer.select(block)
        extremes = finite_extremes(block)
        mono = self._mixer.mix(block)
        self._is_empty = False
        self._meter.inspect(block, *extremes)
        self._meter.add(mono)
        if self._sink:
            # One block is held back, so that a clip of one block is resampled in one call.
            if self._held is not None:
                self._emit(self._sink, self._held, last=False)
            self._held = np.array(block, order="C") if self._keeps_channels and block.shape[1] > 1 else mono

    def _emit(self, sink: Sink, samples: Samples, last: bool) -> None:
        if sink.sample_rate != self._rate:
            channel_count = samples.size // len(samples)
            self._resampler = self._resampler or soxr.ResampleStream(self._rate, sink.sample_rate, channel_count)
            samples = self._resampler.resample_chunk(samples, last)
        sink.write(samples)

    def close(self) -> Row:
        if self._is_empty:
            raise empty()
        result: Row = {**self._meter.result(), "cancelled": self._mixer.cancelled}
        if self._sink and self._held is not None:
            self._emit(self._sink, self._held, last=True)
            result |= self._sink.close()
        return result


def failure(error: DecodeError) -> Row:
    return {"code": error.code, "message": str(error)}


def decode_clips(
    rows: list[Row], containers: Containers, new_sink: NewSink, heartbeat: Callable[[], None]
) -> list[Row]:
    """Measurements, or a `code` and `message`, for each of one source's clips."""
    try:
        with np.errstate(all="ignore"):  # unscaled files overflow the sums, and are rejected for their peak
            return with_stream(rows[0], containers, partial(_cut, rows, new_sink, heartbeat, mode=_Mode(Meter)))
    except DecodeError as error:
        return [failure(error) for _ in rows]


def _span(row: Row, rate: int) -> tuple[int, float]:
    """A clip's first sample and its end, which is infinite if it runs to the end of the source."""
    if row.get("offset") is None:
        return 0, np.inf
    start = to_samples(row["offset"], rate)
    if row.get("duration") is None:
        return start, np.inf
    return start, start + to_samples(row["duration"], rate)


class _Cutter:
    """Hands each block of a source to the clips that it overlaps."""

    def __init__(
        self, rows: list[Row], rate: int, new_sink: NewSink, heartbeat: Callable[[], None], mode: _Mode
    ) -> None:
        self.results: dict[int, Row] = {}  # of the clips that have ended, by their place in `rows`
        self.position = 0
        self._rows = rows
        self._rate = rate
        self._new_sink = new_sink
        self._heartbeat = heartbeat
        self._mode = mode
        self._spans = [_span(row, rate) for row in rows]
        self._waiting = deque(sorted(range(len(rows)), key=lambda index: self._spans[index]))
        self._active: dict[int, _Clip] = {}

    def add(self, block: Samples) -> None:
        block_end = self.position + len(block)
        for index in list(self._active):
            self._feed(index, block)
        while self._waiting and self._spans[self._waiting[0]][0] < block_end:
            index = self._waiting.popleft()
            self._active[index] = _Clip(self._rows[index], self._rate, self._new_sink(self._rate), self._mode)
            self._feed(index, block)
        self.position = block_end
        self._heartbeat()

    def finish(self) -> None:
        """End the clips that run to the end of the source."""
        for index in list(self._active):
            self._close(index)
            self._heartbeat()

    def _feed(self, index: int, block: Samples) -> None:
        start, end = self._spans[index]
        first = max(start - self.position, 0)
        stop = int(min(end - self.position, len(block)))
        try:
            if first < stop:
                self._active[index].add(block[first:stop])
        except DecodeError as error:
            self.results[index] = failure(error)
            del self._active[index]
        else:
            if end <= self.position + len(block):
                self._close(index)
        self._heartbeat()

    def _close(self, index: int) -> None:
        try:
            self.results[index] = self._active.pop(index).close()
        except DecodeError as error:
            self.results[index] = failure(error)


def _cut(rows: list[Row], new_sink: NewSink, heartbeat: Callable[[], None], stream: Stream, mode: _Mode) -> list[Row]:
    rate = stream.sample_rate
    if rate not in SAMPLE_RATES:
        raise unreadable(f"its header gives a sample rate of {rate} Hz")
    cutter = _Cutter(rows, rate, new_sink, heartbeat, mode)
    recording = xxhash.xxh3_64(seed=rate)
    try:
        for block in stream.blocks:
            recording.update(np.ascontiguousarray(block).data)
            cutter.add(block)
        cutter.finish()
        unfinished = failure(_past_the_end(cutter.position / rate) if cutter.position else empty())
    except DecodeError as error:  # clips that ended before the damage stand
        unfinished = failure(error)
    shared = {"recording_content": recording.intdigest(), "lossy": stream.is_lossy}
    return [cutter.results.get(index, unfinished) | shared for index in range(len(rows))]


def _past_the_end(seconds: float) -> DecodeError:
    message = f"its offset lies past the end of the file, at {seconds:.2f} s. Offsets are in seconds"
    return DecodeError("length_mismatch", message)


class _Collector:
    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self._parts: list[Samples] = []

    def write(self, samples: Samples) -> None:
        self._parts.append(samples)

    def close(self) -> Row:
        return {"audio": np.concatenate(self._parts)}


def _blocks_until(stream: Stream, end: float) -> Iterator[Samples]:
    """No block is decoded after the one that holds `end`."""
    position = 0
    while position < end:
        block = next(stream.blocks, None)
        if block is None:
            return
        position += len(block)
        yield block


def cut_clips(rows: list[Row], containers: Containers, new_sink: NewSink, keeps_channels: bool = False) -> list[Row]:
    """What each clip's sink gave, with its levels, or a `code` and a `message`.

    Their one source is decoded as far as they reach.
    """

    def cut(stream: Stream) -> list[Row]:
        end = max(_span(row, stream.sample_rate)[1] for row in rows)
        shortened = stream._replace(blocks=_blocks_until(stream, end))
        return _cut(rows, new_sink, lambda: None, shortened, _Mode(LevelMeter, keeps_channels))

    try:
        with np.errstate(all="ignore"):
            return with_stream(rows[0], containers, cut)
    except DecodeError as error:
        return [failure(error) for _ in rows]


def read_audio(clip: Row, sample_rate: int) -> Samples:
    """One clip, whole and in memory, as mono at this rate. `clip` needs only a `path`."""
    with Containers() as containers:
        (result,) = cut_clips([clip], containers, lambda _: _Collector(sample_rate))
    if "code" in result:
        kind = TransientError if result["code"] == READ_FAULT else DataError
        raise kind(f"{clip['path']}: {result['message']}.")
    audio: Samples = result["audio"]
    return audio
