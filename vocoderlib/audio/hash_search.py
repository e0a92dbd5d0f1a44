"""Finding the audio that two sets of clips share, from their frame hashes.

The hashes of both sides are sorted and joined. Each equal hash proposes an alignment of two clips, which is then
verified by the bit errors along it. No pair of clips is compared unless it shares a hash.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.frame_hashes import (
    HOP_SECONDS,
    PHASE_COUNT,
    SPAN_SECONDS,
    WEAK_BIT_COUNT,
    Hashes,
    QueryHashes,
)
from vocoderlib.utils.columns import concatenate_ranges

Indices = NDArray[np.int64]
Scores = NDArray[np.float64]

# A pair of frames scores this, less its bit errors. Unrelated frames have about 16 errors.
_MAX_FRAME_SCORE = 10.0
# A run of frames matches if its scores add up to the number of aligned frames, within these bounds. So a short run
# inside two long clips needs a higher score: two sung notes with the same vibrato can reach the lower bound.
_MIN_MATCH_SCORE = 40.0
_MAX_MATCH_SCORE = 120.0
_SHORT_CLIP_SCORE_PER_FRAME = 7.0  # where too few frames are aligned to reach _MIN_MATCH_SCORE
_MAX_SHORT_CLIP_FRAMES = 12
_NOVEL_BIT_COUNTS = (12, 18)  # of changed bits, at which a frame counts for nothing and in full
_MIN_FRAME_COUNT = 2
_SEED_RADIUS = 4  # frames on each side of an equal hash, which are scored before the whole alignment is
_SEED_SCORE = _MIN_FRAME_COUNT * _SHORT_CLIP_SCORE_PER_FRAME
_MAX_OCCURRENCES = 16  # of one hash among the queries, so that periodic audio does not take quadratic time
_QUERY_BATCH_SIZE = 2**17  # hashes: 14 minutes, with an index of about 200 MB
_TARGET_BATCH_SIZE = 2**25  # hashes: 466 hours, with an index of about 1 GB while it is built


class Match(NamedTuple):
    """The interval from `start` to `end` of a target is the same audio as part of a query. Times are in seconds."""

    query_index: int
    target_index: int
    start: float
    end: float
    shift: float
    """The time in the target at which the query starts. It may be negative."""


class _Concatenation:
    """The hashes of several clips in one array, with zeros between them so that no neighbourhood spans two clips."""

    def __init__(self, clips: Sequence[Hashes], stride: int) -> None:
        padding = np.zeros(_SEED_RADIUS * stride, np.uint32)
        self.values = np.concatenate([padding, *(part for clip in clips for part in (clip, padding))])
        lengths = np.array([len(clip) for clip in clips]) + len(padding)
        self.starts = np.cumsum(lengths) - lengths + len(padding)

    def locate(self, positions: Indices) -> tuple[Indices, Indices]:
        """Return the clip index of each position, and the position within that clip."""
        clip_indices = np.searchsorted(self.starts, positions, "right") - 1
        return clip_indices, positions - self.starts[clip_indices]


class _QueryIndex:
    """Every hash of the queries, with each combination of its weak bits flipped."""

    def __init__(self, queries: Sequence[QueryHashes]) -> None:
        self.hashes = _Concatenation([query.hashes for query in queries], PHASE_COUNT)
        positions = np.flatnonzero(self.hashes.values)
        weak_bits = _Concatenation([query.weak_bits for query in queries], PHASE_COUNT).values[positions]
        variants = self.hashes.values[positions][None]
        for _ in range(WEAK_BIT_COUNT):
            lowest_bit = weak_bits & (~weak_bits + np.uint32(1))
            variants = np.concatenate([variants, variants ^ lowest_bit])
            weak_bits ^= lowest_bit
        keys, key_positions = _sort_by_key(variants, positions)
        is_kept = np.ones(len(keys), bool)
        is_kept[_MAX_OCCURRENCES:] = keys[_MAX_OCCURRENCES:] != keys[:-_MAX_OCCURRENCES]
        self.keys, self.positions = keys[is_kept], key_positions[is_kept]


class _TargetIndex:
    def __init__(self, targets: Sequence[Hashes]) -> None:
        self.hashes = _Concatenation(targets, 1)
        positions = np.flatnonzero(self.hashes.values)
        self._keys, self._positions = _sort_by_key(self.hashes.values[positions], positions)

    def find_equal(self, queries: _QueryIndex) -> tuple[Indices, Indices]:
        """Return the query position and the target position of each pair of equal hashes."""
        if not len(self._keys):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        first = np.searchsorted(self._keys, queries.keys)
        hits = np.flatnonzero(self._keys.take(first, mode="clip") == queries.keys)
        counts = np.searchsorted(self._keys, queries.keys[hits], "right") - first[hits]
        entries = concatenate_ranges(first[hits], counts)
        return np.repeat(queries.positions[hits].astype(np.int64), counts), self._positions[entries].astype(np.int64)


def _sort_by_key(keys: Hashes, positions: NDArray[np.integer]) -> tuple[Hashes, NDArray[np.uint32]]:
    """Sorting a key and its position as one integer is several times faster than argsort."""
    pairs = np.empty((*keys.shape, 2), "<u4")
    pairs[..., 0], pairs[..., 1] = positions, keys
    pairs = pairs.reshape(-1, 2)
    pairs.view("<u8").ravel().sort()
    return pairs[:, 1].copy(), pairs[:, 0].copy()


def find_matches(queries: Sequence[QueryHashes], targets: Sequence[Hashes]) -> Iterator[Match]:
    """Yield each shared interval. One may be yielded several times, at alignments a few milliseconds apart."""
    for target_batch in _split_into_batches([len(target) for target in targets], _TARGET_BATCH_SIZE):
        index = _TargetIndex(targets[target_batch])
        for query_batch in _split_into_batches([len(query.hashes) for query in queries], _QUERY_BATCH_SIZE):
            for query_index, target_index, offset in _find_alignments(_QueryIndex(queries[query_batch]), index):
                query_index += query_batch.start
                target_index += target_batch.start
                for start, end in _verify_alignment(queries[query_index].hashes, targets[target_index], offset):
                    yield Match(query_index, target_index, start, end, offset * HOP_SECONDS / PHASE_COUNT)


def _split_into_batches(lengths: list[int], batch_size: int) -> Iterator[slice]:
    start = total = 0
    for end, length in enumerate(lengths, 1):
        total += length
        if total >= batch_size or end == len(lengths):
            yield slice(start, end)
            start, total = end, 0


def _score_frames(first: Hashes, second: Hashes) -> Scores:
    return np.where((first != 0) & (second != 0), _MAX_FRAME_SCORE - np.bitwise_count(first ^ second), 0.0)


def _find_alignments(index: _QueryIndex, targets: _TargetIndex) -> list[list[int]]:
    """Return rows of a query index, a target index, and the offset of the query in the target, counted in phases."""
    hashes = targets.hashes
    query_positions, target_positions = targets.find_equal(index)
    totals = _score_frames(index.hashes.values[query_positions], hashes.values[target_positions])
    for direction in (-1, 1):
        running, best = np.zeros((2, len(totals)))
        for distance in range(direction, direction * (_SEED_RADIUS + 1), direction):
            neighbours = index.hashes.values[query_positions + distance * PHASE_COUNT]
            running += _score_frames(neighbours, hashes.values[target_positions + distance])
            np.maximum(best, running, out=best)
        totals += best
    is_promising = totals >= _SEED_SCORE
    query_indices, query_frames = index.hashes.locate(query_positions[is_promising])
    target_indices, target_frames = hashes.locate(target_positions[is_promising])
    rows = np.stack([query_indices, target_indices, target_frames * PHASE_COUNT - query_frames], axis=1)
    alignments: list[list[int]] = np.unique(rows, axis=0).tolist()
    return alignments


def _verify_alignment(query: Hashes, target: Hashes, offset: int) -> Iterator[tuple[float, float]]:
    """Yield the start and end time in `target` of each run of frames that matches `query` at `offset`."""
    first_frame = max(-(-offset // PHASE_COUNT), 0)
    aligned = query[first_frame * PHASE_COUNT - offset :: PHASE_COUNT][: len(target) - first_frame]
    scores = _score_frames(aligned, target[first_frame : first_frame + len(aligned)])
    frame_count = max(len(aligned), _MIN_FRAME_COUNT)
    if min(len(query) // PHASE_COUNT, len(target)) > _MAX_SHORT_CLIP_FRAMES:
        # A frame that repeats the previous one, as in a steady glide of pitch, is no further evidence of a match.
        novelty = np.interp(np.bitwise_count(aligned[1:] ^ aligned[:-1]), _NOVEL_BIT_COUNTS, (0, 1))
        scores[1:] = np.minimum(scores[1:], scores[1:] * novelty)
    threshold = min(max(_MIN_MATCH_SCORE, len(aligned)), _MAX_MATCH_SCORE, _SHORT_CLIP_SCORE_PER_FRAME * frame_count)
    totals = np.concatenate([[0], np.cumsum(scores)])
    ranges = [(0, len(totals))]
    while ranges:  # take the run with the highest sum, then search on each side of it
        low, high = ranges.pop()
        gains = totals[low:high] - np.minimum.accumulate(totals[low:high])
        if gains.max() >= threshold:
            end = low + int(gains.argmax())
            start = end - int(totals[low : end + 1][::-1].argmin())
            yield (first_frame + start) * HOP_SECONDS, (first_frame + end - 1) * HOP_SECONDS + SPAN_SECONDS
            ranges += [(low, start + 1), (end, high)]
