"""Cutting held-out audio out of new clips."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from vocoderlib.prepare.splits.intervals import TIME_TOLERANCE, Intervals
from vocoderlib.prepare.splits.overlaps import Overlap, Span
from vocoderlib.prepare.splits.split import Split


def remove_overlaps(clips: Intervals, overlaps: Iterable[Overlap], segment_seconds: float) -> Intervals:
    """Return the TRAIN intervals that remain of `clips`. An uncut interval keeps its hashes."""
    removed = _merge_spans((overlap.target_index, overlap.outer) for overlap in overlaps)
    remaining = {}
    for index, spans in removed.items():
        edges = [0.0, *(edge for span in spans for edge in span), float(clips.end[index] - clips.start[index])]
        remaining[index] = list(zip(edges[::2], edges[1::2], strict=True))
    is_cut = np.isin(np.arange(len(clips)), list(removed))
    return clips[~is_cut] + _create_parts(clips, remaining, Split.TRAIN, segment_seconds)


def extract_overlaps(clips: Intervals, overlaps: Iterable[Overlap], segment_seconds: float) -> Intervals:
    """Return the overlapping intervals of whole `clips`, as VAL."""
    spans = _merge_spans((overlap.target_index, overlap.inner) for overlap in overlaps)
    return _create_parts(clips, spans, Split.VAL, segment_seconds)


def _merge_spans(indexed_spans: Iterable[tuple[int, Span]]) -> dict[int, list[Span]]:
    merged = defaultdict[int, list[Span]](list)
    for index, (start, end) in sorted(indexed_spans):
        spans = merged[index]
        if spans and start <= spans[-1][1] + TIME_TOLERANCE:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        elif start < end:
            spans.append((start, end))
    return merged


def _create_parts(clips: Intervals, spans: dict[int, list[Span]], split: Split, segment_seconds: float) -> Intervals:
    def iterate_usable() -> Iterator[tuple[int, float, float]]:
        for index, clip_spans in spans.items():
            min_seconds = min(segment_seconds, clips.end[index] / 2)
            yield from ((index, start, end) for start, end in clip_spans if end - start >= min_seconds)

    indices, starts, ends = np.array(list(iterate_usable())).reshape(-1, 3).T
    sources = clips[indices.astype(np.int64)]
    parts = Intervals.create(len(sources), start=sources.start + starts, end=sources.start + ends, split=split)
    return replace(
        parts, content=sources.content, recording=sources.recording, name=sources.name, offset=sources.offset
    )
