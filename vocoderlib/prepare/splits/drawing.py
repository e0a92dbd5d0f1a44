"""The seeded draw: each corpus proposes the held-out clips that it lacks, from its new clips."""

import numpy as np
from numpy.typing import NDArray

from vocoderlib.config.data import SplitSettings
from vocoderlib.config.settings import Config
from vocoderlib.prepare.splits.clips import Clips
from vocoderlib.prepare.splits.groups import Groups
from vocoderlib.prepare.splits.intervals import TIME_TOLERANCE, Intervals, Rows, Seconds
from vocoderlib.prepare.splits.split import Split, Splits, assign, assign_if_new
from vocoderlib.utils.columns import Mask

# A corpus may hold out this share of its audio, or twice `split.val_share` if that is more.
_MOST_HELD_OUT = 0.1
# A group with this share of a corpus's audio is never drawn: next to nothing would be left to train on.
_WHOLE_CORPUS = 0.99
# A corpus sets one clip aside for LOG for each so many that it has, up to `split.log_clips`.
_CLIPS_PER_LOG_CLIP = 20
# The held-out end of a TIMED clip.
_TAIL_FRACTION = 0.1
_MIN_TAIL_SECONDS = 1  # or a third of the clip, if that is less
_MAX_TAIL_SECONDS = 60

Shares = NDArray[np.float64]


def draw_held_out(clips: Clips, splits: Splits, recorded_seconds: Seconds, is_log: Mask, config: Config) -> Splits:
    """Assign some NEW clips to VAL, LOG or TIMED. A group that one corpus draws is held out in all corpora.

    `recorded_seconds` is the audio of each clip that is already held out, and `is_log` marks those that are LOG.
    """
    shares = _group_shares(clips)
    for name, in_corpus in clips.corpora.items():
        pool = in_corpus & clips.listed_in_path
        if not pool.any() or config.corpora[name].val is not None:
            continue
        new = pool & (splits == Split.NEW)
        held_seconds = np.where(np.isin(splits, [Split.VAL, Split.LOG]), clips.seconds, recorded_seconds)
        held_seconds = np.where(splits == Split.TIMED, compute_tail_seconds(clips.seconds), held_seconds)
        pool_size = int(pool.sum())
        log_count = _log_count(pool_size, config.split) if config.corpora[name].log is None else 0
        target_count = _val_count(pool_size, config.split) + log_count

        # Everything is drawn as VAL, and then a few of those clips become LOG.
        if not held_seconds[pool].any() and len(np.unique(clips.group[pool])) == 1:
            new = pool & np.isin(splits, [Split.NEW, Split.TRAIN])
            splits = _split_by_time(clips, splits, new, target_count)
        elif new.any():
            groups = _draw_groups(clips, splits, pool, target_count, shares, held_seconds, config.split)
            splits = assign_if_new(splits, np.isin(clips.group, groups), Split.VAL)
        missing_logs = log_count - int(np.count_nonzero(pool & (is_log | (splits == Split.LOG))))
        splits = _move_to_log(clips, splits, new & (splits == Split.VAL), missing_logs)
    return splits


def select_drawn_intervals(clips: Clips, splits: Splits, config: Config) -> Intervals:
    rows = clips.select_distinct(np.isin(splits, [Split.VAL, Split.LOG, Split.TIMED]))
    intervals = clips.create_intervals(rows, np.where(splits[rows] == Split.LOG, Split.LOG, Split.VAL))
    is_timed = splits[rows] == Split.TIMED
    seconds = intervals.end[is_timed]
    hop = config.model.hop  # a paired mel can only be cut at a frame
    frames = ((seconds - compute_tail_seconds(seconds)) * config.sample_rate).astype(np.int64) // hop
    intervals.start[is_timed] = frames * hop / config.sample_rate
    return intervals


def compute_tail_seconds(seconds: Seconds) -> Seconds:
    return np.clip(_TAIL_FRACTION * seconds, np.minimum(_MIN_TAIL_SECONDS, seconds / 3), _MAX_TAIL_SECONDS)


