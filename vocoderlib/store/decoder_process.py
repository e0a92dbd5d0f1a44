"""A decoding process. It is apart from its parent so that a decoder's crash or hang costs one file."""

import json
import mmap
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from multiprocessing.connection import Connection
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from vocoderlib.audio.decode import Row, decode_clips
from vocoderlib.audio.embedded import Containers
from vocoderlib.audio.stream import READ_FAULT
from vocoderlib.errors import StoreDamagedError
from vocoderlib.store.packs import ClipWriter, Pack, PackWriteError, PackWriter
from vocoderlib.store.stored_audio import StoredAudio
from vocoderlib.utils.files import atomic_file
from vocoderlib.utils.processes import HEARTBEATS, ROW, keep_freed_memory, when_parent_dies

_OUTAGE_FAULTS = 5  # in an outage each file would take its client's retries, and a shard would take hours
_NOT_TRIED = {"code": READ_FAULT, "message": "it was not tried, as the files before it could not be read"}


class Job(TypedDict):
    """What the parent asks for, as JSON. The reply has a result for each row."""

    action: Literal["decode", "measure"]
    """To decode sources, or to measure clips that are in packs already."""
    columns: dict[str, list[Any]]
    pack: str | None
    """Where to write the decoded audio, if it is to be kept."""
    sample_rate: int | None
    """None leaves each clip at its own."""
    functions: dict[str, str]
    """The measurements to make of stored samples, each as `module:function`."""


class _MeasurementError(Exception):
    """A fault in our own code, which must not be blamed on the file."""


class _Decoder:
    def __init__(self, counters: "memoryview") -> None:
        self._counters = counters
        self._containers = Containers(self._heartbeat)  # kept across jobs, so that a compressed tar is inflated once

    def _heartbeat(self) -> None:
        self._counters[HEARTBEATS] += 1

    def reply_to(self, job: Job) -> dict[str, Any]:
        columns = job["columns"]
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        try:
            return {"results": self._results(job, rows)}
        except (OSError, PackWriteError) as error:
            cause = error if isinstance(error, OSError) else error.__cause__
            assert isinstance(cause, OSError)
            return {"os_error": [cause.errno, cause.strerror, job["pack"] or cause.filename]}
        except StoreDamagedError as error:
            return {"damage": str(error)}
        except _MeasurementError:
            return {"traceback": traceback.format_exc()}

    def _results(self, job: Job, rows: list[Row]) -> list[Row]:
        if job["action"] == "measure":
            return self._measure_stored(job, rows)
        if job["pack"]:
            return self._decode_into_pack(job, rows, Path(job["pack"]))
        if job["functions"]:
            return self._each_source(rows, lambda clips: self._decode_into_scratch_pack(job, clips))
        return self._each_source(rows, lambda clips: self._decode(job, clips, None))

    def _each_source(self, rows: list[Row], decode: Callable[[list[Row]], list[Row]]) -> list[Row]:
        """Tells the parent which source it is at, so that a crash or a hang is laid to the right one."""
        results: list[Row] = []
        faults_in_a_row = 0
        for _, clips in groupby(rows, itemgetter("source")):
            self._counters[ROW] = len(results)
            self._heartbeat()
            if faults_in_a_row >= _OUTAGE_FAULTS:
                results += [_NOT_TRIED for _ in clips]
                continue
            results += decode(list(clips))
            faults_in_a_row = faults_in_a_row + 1 if results[-1].get("code") == READ_FAULT else 0
        self._counters[ROW] = -1
        return results

    def _decode(self, job: Job, clips: list[Row], writer: PackWriter | None) -> list[Row]:
        def new_sink(source_rate: int) -> ClipWriter | None:
            return ClipWriter(writer, job["sample_rate"] or source_rate) if writer else None

        return decode_clips(clips, self._containers, new_sink, self._heartbeat)

    def _decode_into_pack(self, job: Job, rows: list[Row], path: Path) -> list[Row]:
        with atomic_file(path) as file:
            writer = PackWriter(file)
            results = self._each_source(rows, lambda clips: self._decode(job, clips, writer))
            writer.finish()
        if job["functions"]:
            self._add_measurements(job, Pack(path), results)
        return results

    def _decode_into_scratch_pack(self, job: Job, clips: list[Row]) -> list[Row]:
        """With no store, a source's samples lie in a nameless file for as long as they are measured."""
        with tempfile.TemporaryFile() as file:
            writer = PackWriter(file)
            results = self._decode(job, clips, writer)
            writer.finish()
            file.flush()
            self._add_measurements(job, Pack(Path(f"/dev/fd/{file.fileno()}")), results)
        return results

    def _add_measurements(self, job: Job, pack: Pack, results: list[Row]) -> None:
        for result in results:
            if "code" not in result:
                result.update(self._measure(job, pack, result))

    def _measure_stored(self, job: Job, rows: list[Row]) -> list[Row]:
        open_pack = lru_cache(8)(Pack)
        results = []
        for number, row in enumerate(rows):
            self._counters[ROW] = number
            results.append(self._measure(job, open_pack(Path(row["pack_path"])), row))
        return results

    def _measure(self, job: Job, pack: Pack, clip: Row) -> Row:
        rate = job["sample_rate"] or clip["source_rate"]
        audio = StoredAudio(rate, clip["samples"], pack, clip["first_block"], self._heartbeat)
        values = {}
        for name, function in job["functions"].items():
            try:
                value = _imported(function)(audio)
            except StoreDamagedError:
                raise
            except Exception as error:
                raise _MeasurementError(name) from error
            values[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        return values


_imported = lru_cache(pkgutil.resolve_name)


def main() -> None:
    """The arguments are the descriptors of a socket and of the shared counters."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, and so removes a half-written pack
    signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def leave() -> None:
        signal.alarm(1)  # in case a decoder is stuck where Python cannot unwind
        os.kill(os.getpid(), signal.SIGTERM)

    when_parent_dies(leave)
    keep_freed_memory()
    connection = Connection(int(sys.argv[1]))
    counters = memoryview(mmap.mmap(int(sys.argv[2]), 0)).cast("q")
    decoder = _Decoder(counters)
    while True:
        job = json.loads(connection.recv_bytes())
        connection.send_bytes(json.dumps(decoder.reply_to(job)).encode())


if __name__ == "__main__":
    main()
