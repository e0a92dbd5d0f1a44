"""An example is a pure function of its number, so resuming, many ranks and replay need no sampler state."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocoderlib.data.dataset import Dataset
from vocoderlib.data.shares import planned_shares
from vocoderlib.data.stretches import ClipStretches
from vocoderlib.errors import ConfigError
from vocoderlib.prepare.pauses import Pauses
from vocoderlib.utils.files import fingerprint

Integers = NDArray[np.int64]


class Draws(NamedTuple):
    corpus: Integers
    row: Integers
    start: Integers

    def part(self, first: int, count: int) -> "Draws":
        return Draws(*(column[first : first + count] for column in self))


class Sampler:
    """Draws a corpus by its share, a clip by its length, and a start within the clip.

    With no shares it deals every clip once a pass. `rows` holds each corpus's clips, as places in `lengths`.
    Pauses add nothing to a clip's length. At most `pause_share` of the segments lie in one, and the rest have sound in
    their middle.
    """

    def __init__(
        self,
        lengths: Integers,
        rows: list[Integers],
        shares: list[float] | None,
        segment: int,
        stream: object,
        align: Integers | int = 1,
        pauses: Pauses | None = None,
        pause_share: float = 0,
    ) -> None:
        self._lengths, self._segment, self._stream, self._align = lengths, segment, stream, align
        self._rows = np.concatenate(rows)
        self._bounds = np.cumsum([0, *map(len, rows)])
        pauses = pauses or Pauses.none()
        self._sound = ClipStretches.between(pauses, lengths)
        self._silence = ClipStretches.starts_within(pauses, segment)
        self._has_pauses = len(pauses.row) > 0
        sounding = lengths - pauses.samples_by_clip(len(lengths)) if self._has_pauses else lengths
        self._positions = np.r_[0, np.cumsum(sounding[self._rows])]
        self._weights = sounding if shares else np.ones(len(lengths), np.int8)  # how often each clip is drawn
        self._silence_odds = np.array([self._odds_of_silence(own, pause_share) for own in rows])
        self._shares = None if shares is None else np.cumsum(shares)[:-1] / sum(shares)
        self._order = lru_cache(maxsize=2)(self._shuffled)

    def _odds_of_silence(self, rows: Integers, pause_share: float) -> float:
        """What makes a chance of a clip's silent starts over its weight. A few pauses are not drawn more for it."""
        silent_starts = self._silence.samples(rows).sum() if self._has_pauses else 0
        if not silent_starts:
            return 0.0
        share = min(pause_share, silent_starts / self._lengths[rows].sum())
        return float(share * self._weights[rows].sum() / silent_starts)

    def uniform(self, purpose: object, first: int, count: int) -> NDArray[np.float64]:
        """Four numbers in [0, 1) for each counter value. NumPy keeps Philox's raw output the same in every release."""
        bits = np.random.Philox(key=int(fingerprint(self._stream, purpose), 16), counter=first).random_raw(4 * count)
        return (bits.reshape(count, 4) >> np.uint64(11)) * 2.0**-53

    def _shuffled(self, number: int) -> Integers:
        return np.argsort(self.uniform(number, 0, len(self._rows) // 4 + 1).ravel()[: len(self._rows)])

    def draw(self, first: int, count: int) -> Draws:
        numbers = self.uniform("examples", first, count)
        if self._shares is None:
            passes, places = np.divmod(np.arange(first, first + count), len(self._rows))
            by_pass = [self._order(number)[places[passes == number]] for number in np.unique(passes).tolist()]
            clip = np.concatenate(by_pass)
            corpus = np.searchsorted(self._bounds, clip, "right") - 1
        else:
            corpus = np.searchsorted(self._shares, numbers[:, 0], "right")
            low, high = self._positions[self._bounds[corpus]], self._positions[self._bounds[corpus + 1]]
            sample = low + (numbers[:, 1] * (high - low)).astype(np.int64)  # with the corpus's clips end to end
            clip = np.searchsorted(self._positions, sample, "right") - 1
        row = self._rows[clip]
        align = self._align if isinstance(self._align, int) else self._align[row]
        choices = (self._lengths[row] - self._segment).clip(0) // align + 1
        start = (numbers[:, 2] * choices).astype(np.int64) * align
        if self._has_pauses:
            start = self._around_pauses(Draws(corpus, row, start), numbers) // align * align
        return Draws(corpus, row, start)

    def _around_pauses(self, draws: Draws, numbers: NDArray[np.float64]) -> Integers:
        """The starts, drawn anew for the clips that have pauses."""
        corpus, row, start = draws
        paused = self._sound.samples(row) > 0
        middles = self._sound.pick(row[paused], numbers[paused, 2])
        last_starts = (self._lengths[row[paused]] - self._segment).clip(0)
        start[paused] = (middles - self._segment // 2).clip(0, last_starts)

        silent = numbers[:, 3] * self._weights[row] < self._silence_odds[corpus] * self._silence.samples(row)
        start[silent] = self._silence.pick(row[silent], numbers[silent, 2])
        return start


def training_sampler(dataset: Dataset, segment: int, rollbacks: int = 0, shortest: int = 0) -> Sampler:
    """Over the training clips of at least `shortest` samples."""
    config = dataset.config
    rows = []
    for name, span in dataset.rows("train").items():
        long_enough = span.start + np.flatnonzero(dataset.lengths[span.start : span.stop] >= shortest)
        if not len(long_enough):
            raise ConfigError(
                f"No clip of '{name}' has {shortest:,} samples. Ask for fewer, or set `audio.pad_short_clips`."
            )
        rows.append(long_enough)
    shares = None
    if config.training.sampling == "weighted":
        shares = list(planned_shares(config, dataset.record).values())
    # A segment of a clip with a paired mel starts on a frame.
    align = 1 if dataset.mels is None else np.where(dataset.mel_starts < 0, 1, config.model.hop)
    stream = (config.seed, dataset.version, rollbacks)
    pauses = Pauses.from_index(dataset.clips)
    return Sampler(dataset.lengths, rows, shares, segment, stream, align, pauses, config.audio.pause_share or 0)


def validation_draws(dataset: Dataset) -> Draws:
    """Whole segments that do not overlap, spread evenly over each corpus's validation audio."""
    segment = dataset.config.model.segment_samples
    parts = [np.empty((3, 0), np.int64)]
    for corpus, span in enumerate(dataset.rows("val").values()):
        segments_by_clip = (dataset.lengths[span.start : span.stop] // segment).clip(1)
        first_segments = np.r_[0, np.cumsum(segments_by_clip)]
        available = first_segments[-1]
        count = min(available, dataset.config.training.validation_segments)
        picked = np.arange(count) * available // count
        clip = np.searchsorted(first_segments, picked, "right") - 1
        starts = (picked - first_segments[clip]) * segment
        parts.append(np.stack([np.full(count, corpus), span.start + clip, starts]))
    return Draws(*np.concatenate(parts, 1))
