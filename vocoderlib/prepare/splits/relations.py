"""Proposing a split for each new clip that is related to a recorded one, so that groups stay together over the runs."""

import numpy as np

from vocoderlib.prepare.splits.clips import Clips
from vocoderlib.prepare.splits.intervals import Intervals
from vocoderlib.prepare.splits.split import Split, Splits, assign_if_new
from vocoderlib.utils.columns import Mask


def find_related(clips: Clips, intervals: Intervals) -> Mask:
    """Return which clips share their samples, their recording or their path with one of `intervals`, or copy one."""
    return np.asarray(
        np.isin(clips.content, intervals.content)
        | np.isin(clips.recording_content, intervals.recording)
        | np.isin(clips.name_key, intervals.name)
        | clips.find_copies(intervals.content)
    )


def find_new_versions(clips: Clips, record: Intervals, split_intervals: Intervals) -> Mask:
    """Return which clips are an edited or re-encoded version of a whole clip that is only in `split_intervals`.

    They count as that audio even if the search no longer recognises it, as after heavy processing.
    """
    others = record[~np.isin(record.split, split_intervals.split)]
    is_edited = clips.is_whole_file & ~np.isin(clips.recording_content, record.recording)
    has_name = np.isin(clips.name_key, split_intervals.name) & ~np.isin(clips.name_key, others.name)
    is_copy = clips.find_copies(split_intervals.content) & ~clips.find_copies(others.content)
    return np.asarray(((is_edited & has_name) | is_copy) & ~np.isin(clips.content, record.content))


def follow_related(clips: Clips, splits: Splits, trained: Intervals, held_out: Intervals) -> Splits:
    """Give NEW clips the split of their group. A corpus with its own `val` is divided as listed, even through one."""
    is_trained = clips.corpus_has_user_val | clips.grouped_with(find_related(clips, trained))
    splits = assign_if_new(splits, is_trained, Split.TRAIN)
    return assign_if_new(splits, clips.grouped_with(find_related(clips, held_out)), Split.VAL)
