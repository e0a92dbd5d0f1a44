"""The long pauses of a dataset's clips, which count neither towards a corpus's hours nor towards its draws."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vocoderlib.utils.columns import numbers

Integers = NDArray[np.int64]


class Pauses(NamedTuple):
    """One element for each pause, in order. Its times are samples, from the start of the used part of its clip."""

    row: Integers
    start: Integers
    end: Integers

    @classmethod
    def measured(cls, clips: pa.Table, sample_rate: int) -> Self:
        """From the store's `pauses`, which are seconds from the start of the whole clip."""
        rows, seconds = _flattened(clips["pauses"])
        lengths = numbers(clips, "samples")
        times = (seconds * sample_rate).astype(np.int64) - numbers(clips, "skip")[rows, None]
        start, end = times.clip(0, lengths[rows, None]).T
        # A part that is all pause would have nothing left to draw.
        is_kept = (start < end) & (end - start < lengths[rows])
        return cls(rows[is_kept], start[is_kept], end[is_kept])

    @classmethod
    def none(cls) -> Self:
        return cls(*np.empty((3, 0), np.int64))

    @classmethod
    def from_index(cls, index: pa.Table) -> Self:
        if "pauses" not in index.column_names:  # version 0.1.0 kept none
            return cls.none()
        rows, times = _flattened(index["pauses"])
        return cls(rows, times[:, 0], times[:, 1])

    def column(self, clips: int) -> pa.Array:
        """For the index: each clip's starts and ends in one list."""
        offsets = 2 * np.searchsorted(self.row, np.arange(clips + 1))
        return pa.ListArray.from_arrays(offsets.astype(np.int32), np.c_[self.start, self.end].ravel())

    def samples_by_clip(self, clips: int) -> Integers:
        return np.bincount(self.row, self.end - self.start, clips).astype(np.int64)


def _flattened(column: pa.ChunkedArray) -> tuple[Integers, NDArray[np.int64]]:
    """The row of each pair of times in a column of lists, and the pairs."""
    lists = column.combine_chunks()
    rows = pc.list_parent_indices(lists).to_numpy()[::2]
    return rows, pc.list_flatten(lists).to_numpy().reshape(-1, 2)
