"""A clip in a pack, as the function of a measurement sees it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from vocoderlib.audio.stream import BLOCK_SAMPLES, Samples
from vocoderlib.store.packs import Pack


@dataclass(frozen=True)
class StoredAudio:
    """Mono samples, before any gain or trimming. A clip may last hours, so it is read a part at a time."""

    sample_rate: int
    """The store's. In `check` it is --sample-rate, or else the clip's own."""
    length: int
    """In samples."""
    _pack: Pack
    _first_block: int
    _heartbeat: Callable[[], None]

    def read(self, start: int, count: int) -> Samples:
        """`count` samples from `start`, or as many as are left."""
        self._heartbeat()
        count = min(count, self.length - start)
        if count <= 0:
            return np.empty(0, np.float32)
        return self._pack.read(self._first_block, start, count)

    def chunks(self, size: int = BLOCK_SAMPLES) -> Iterator[Samples]:
        """The whole clip in order. Only the last chunk may be shorter than `size`."""
        for start in range(0, self.length, size):
            yield self.read(start, size)
