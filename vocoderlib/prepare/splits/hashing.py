"""Computing the frame hashes of intervals from the store."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from vocoderlib.audio.frame_hashes import hash_frames, hash_query
from vocoderlib.audio.stream import Samples
from vocoderlib.prepare.levels import stored_lengths
from vocoderlib.prepare.splits.intervals import Intervals, Rows
from vocoderlib.prepare.splits.split import Split
from vocoderlib.store.store import Store
from vocoderlib.utils.columns import find, numbers
from vocoderlib.utils.processes import usable_cores
from vocoderlib.utils.progress import Progress

_INTERVALS_PER_JOB = 64


class IntervalHasher:
    def __init__(self, clips: pa.Table, store: Store) -> None:
        """`clips` has the columns `content`, `seconds`, `pack` and `first_block`."""
        self._store = store
        self._content = numbers(clips, "content")
        self._packs, self._first_blocks = numbers(clips, "pack"), numbers(clips, "first_block")
        self._sample_counts = stored_lengths(clips, store.sample_rate)

    def add_hashes(self, intervals: Intervals) -> Intervals:
        """Hash each interval that has no hashes and whose clip is in `clips`."""
        rows = find(intervals.content, self._content)
        indices = np.flatnonzero((rows >= 0) & ~intervals.is_hashed)
        indices = indices[np.lexsort((self._first_blocks[rows[indices]], self._packs[rows[indices]]))]
        result = replace(intervals, hashes=intervals.hashes.copy(), weak_bits=intervals.weak_bits.copy())

        def hash_batch(batch: Rows) -> int:
            for index in batch.tolist():
                self._hash_interval(result, index, rows[index])
            return len(batch)

        batches = (indices[start : start + _INTERVALS_PER_JOB] for start in range(0, len(indices), _INTERVALS_PER_JOB))
        with Progress("Indexing audio", "clips", len(indices)) as progress, ThreadPoolExecutor(usable_cores()) as pool:
            for count in pool.map(hash_batch, batches):
                progress.advance(count)
        return result

    def _hash_interval(self, intervals: Intervals, index: int, row: int) -> None:
        rate = self._store.sample_rate
        pack, first_block = self._store.pack(int(self._packs[row])), int(self._first_blocks[row])
        first = round(intervals.start[index] * rate)
        sample_count = int(min(intervals.end[index] * rate, self._sample_counts[row])) - first

        def read(start: int, count: int) -> Samples:
            samples = pack.read(first_block, first + start, count)
            pack.unmap_pages()
            return samples

        if intervals.split[index] == Split.TRAIN:
            intervals.hashes[index] = hash_frames(read, sample_count, rate)
        else:
            intervals.hashes[index], intervals.weak_bits[index] = hash_query(read, sample_count, rate)
