"""A pool of decoding processes. It tries again after a fault in reading, and lays a crash or a hang to one file."""

import secrets
import time
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.audio.stream import READ_FAULT
from vocoderlib.errors import TransientError
from vocoderlib.store.decoder_watch import SLOW_WORK_SECONDS, DecoderLostError, WatchedDecoder
from vocoderlib.store.measurements import TRANSIENT_CODES, Measurement, index_schema, with_versions
from vocoderlib.utils.columns import labelled, with_columns
from vocoderlib.utils.locations import RETRY_PAUSES_SECONDS, is_url
from vocoderlib.utils.processes import usable_cores

if TYPE_CHECKING:
    from vocoderlib.store.decoder_process import Job
    from vocoderlib.store.store import Store

_MOST_STARTED_AHEAD = 4
_Decode = Callable[[pa.Table], pa.Table]
"""From rows of a shard to their measurements, as one job."""


class DecoderPool:
    """Any number of threads may use it; each borrows a process. `advance` is told of the clips that are done."""

    def __init__(self, timeout_seconds: float, advance: Callable[[int], None] = lambda _: None) -> None:
        self.advance = advance
        self.timeout_seconds = timeout_seconds
        self._decoders: list[WatchedDecoder] = []
        self._idle: SimpleQueue[WatchedDecoder] = SimpleQueue()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for decoder in self._decoders:
            decoder.process.kill()  # this releases the threads that wait on one
        while not self._idle.empty():
            self._idle.get().close()

    def start(self, count: int) -> None:
        """Start processes ahead of need, so that they import while the caller reads manifests."""
        for _ in range(count):
            decoder = WatchedDecoder()
            self._decoders.append(decoder)
            self._idle.put(decoder)

    def decode(self, shard: pa.Table, store: "Store", measurements: list[Measurement]) -> pa.Table:
        """Put a shard's clips in the store, and give their measurements.

        Clips whose storage fails are tried again. Those that still fail come back with the code READ_FAULT.
        """
        return self._with_retries(shard, lambda part: self._decode_into_pack(part, store, measurements))

    def measure_sources(
        self, shard: pa.Table, measurements: Iterable[Measurement], sample_rate: int | None = None
    ) -> pa.Table:
        """As `decode`, but keep no audio. Of the measurements of stored samples, only those given are made."""

        def decode(part: pa.Table) -> pa.Table:
            job = _job(part, measurements, sample_rate)
            return _as_table(part, self._run(job))

        return self._with_retries(shard, decode)

    def measure_stored(self, clips: pa.Table, measurements: Iterable[Measurement], store: "Store") -> pa.Table:
        """Measure clips from their packs. `clips` needs `key`, `pack`, `first_block` and `samples`."""
        paths = pa.array([str(store.path(pack)) for pack in clips["pack"].to_pylist()], pa.string())
        places = with_columns(clips.select(["first_block", "samples"]), pack_path=paths)
        job = _job(places, measurements, store.sample_rate)
        job["action"] = "measure"
        try:
            results = self._run(job)
        except DecoderLostError as lost:
            raise TransientError(f"A measuring process {lost}.") from None
        self.advance(len(clips))
        return _as_table(clips, results)

    def _with_retries(self, shard: pa.Table, decode: _Decode) -> pa.Table:
        done = []
        for pause in RETRY_PAUSES_SECONDS:
            measured = self._around_crashes(shard, decode)
            is_unread = labelled(measured, "code", READ_FAULT)
            done.append(measured.filter(~is_unread))
            if not is_unread.any():
                return pa.concat_tables(done)
            shard = shard.filter(pc.is_in(shard["key"], measured["key"].filter(is_unread)))
            self.advance(-len(shard))
            time.sleep(pause)
        done.append(self._around_crashes(shard, decode))
        return pa.concat_tables(done)

    def _around_crashes(self, shard: pa.Table, decode: _Decode) -> pa.Table:
        """Reject a source that hangs its decoder or crashes it twice, and decode the rest without it."""
        done = []
        pending = [(shard, False)]
        while pending:
            part, has_crashed_before = pending.pop()
            try:
                measured = decode(part)
            except DecoderLostError as lost:
                if lost.row < 0 or self._closed:
                    raise TransientError(f"A decoding process {lost}.") from None
                before, suspect, after = _split_at_source(part, lost.row)
                pending += [(rest, False) for rest in (before, after) if len(rest)]
                if not lost.hung and not has_crashed_before:  # it may have been killed from outside
                    pending.append((suspect, True))
                    continue
                measured = _as_table(suspect, [_rejection(suspect, lost)] * len(suspect))
            done.append(measured)
            self.advance(len(measured))
        return pa.concat_tables(done)

    def _decode_into_pack(self, part: pa.Table, store: "Store", measurements: list[Measurement]) -> pa.Table:
        pack = secrets.randbits(64)
        job = _job(part, measurements, store.sample_rate)
        job["pack"] = str(store.path(pack))
        try:
            results = self._run(job)
        except BaseException:
            store.discard_unfinished(pack)
            raise
        measured = _as_table(part, results, pack)
        lasting = measured.filter(pc.invert(pc.is_in(measured["code"], pa.array(TRANSIENT_CODES))))
        if len(lasting):
            store.commit(pack, with_versions(lasting, measurements))
        else:
            store.remove(pack)
        return measured

    def _run(self, job: "Job") -> list[dict[str, Any]]:
        timeout = self.timeout_seconds
        if "cut" in job["columns"] or job["functions"]:  # Lhotse, or a model, may take long to load
            timeout = max(timeout, SLOW_WORK_SECONDS)
        decoder = self._borrow()
        try:
            results = decoder.run(job, timeout, self.advance)
        except BaseException:
            decoder.close()
            raise
        self._idle.put(decoder)
        return results

    def _borrow(self) -> WatchedDecoder:
        while not self._closed:
            try:
                return self._idle.get_nowait()
            except Empty:
                self.start(1)
        raise TransientError("Decoding was stopped.")


