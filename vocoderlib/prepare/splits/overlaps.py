"""The search for held-out audio in other audio. Preparation and `evaluate` both use it, and nothing else decides."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from vocoderlib.audio.frame_hashes import HOP_SECONDS, SPAN_SECONDS, QueryHashes
from vocoderlib.audio.hash_search import find_matches
from vocoderlib.prepare.splits.intervals import TIME_TOLERANCE, Intervals
from vocoderlib.utils.columns import Mask

_MATCH_MARGIN = SPAN_SECONDS + HOP_SECONDS  # by which each end of a match may be wrong
_SHIFT_MARGIN = 0.04  # by which its alignment may be wrong
_MAX_UNMATCHED_EDGE = 1.0  # silence or noise at an end of a clip does not match after lossy coding

Span = tuple[float, float]


class Overlap(NamedTuple):
    """Both spans are in seconds from the start of the target interval."""

    query_index: int
    target_index: int
    outer: Span
    """Contains all of the shared audio."""
    inner: Span
    """Contains only shared audio. It is empty if its end is not after its start."""


def find_overlaps(queries: Intervals, targets: Intervals) -> Iterator[Overlap]:
    """`queries` are held-out intervals, and `targets` are hashed as trained ones."""
    if not len(queries) or not len(targets):
        return iter(())
    return chain(
        _find_by_time(queries, targets, "recording"),
        _find_by_time(queries, targets, "content"),
        _find_by_frame_hashes(queries, targets),
    )


def find_contaminated(held_out: Intervals, trained: Intervals) -> Mask:
    """Return which of the `held_out` intervals share any audio with the `trained` ones."""
    is_contaminated = np.zeros(len(held_out), bool)
    for overlap in find_overlaps(held_out, trained):
        is_contaminated[overlap.query_index] = True
    return is_contaminated


def _find_by_time(queries: Intervals, targets: Intervals, key: str) -> Iterator[Overlap]:
    """Within one recording or one clip the times are exact, so an overlap of any length is found."""
    query_keys, target_keys = getattr(queries, key), getattr(targets, key)
    query_offsets, target_offsets = (each.offset * (key == "recording") for each in (queries, targets))
    candidates = np.flatnonzero(np.isin(target_keys, query_keys) & (target_keys != 0))
    candidates = candidates[np.argsort(target_keys[candidates], kind="stable")]
    lows, highs = (np.searchsorted(target_keys[candidates], query_keys, side) for side in ("left", "right"))
    for query in np.flatnonzero(lows < highs).tolist():
        indices = candidates[lows[query] : highs[query]]
        shifts = query_offsets[query] - target_offsets[indices] - targets.start[indices]
        starts = (queries.start[query] + shifts).clip(0)
        ends = np.minimum(queries.end[query] + shifts, targets.end[indices] - targets.start[indices])
        for position in np.flatnonzero(ends > starts + TIME_TOLERANCE).tolist():
            span = float(starts[position]), float(ends[position])
            yield Overlap(query, int(indices[position]), span, span)


def _find_by_frame_hashes(queries: Intervals, targets: Intervals) -> Iterator[Overlap]:
    query_indices, target_indices = np.flatnonzero(queries.is_hashed), np.flatnonzero(targets.is_hashed)
    query_hashes = list(map(QueryHashes, queries.hashes[query_indices], queries.weak_bits[query_indices]))
    for match in find_matches(query_hashes, targets.hashes[target_indices].tolist()):
        query, target = int(query_indices[match.query_index]), int(target_indices[match.target_index])
        exact_shift = queries.offset[query] + queries.start[query] - targets.offset[target] - targets.start[target]
        if queries.recording[query] == targets.recording[target] != 0 and abs(match.shift - exact_shift) < HOP_SECONDS:
            continue  # _find_by_time has the exact span
        duration = targets.end[target] - targets.start[target]
        query_end = match.shift + queries.end[query] - queries.start[query]
        outer_start, inner_start = _bound_edge(match.start, match.shift)
        outer_end, inner_end = (duration - time for time in _bound_edge(duration - match.end, duration - query_end))
        yield Overlap(query, target, (outer_start, outer_end), (inner_start, inner_end))


def _bound_edge(match_edge: float, query_edge: float) -> tuple[float, float]:
    """Return the earliest and the latest time at which the shared audio can start, given where the match and the
    aligned query start. With times measured back from the target's end, this serves for the other edge too.
    """
    unmatched_seconds = match_edge - max(query_edge, 0)
    outer = query_edge - _SHIFT_MARGIN if unmatched_seconds < _MAX_UNMATCHED_EDGE else match_edge - _MATCH_MARGIN
    if unmatched_seconds > HOP_SECONDS + TIME_TOLERANCE:
        return max(outer, 0), match_edge + _MATCH_MARGIN
    return max(outer, 0), 0 if query_edge < TIME_TOLERANCE else query_edge + _SHIFT_MARGIN
