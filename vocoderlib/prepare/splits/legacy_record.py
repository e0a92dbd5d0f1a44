"""The migration of the split record that releases before frame hashes wrote.

That table has one column of keys, of three kinds that nothing distinguishes: the content hash of a clip, the inverted
hash of a recording, and the hash of a path. A key whose kind is unknown is stored in all three columns of `Intervals`,
where it can only ever match its own kind.
"""

import math

import numpy as np
import pyarrow as pa

from vocoderlib.config.settings import Config
from vocoderlib.prepare.splits.drawing import compute_tail_seconds
from vocoderlib.prepare.splits.hashing import IntervalHasher
from vocoderlib.prepare.splits.intervals import TIME_TOLERANCE, Intervals
from vocoderlib.prepare.splits.split import Split
from vocoderlib.store.store import Store, open_store
from vocoderlib.utils.columns import find, numbers
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import Workdir

_STORED_COLUMNS = ["content", "recording_content", "seconds", "pack", "first_block"]
_OPTIONAL_COLUMNS = ("clip_start", "clip_end", "trained_through", "segment_of", "segment_start", "segment_end")


def convert_legacy_record(table: pa.Table, workdir: Workdir) -> Intervals:
    """Clips that are no longer in the store get no frame hashes, until a preparation sees them again."""
    config = workdir.config()
    keys, sides = numbers(table, "key"), numbers(table, "side")
    columns = {
        name: numbers(table, name) if name in table.column_names else np.zeros(len(table), np.uint64)
        for name in ("held_from", "held_until", *_OPTIONAL_COLUMNS)
    }
    record = Intervals.create(len(keys), content=keys, name=keys, end=np.inf, split=sides)

    is_segment = columns["segment_end"] > 0
    record.recording[is_segment] = columns["segment_of"][is_segment]
    record.offset[is_segment] = columns["segment_start"][is_segment]
    record.end[is_segment] = (columns["segment_end"] - columns["segment_start"])[is_segment]
    if workdir.validated.exists():
        validated = read_table(workdir.validated, ["content", "recording_content", "offset", "seconds"])
        rows = find(keys, numbers(validated, "content"))
        is_located = (rows >= 0) & ~is_segment
        for column, name in (
            (record.recording, "recording_content"),
            (record.offset, "offset"),
            (record.end, "seconds"),
        ):
            column[is_located] = numbers(validated, name)[rows[is_located]]
    is_timed = sides == Split.TIMED
    record.recording[is_timed & (record.recording == 0)] = keys[is_timed & (record.recording == 0)]

    # The entry of a recording is redundant where its clips are located. If they are not, it stands for all of it.
    is_redundant = np.isin(np.invert(keys), record.recording)
    is_undivided = (record.recording == 0) & (columns["held_from"] >= columns["held_until"])
    record.recording[is_undivided] = np.invert(keys[is_undivided])

    converted = record[~is_timed & ~is_redundant]
    for index in np.flatnonzero(is_timed).tolist():
        entry = {name: float(column[index]) for name, column in columns.items()}
        converted += _cut_at_window(record[np.array([index])], entry, config)
    store = open_store(config)
    return IntervalHasher(_list_stored_clips(store), store).add_hashes(converted)


def _cut_at_window(clip: Intervals, entry: dict[str, float], config: Config) -> Intervals:
    """Return the intervals of a clip that was split by time, at the frames at which those releases cut it."""
    hop_seconds = config.model.hop / config.sample_rate
    offset, duration = float(clip.offset[0]), float(clip.end[0])

    def round_to_frame(time: float) -> float:
        if time - offset > duration - TIME_TOLERANCE or math.isinf(time):
            return duration
        return int((time - offset) * config.sample_rate) // config.model.hop * hop_seconds

    has_window = entry["clip_end"] > 0
    head_end = round_to_frame(entry["held_from"])
    val_end = round_to_frame(entry["held_until"] if has_window else math.inf)
    tail_seconds = compute_tail_seconds(clip.end)[0]
    is_unmoved = entry["trained_through"] == entry["held_from"] and math.isclose(
        entry["clip_end"] - entry["held_from"], tail_seconds
    )
    val_start = head_end + hop_seconds * (has_window and not is_unmoved)
    spans = [(0, head_end, Split.TRAIN), (val_start, val_end, Split.VAL)]
    if duration - val_end - hop_seconds >= config.model.segment_samples / config.sample_rate:
        spans.append((val_end + hop_seconds, duration, Split.TRAIN))
    spans = [span for span in spans if span[0] < span[1]]
    parts = clip[np.zeros(len(spans), np.int64)]
    parts.start[:], parts.end[:], parts.split[:] = zip(*spans, strict=True)
    return parts


def _list_stored_clips(store: Store) -> pa.Table:
    tables = [store.lookup(np.empty(0, np.uint64)).select(_STORED_COLUMNS)]
    for pack in store.packs():
        if (index := store.index(pack)) is not None:
            tables.append(index.filter(index["code"].is_null()).select(_STORED_COLUMNS))
    return pa.concat_tables(tables)