def _split_by_time(clips: Clips, splits: Splits, candidates: Mask, count: int) -> Splits:
    """Hold out the last `count` candidates or, if that leaves nothing to train on, the end of the longest."""
    rows = np.flatnonzero(candidates)
    if not len(rows):
        return splits
    # Sorted by start. The hashes break ties, so that the order of the manifest does not.
    rows = rows[np.lexsort((clips.content[rows], clips.recording_content[rows], clips.start[rows]))]
    if _has_disjoint_clip(clips, rows[:-count], rows[-count:]):
        splits = assign(splits, clips.copies_of(rows[-count:]) & (candidates | (splits == Split.NEW)), Split.VAL)
    else:
        longest = rows[clips.seconds[rows].argmax()]
        splits = assign(splits, clips.content == clips.content[longest], Split.TIMED)
    # The rest of the group is decided here too, or another corpus could draw it.
    return assign_if_new(splits, clips.grouped_with(candidates), Split.TRAIN)


def _has_disjoint_clip(clips: Clips, rows: Rows, held_out_rows: Rows) -> bool:
    """Whether any of `rows` neither overlaps the first of `held_out_rows` nor is a copy of one of them."""
    first = held_out_rows[0]
    ends_before = clips.start[rows] + clips.seconds[rows] <= clips.start[first] + TIME_TOLERANCE
    is_other_file = clips.recording_content[rows] != clips.recording_content[first]
    return bool(((ends_before | is_other_file) & ~clips.copies_of(held_out_rows)[rows]).any())


def _val_count(pool_size: int, settings: SplitSettings) -> int:
    return min(max(round(settings.val_share * pool_size), 1), settings.max_val_clips)


def _log_count(pool_size: int, settings: SplitSettings) -> int:
    """This is 0 for a small corpus. layout.py then logs its validation clips."""
    return min(pool_size // _CLIPS_PER_LOG_CLIP, settings.log_clips)


def _group_shares(clips: Clips) -> Shares:
    """By group number, its share of the audio under a corpus's `path`, in the corpus where that share is largest."""
    shares = np.zeros(len(clips))
    for in_corpus in clips.corpora.values():
        pool = in_corpus & clips.listed_in_path
        if pool.any():
            seconds = clips.seconds[pool]
            group_seconds = np.bincount(clips.group[pool], weights=seconds, minlength=len(clips))
            shares = np.maximum(shares, group_seconds / seconds.sum())
    return shares


def _draw_groups(
    clips: Clips,
    splits: Splits,
    pool: Mask,
    target_count: int,
    shares: Shares,
    held_seconds: Seconds,
    settings: SplitSettings,
) -> list[int]:
    """Choose groups in shuffled order until `target_count` clips of the pool are held out. Large ones are skipped."""
    already_held = pool & (held_seconds > 0)
    missing_clips = target_count - np.count_nonzero(already_held)
    held_share = held_seconds[already_held].sum() / clips.seconds[pool].sum()
    spare_share = max(_MOST_HELD_OUT, 2 * settings.val_share) - held_share

    candidates = _shuffled_groups(clips, pool & (splits == Split.NEW))
    clips_in_group = np.bincount(clips.group[pool])
    chosen = []
    for group in candidates[shares[candidates] <= spare_share].tolist():
        if missing_clips <= 0:
            break
        if shares[group] <= spare_share:
            chosen.append(group)
            missing_clips -= clips_in_group[group]
            spare_share -= shares[group]
    if chosen or already_held.any():
        return chosen

    # Every group is too large, but holding out too much is better than having nothing to validate on.
    smallest = int(candidates[shares[candidates].argmin()])
    return [smallest] if shares[smallest] < _WHOLE_CORPUS else []


def _shuffled_groups(clips: Clips, chosen: Mask) -> Groups:
    """The groups of the chosen clips, once each, in the order of their lowest ranks."""
    by_rank = np.argsort(clips.rank[chosen], kind="stable")
    groups = clips.group[chosen][by_rank]
    _, first_indices = np.unique(groups, return_index=True)
    return groups[np.sort(first_indices)]


def _move_to_log(clips: Clips, splits: Splits, drawn: Mask, count: int) -> Splits:
    """Make up to `count` of the clips just drawn LOG. At least one stays VAL."""
    ranks = np.unique(clips.rank[drawn])  # sorted, and one for all clips with the same samples
    count = min(count, len(ranks) - 1)
    if count <= 0:
        return splits
    return assign(splits, np.isin(clips.rank, ranks[:count]) & clips.listed_in_path, Split.LOG)
