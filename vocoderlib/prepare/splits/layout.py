"""The table that training reads. Each of its rows is a part: a clip, or an interval of one."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.config.settings import Config
from vocoderlib.prepare.splits.clips import Clips
from vocoderlib.prepare.splits.intervals import TIME_TOLERANCE, Intervals, Rows
from vocoderlib.prepare.splits.split import Split
from vocoderlib.utils.columns import numbers, with_columns

_FRAME_TOLERANCE = 1e-6
_PART = np.dtype([("row", np.int64), ("split", np.int8), ("skip", np.int64), ("samples", np.int64)], align=True)
_Parts = NDArray[np.void]


def lay_out(table: pa.Table, clips: Clips, rows: Rows, intervals: Intervals, config: Config) -> pa.Table:
    """Return a row for each of `intervals`, which lie in `rows`. `skip` and `samples` locate it in the stored clip."""
    # Intervals shrink to whole frames, since a paired mel can only be cut there.
    hop = config.model.hop
    starts = np.ceil(intervals.start * config.sample_rate / hop - _FRAME_TOLERANCE) * hop
    ends = np.floor(intervals.end * config.sample_rate / hop + _FRAME_TOLERANCE) * hop
    ends[intervals.end > clips.seconds[rows] - TIME_TOLERANCE] = np.inf
    skips = numbers(table, "skip")[rows]
    parts = np.zeros(len(rows), _PART)
    parts["row"], parts["split"] = rows, intervals.split
    parts["skip"] = np.maximum(starts, skips)
    parts["samples"] = np.minimum(ends, skips + numbers(table, "samples")[rows]) - parts["skip"]
    parts = parts[parts["samples"] > 0]
    parts = _sorted_parts(parts, clips, config)
    return with_columns(table.take(parts["row"]), split=parts["split"], skip=parts["skip"], samples=parts["samples"])


def _sorted_parts(parts: _Parts, clips: Clips, config: Config) -> _Parts:
    """Sort by corpus, then TRAIN, VAL and LOG, then rank, so that each split of a corpus is one slice."""
    pieces = []
    for name in config.corpora:
        own = parts[clips.corpora[name][parts["row"]]]
        own = own[np.lexsort((clips.rank[own["row"]], own["split"]))]
        pieces.append(own)
        if not (own["split"] == Split.LOG).any():
            pieces.append(_val_as_log(own, config.split.log_clips))
    return np.concatenate(pieces)


def _val_as_log(parts: _Parts, count: int) -> _Parts:
    """The first few VAL parts again, as LOG, for a corpus that has no LOG clips of its own."""
    logged: _Parts = parts[parts["split"] == Split.VAL][:count].copy()
    logged["split"] = Split.LOG
    return logged
