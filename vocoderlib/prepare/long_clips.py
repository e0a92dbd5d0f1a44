"""`audio.split_long`: cutting the clips that are over `max_duration` at their pauses.

It comes after the split, so the pieces of a clip stay together, and turning it on moves no audio.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.audio.stream import Samples
from vocoderlib.config.settings import Config
from vocoderlib.prepare.pauses import Pauses
from vocoderlib.prepare.splits.split import Split
from vocoderlib.store.store import Store
from vocoderlib.utils.columns import numbers, with_columns

_KEPT_PAUSE_SECONDS = 1.0  # at each end of a piece, at most. The middle of a longer pause is left out.
_QUIET_SECONDS = 0.15  # with no long pause in reach, the cut is in the quietest stretch of this length

Read = Callable[[int, int], Samples]
"""From a start and a count to those samples."""


def split_long_clips(clips: pa.Table, config: Config, store: Store) -> pa.Table:
    """The laid-out clips, with a row for each piece of those that are too long."""
    if not config.audio.split_long:
        return clips
    cutter = _Cutter(config)
    pauses = Pauses.measured(clips, config.sample_rate)
    skips, lengths, splits = (numbers(clips, name) for name in ("skip", "samples", "split"))
    packs, first_blocks = numbers(clips, "pack"), numbers(clips, "first_block")

    is_long = lengths > cutter.longest + 1  # resampling may round by a sample
    pieces = [np.c_[np.flatnonzero(~is_long), skips[~is_long], lengths[~is_long]]]
    for row in np.flatnonzero(is_long).tolist():
        own = slice(*np.searchsorted(pauses.row, [row, row + 1]))
        skip = int(skips[row])
        read = partial(store.pack(int(packs[row])).read, int(first_blocks[row]))
        own_pauses = np.c_[pauses.start[own], pauses.end[own]] + skip
        cuts = [
            [row, start, end - start] for start, end in cutter.cut(skip, skip + int(lengths[row]), own_pauses, read)
        ]
        if splits[row] == Split.LOG:  # each logged clip is synthesised in every epoch
            cuts = cuts[:1]
        pieces.append(np.array(cuts, np.int64).reshape(-1, 3))

    joined = np.concatenate(pieces)
    rows, skips, lengths = joined[np.argsort(joined[:, 0], kind="stable")].T
    return with_columns(clips.take(rows), skip=skips, samples=lengths)


class _Cutter:
    """All its times are samples. Cuts fall between frames, since a paired mel can only be cut there."""

    def __init__(self, config: Config) -> None:
        rate = config.sample_rate
        self._hop = config.model.hop
        self._kept_pause = round(_KEPT_PAUSE_SECONDS * rate)
        self._quiet_frames = max(round(_QUIET_SECONDS * rate / self._hop), 1)
        self._shortest = max(math.ceil(config.audio.min_duration * rate), config.model.segment_samples)
        self.longest = int((config.audio.max_duration or 0) * rate)

    def cut(self, start: int, end: int, pauses: NDArray[np.int64], read: Read) -> Iterator[tuple[int, int]]:
        """The start and the end of each piece."""
        while True:
            start = self._past_pause(start, end, pauses)
            if end - start <= self.longest:
                break
            stop = self._next_cut(start, end, pauses, read)
            yield start, stop
            start = stop
        if end - start >= self._shortest:
            yield start, end

    def _past_pause(self, start: int, end: int, pauses: NDArray[np.int64]) -> int:
        """Skip most of a pause that a piece would begin with, and all of one that ends the clip."""
        place = np.searchsorted(pauses[:, 1], start, "right")
        if place == len(pauses) or pauses[place, 0] > start:
            return start
        pause_end = int(pauses[place, 1])
        if end - pause_end < self._kept_pause // 10:  # a clip's last frame is never marked
            return end
        return max(start, self._on_frame(pause_end - min(self._kept_pause, self.longest // 10)))

    def _next_cut(self, start: int, end: int, pauses: NDArray[np.int64], read: Read) -> int:
        """In the last long pause that is in reach. It leaves enough for one more piece."""
        earliest = start + self._shortest + self._hop
        latest = max(min(start + self.longest, end - self._shortest), earliest)
        place = np.searchsorted(pauses[:, 0], latest - self._hop) - 1
        if place >= 0 and pauses[place, 0] > start:
            pause_start, pause_end = pauses[place].tolist()
            cut = min(max(min(pause_start + self._kept_pause, (pause_start + pause_end) // 2), earliest), latest)
            if cut < pause_end:
                return self._on_frame(cut)
        return self._quietest(self._on_frame(max(earliest, (start + latest) // 2)), latest, read)

    def _quietest(self, first: int, last: int, read: Read) -> int:
        count = (last - first) // self._hop
        if count < self._quiet_frames:
            return self._on_frame(last)
        energies = read(first, count * self._hop).reshape(count, self._hop).var(axis=1)
        stretches = np.convolve(energies, np.ones(self._quiet_frames), "valid")
        return first + (int(stretches.argmin()) + self._quiet_frames // 2) * self._hop

    def _on_frame(self, sample: int) -> int:
        return sample // self._hop * self._hop