def started_pool() -> DecoderPool:
    """For a caller that has imports and manifests still ahead of it. It sets the timeout once it knows one."""
    pool = DecoderPool(SLOW_WORK_SECONDS)
    pool.start(min(usable_cores(), _MOST_STARTED_AHEAD))
    return pool


def _job(rows: pa.Table, measurements: Iterable[Measurement], sample_rate: int | None) -> "Job":
    columns = {name: rows[name].to_pylist() for name in rows.column_names if rows[name].null_count < len(rows)}
    functions = {
        measurement.name: f"{measurement.function.__module__}:{measurement.function.__qualname__}"
        for measurement in measurements
        if measurement.function
    }
    return {"action": "decode", "columns": columns, "pack": None, "sample_rate": sample_rate, "functions": functions}


def _split_at_source(part: pa.Table, first_row: int) -> tuple[pa.Table, pa.Table, pa.Table]:
    """The rows before a source's, its own, and those after."""
    count = pc.sum(pc.equal(part["source"], part["source"][first_row])).as_py()
    return part.slice(0, first_row), part.slice(first_row, count), part.slice(first_row + count)


def _rejection(clips: pa.Table, lost: DecoderLostError) -> dict[str, str]:
    if lost.hung and is_url(clips["path"][0].as_py()):
        return {"code": READ_FAULT, "message": f"it could not be read (its server {lost})"}
    code = "decoder_timeout" if lost.hung else "decoder_crash"
    return {"code": code, "message": f"its decoder {lost}. Replace it, or convert it to WAV"}


def _as_table(part: pa.Table, results: list[dict[str, Any]], pack: int | None = None) -> pa.Table:
    table = pa.Table.from_pylist(results, index_schema())
    return with_columns(table, key=part["key"], pack=pa.array([pack] * len(table), pa.uint64()))
