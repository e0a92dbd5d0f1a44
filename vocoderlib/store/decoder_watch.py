"""The parent's end of one decoding process: it sends a job, and watches for a crash or a hang until the reply."""

import json
import mmap
import os
import socket
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from vocoderlib.errors import StoreDamagedError
from vocoderlib.utils.processes import HEARTBEATS, ROW, end_child, start_child

if TYPE_CHECKING:
    from vocoderlib.store.decoder_process import Job

SLOW_WORK_SECONDS = 600
"""How long a process may be silent at work that gives no heartbeats: starting up, loading a cut, syncing a pack."""
_POLL_SECONDS = 0.2
_COUNTER_BYTES = 16
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class DecoderLostError(Exception):
    """The process crashed or hung. `row` is the first row of the source that it was at, or -1."""

    def __init__(self, detail: str, row: int, hung: bool) -> None:
        super().__init__(detail.strip())
        self.row = row
        self.hung = hung


class WatchedDecoder:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(_COUNTER_BYTES)
            self._shared = mmap.mmap(shared.fileno(), _COUNTER_BYTES)
            self._counters = memoryview(self._shared).cast("q")
            descriptors = (theirs.fileno(), shared.fileno())
            self.process = start_child(
                "vocoderlib.store.decoder_process",
                *descriptors,
                pass_fds=descriptors,
                stdout=self._output,
                stderr=self._output,
                env=os.environ | _ONE_THREAD,
            )
        self._connection = Connection(ours.detach())

    def run(self, job: "Job", timeout: float, advance: Callable[[int], None]) -> list[dict[str, Any]]:
        """Give a result for each row, or raise what the process met."""
        self._counters[ROW] = -1
        try:
            self._connection.send_bytes(json.dumps(job).encode())
            self._wait_for_reply(timeout, advance)
            reply = json.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            raise self._crashed() from None
        if "os_error" in reply:
            raise OSError(*reply["os_error"])
        if "damage" in reply:
            raise StoreDamagedError(reply["damage"])
        if "traceback" in reply:
            raise RuntimeError(f"A measurement failed in a decoding process:\n{reply['traceback']}")
        results: list[dict[str, Any]] = reply["results"]
        return results

    def _wait_for_reply(self, timeout: float, advance: Callable[[int], None]) -> None:
        """Progress is shown meanwhile and taken back at the end, as only the caller knows which rows are done."""
        rows_shown = 0
        heartbeats = self._counters[HEARTBEATS]
        last_beat = time.monotonic()
        try:
            while not self._connection.poll(_POLL_SECONDS):
                row = self._counters[ROW]
                advance(max(row - rows_shown, 0))
                rows_shown = max(row, rows_shown)
                patience = timeout if row >= 0 else SLOW_WORK_SECONDS
                if self._counters[HEARTBEATS] != heartbeats:
                    heartbeats = self._counters[HEARTBEATS]
                    last_beat = time.monotonic()
                elif time.monotonic() - last_beat > patience:
                    raise DecoderLostError(f"gave nothing for {patience:g} s", row, hung=True)
        finally:
            advance(-rows_shown)

    def _crashed(self) -> DecoderLostError:
        status = self.process.wait()
        self._output.seek(0)
        output = self._output.read().decode(errors="replace")
        last_line = output.strip().rpartition("\n")[2]
        return DecoderLostError(f"ended with status {status} {last_line}", self._counters[ROW], hung=False)

    def close(self) -> None:
        end_child(self.process)
        self._connection.close()
        self._output.close()
        self._counters.release()
        self._shared.close()
