"""All the clips of one source from one decode, held in memory while they are small, and else in a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterator

import numpy as np

from vocoderlib.audio.decode import Row, cut_clips
from vocoderlib.audio.embedded import Containers
from vocoderlib.audio.stream import Samples

_MOST_BYTES_IN_MEMORY = 2**24


class _Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)  # once the last of its clips has gone

    def add(self, samples: Samples) -> tuple[int, int]:
        """Gives their place. All are added before any is read."""
        try:
            return self._file.tell(), self._file.write(samples.tobytes())
        except OSError as error:
            error.filename = tempfile.gettempdir()  # or the source would be blamed
            raise

    def read(self, start: int, size: int) -> Samples:
        with self._lock:
            self._file.seek(start)
            return np.frombuffer(self._file.read(size), np.float32)


class SpooledClip:
    """Audio that can be read any number of times. With several channels, a block is (channel_count, sample_count)."""

    def __init__(self, spool: _Spool, sample_rate: int) -> None:
        self.sample_rate, self.samples, self.channel_count = sample_rate, 0, 1
        self._spool = spool
        self._places: list[tuple[int, int]] = []

    def write(self, samples: Samples) -> None:
        self._places.append(self._spool.add(samples))
        self.samples += len(samples)
        self.channel_count = samples.shape[1] if samples.ndim == 2 else 1

    def close(self) -> Row:
        return {"audio": self}

    def blocks(self) -> Iterator[Samples]:
        blocks = (self._spool.read(*place) for place in self._places if place[1])
        return blocks if self.channel_count == 1 else (block.reshape(-1, self.channel_count).T for block in blocks)


def spool_clips(rows: list[Row], sample_rate: int, containers: Containers, keeps_channels: bool) -> list[Row]:
    """For each of one source's rows, its `audio`, or a `code` and a `message`."""
    spool = _Spool()
    return cut_clips(rows, containers, lambda _: SpooledClip(spool, sample_rate), keeps_channels)
