"""Extending the split record with this run's clips, and selecting the intervals that the dataset uses."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from vocoderlib.config.settings import Config
from vocoderlib.prepare.splits.clips import Clips
from vocoderlib.prepare.splits.cutting import extract_overlaps, remove_overlaps
from vocoderlib.prepare.splits.drawing import draw_held_out, select_drawn_intervals
from vocoderlib.prepare.splits.hashing import IntervalHasher
from vocoderlib.prepare.splits.intervals import TIME_TOLERANCE, Intervals, Rows, Seconds
from vocoderlib.prepare.splits.layout import lay_out
from vocoderlib.prepare.splits.overlaps import Overlap, find_contaminated, find_overlaps
from vocoderlib.prepare.splits.relations import find_new_versions, follow_related
from vocoderlib.prepare.splits.split import Split, Splits, assign, assign_if_new
from vocoderlib.store.store import Store
from vocoderlib.utils.columns import Mask, find, numbers

_MAX_DRAWS = 4  # each one replaces the clips of the previous draw that matched trained audio


@dataclass(frozen=True)
class SplitResult:
    clips: pa.Table
    """The column `split` holds TRAIN, VAL or LOG. A clip that is cut, or is both VAL and LOG, has several rows."""
    record: Intervals
    """The record to give to the next run."""
    warnings: dict[str, Rows]
    """By finding code, the `validated_row` of each clip that has the finding."""


def split_clips(
    table: pa.Table, fingerprints: pa.Table, record: Intervals, pretrained: Intervals, config: Config, store: Store
) -> SplitResult:
    """Split the accepted clips of all corpora.

    `fingerprints` has those of `table`, then those of recorded clips that are absent. `pretrained` is the audio that
    the model in `init_from` was trained on.
    """
    clips = Clips.from_table(table, fingerprints, config)
    splitter = _Splitter(clips, IntervalHasher(table, store), record, pretrained, config)
    splitter.add_user_lists()
    splitter.add_new_clips()
    rows, parts, findings = splitter.select_parts()
    validated_rows = numbers(table, "validated_row")
    warnings = {code: validated_rows[has_finding] for code, has_finding in findings.items()}
    return SplitResult(lay_out(table, clips, rows, parts, config), splitter.record, warnings)


class _Splitter:
    def __init__(
        self, clips: Clips, hasher: IntervalHasher, record: Intervals, pretrained: Intervals, config: Config
    ) -> None:
        self._clips, self._hasher, self._pretrained, self._config = clips, hasher, pretrained, config
        self._segment_seconds = config.model.segment_samples / config.sample_rate
        self.record = hasher.add_hashes(_update_locations(record, clips))
        self._previously_trained = self._collect_trained()
        self._is_trained_version = find_new_versions(clips, self.record, self.record[self.record.is_trained])
        self._is_held_out_version = find_new_versions(clips, self.record, self.record[~self.record.is_trained])
        self._listed_rows = np.flatnonzero(~clips.listed_in_path)
        listed_splits = np.where(clips.user_log, Split.LOG, Split.VAL)[self._listed_rows]
        self._listed = hasher.add_hashes(clips.create_intervals(self._listed_rows, listed_splits))

    def _collect_trained(self) -> Intervals:
        return self.record[self.record.is_trained] + self._pretrained

    def add_user_lists(self) -> None:
        """Record the clips of the user's `val` and `log` as held out, unless they have been trained on."""
        clips, rows = self._clips, self._listed_rows
        is_recorded = self._sum_seconds(*self.record.join(clips.content)) >= clips.seconds - TIME_TOLERANCE
        is_first = find(self._listed.content, self._listed.content) == np.arange(len(rows))
        listed = self._listed[is_first & ~is_recorded[rows] & ~self._is_trained_version[rows]]
        self.record += listed[~find_contaminated(listed, self._previously_trained)]

    def add_new_clips(self) -> None:
        """Record the intervals of each clip in `path` whose samples are not recorded yet."""
        clips, held_out = self._clips, self.record[~self.record.is_trained]
        is_new = clips.listed_in_path & ~np.isin(clips.content, self.record.content)
        new = self._hasher.add_hashes(clips.create_intervals(clips.select_distinct(is_new), Split.TRAIN))
        if not len(new):
            return

        # Held-out audio whose clip is gone stays held out in the new clip that contains it.
        overlaps = list(find_overlaps(held_out, new))
        is_absent = ~np.isin(held_out.content, clips.content)
        moved = [overlap for overlap in overlaps if is_absent[overlap.query_index]]
        inherited = self._hasher.add_hashes(extract_overlaps(new, moved, self._segment_seconds))

        splits = np.where(is_new, Split.NEW, Split.RECORDED).astype(np.int8)
        splits = assign_if_new(splits, self._is_held_out_version, Split.VAL)
        splits = follow_related(clips, splits, self._previously_trained, held_out)
        has_overlap = np.isin(clips.content, new.content[[overlap.target_index for overlap in overlaps]])
        splits = assign_if_new(splits, clips.grouped_with(has_overlap), Split.TRAIN)
        drawn = self._draw(splits, held_out + inherited)

        overlaps += find_overlaps(drawn, new)
        added = drawn + inherited[~np.isin(inherited.content, drawn.content)]
        self.record += added + self._cut(new, overlaps, held_out + added)

    def _cut(self, intervals: Intervals, overlaps: list[Overlap], held_out: Intervals) -> Intervals:
        """Remove `overlaps`, and search the remainders again, since a shorter interval matches more readily."""
        remainders = remove_overlaps(intervals, overlaps, self._segment_seconds)
        uncut, remainders = remainders[remainders.is_hashed], self._hasher.add_hashes(remainders[~remainders.is_hashed])
        if overlaps := list(find_overlaps(held_out, remainders)):
            return uncut + self._cut(remainders, overlaps, held_out)
        return uncut + remainders

    def _draw(self, splits: Splits, held_out: Intervals) -> Intervals:
        """Return the new held-out intervals. None of them matches trained audio."""
        clips, trained = self._clips, self._previously_trained
        held_out = held_out[np.isin(held_out.content, clips.content)]
        held_out = held_out[~find_contaminated(held_out, trained)]
        held_seconds = self._sum_seconds(*held_out.join(clips.content))
        is_log = np.isin(clips.content, held_out.content[held_out.split == Split.LOG])
        for _ in range(_MAX_DRAWS):
            proposal = draw_held_out(clips, splits, held_seconds, is_log, self._config)
            drawn = self._hasher.add_hashes(select_drawn_intervals(clips, proposal, self._config))
            is_contaminated = find_contaminated(drawn, trained)
            if not is_contaminated.any():
                break
            is_rejected = np.isin(clips.content, drawn.content[is_contaminated])
            splits = assign_if_new(
                assign(splits, is_rejected, Split.REJECTED), clips.grouped_with(is_rejected), Split.TRAIN
            )
        return drawn[~is_contaminated]

    def _sum_seconds(self, rows: Rows, parts: Intervals) -> Seconds:
        """Return for each clip the duration of its `parts`."""
        return np.asarray(np.bincount(rows, parts.end - parts.start, len(self._clips)), np.float64)

    def select_parts(self) -> tuple[Rows, Intervals, dict[str, Mask]]:
        """Return the intervals that the dataset uses, the clip of each, and by finding code the clips that have it."""
        clips = self._clips
        rows, parts = self.record.join(clips.content)
        # A `val` of the user's is taken as it is, so held-out audio in the same corpus's `path` does not join it.
        is_used = clips.listed_in_path[rows] & (parts.is_trained | ~clips.corpus_has_user_val[rows])
        rows, parts = np.concatenate([rows[is_used], self._listed_rows]), parts[is_used] + self._listed

        # Whatever was proposed or recorded, this search decides what is scored.
        is_contaminated = ~clips.listed_in_path[rows] & self._is_trained_version[rows]
        is_contaminated[~parts.is_trained] |= find_contaminated(parts[~parts.is_trained], self._collect_trained())

        trained_seconds = self._sum_seconds(rows[parts.is_trained], parts[parts.is_trained])
        has_held_out_part = np.isin(np.arange(len(clips)), rows[~parts.is_trained])
        is_contaminated_clip = np.isin(np.arange(len(clips)), rows[is_contaminated])
        is_cut = clips.listed_in_path & ~has_held_out_part & (trained_seconds < clips.seconds - TIME_TOLERANCE)
        is_listed = ~clips.listed_in_path & ~is_contaminated_clip
        shares_recording = np.isin(clips.recording_content, clips.recording_content[is_listed])
        findings = {
            "already_trained": is_contaminated_clip,
            "train_val_overlap": is_cut & (trained_seconds == 0),
            "partly_held_out": is_cut & (trained_seconds > 0),
            "shared_recording": clips.corpus_has_user_val & (trained_seconds > 0) & shares_recording,
            "follows_held_out": clips.listed_in_path & has_held_out_part & clips.grouped_with(is_listed),
        }
        return rows[~is_contaminated], parts[~is_contaminated], findings


def _update_locations(record: Intervals, clips: Clips) -> Intervals:
    """Give the intervals of present clips their current path, and the times that a migrated record may lack."""
    rows = find(record.content, clips.content)
    is_present = rows >= 0
    is_incomplete = is_present & ~record.is_hashed
    return replace(
        record,
        name=np.where(is_present, clips.name_key[rows], record.name),
        recording=np.where(is_incomplete, clips.recording_content[rows], record.recording),
        offset=np.where(is_incomplete, clips.start[rows], record.offset),
        end=np.where(is_present, np.minimum(record.end, clips.seconds[rows]), record.end),
    )
