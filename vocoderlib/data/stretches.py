"""Choosing a sample among some stretches of a clip, such as all but its pauses."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from vocoderlib.prepare.pauses import Pauses

Integers = NDArray[np.int64]


class ClipStretches:
    """The stretches of all clips end to end, in the order of their rows."""

    def __init__(self, rows: Integers, starts: Integers, ends: Integers) -> None:
        self._rows = rows
        self._starts = starts
        self._positions = np.r_[0, np.cumsum(ends - starts)]

    @classmethod
    def between(cls, pauses: Pauses, lengths: Integers) -> Self:
        """The sound before, between and after the pauses, of the clips that have any."""
        paused = np.unique(pauses.row)
        firsts = np.searchsorted(pauses.row, paused)
        afters = np.searchsorted(pauses.row, paused, "right")
        starts = np.insert(pauses.end, firsts, 0)
        ends = np.insert(pauses.start, afters, lengths[paused])
        return cls(np.insert(pauses.row, firsts, paused), starts, ends)

    @classmethod
    def starts_within(cls, pauses: Pauses, segment: int) -> Self:
        """Where a segment can start, to lie wholly in a pause."""
        fits = pauses.end - pauses.start >= segment
        return cls(pauses.row[fits], pauses.start[fits], pauses.end[fits] - segment + 1)

    def samples(self, rows: Integers) -> Integers:
        """How many each of these clips has in its stretches."""
        first, after = self._extents(rows)
        return after - first

    def pick(self, rows: Integers, chances: NDArray[np.float64]) -> Integers:
        """For clips that have a stretch, the sample that lies this share of the way through their stretches."""
        first, after = self._extents(rows)
        positions = first + (chances * (after - first)).astype(np.int64)
        stretches = np.searchsorted(self._positions, positions, "right") - 1
        return np.asarray(self._starts[stretches] + positions - self._positions[stretches])

    def _extents(self, rows: Integers) -> tuple[Integers, Integers]:
        first = self._positions[np.searchsorted(self._rows, rows)]
        after = self._positions[np.searchsorted(self._rows, rows, "right")]
        return first, after
