"""What the steps need to know of the clips, as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from vocoderlib.config.settings import Config
from vocoderlib.prepare.copies import Fingerprints, first_copies
from vocoderlib.prepare.splits.groups import Groups, group_clips
from vocoderlib.prepare.splits.intervals import Intervals, Rows, Seconds
from vocoderlib.prepare.splits.keys import Hashes, name_keys
from vocoderlib.utils.columns import Mask, labelled, numbers

# Odd multipliers from SplitMix64. Other values would change every new work folder's split.
_FIRST_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SECOND_MIXER = np.uint64(0xBF58476D1CE4E5B9)


@dataclass(frozen=True)
class Clips:
    """The accepted clips of every corpus. Each array has one element a clip, and a "row" is an index into them."""

    content: Hashes
    """A hash of the clip's samples, which is also its key in the record."""
    recording_content: Hashes
    """A hash of the samples of its whole file."""
    name_key: Hashes
    start: Seconds
    """Where it starts in its recording."""
    seconds: Seconds
    is_whole_file: Mask
    listed_in_path: Mask
    """Listed under a corpus's `path`. Every other clip is `user_val` or `user_log`."""
    user_val: Mask
    user_log: Mask
    corpus_has_user_val: Mask
    corpora: dict[str, Mask]
    """Each corpus's clips. Sorted by name, so that the order in the config does not affect the draw."""
    original: Rows
    """A number that it shares with its copies, whatever their gain, rate or codec."""
    fingerprinted_content: Hashes
    fingerprinted_original: Rows
    """`content` and `original` for these clips, and then for the recorded clips that are absent."""
    group: Groups
    rank: Hashes
    """Its place in a seeded shuffle. Only clips with the same samples have the same rank."""

    @classmethod
    def from_table(cls, table: pa.Table, fingerprints: pa.Table, config: Config) -> Self:
        fingerprinted_original = first_copies(Fingerprints.of(fingerprints))
        original = fingerprinted_original[: len(table)]
        corpora = {name: labelled(table, "corpus", name) for name in sorted(config.corpora)}
        corpus_has_user_val = np.zeros(len(table), bool)
        for name, in_corpus in corpora.items():
            if config.corpora[name].val is not None:
                corpus_has_user_val |= in_corpus
        content = numbers(table, "content")
        return cls(
            content=content,
            recording_content=numbers(table, "recording_content"),
            name_key=name_keys(table),
            start=numbers(table, "offset"),
            seconds=numbers(table, "seconds"),
            is_whole_file=np.asarray(table["offset"].is_null()),
            listed_in_path=labelled(table, "role", "train"),
            user_val=labelled(table, "role", "val"),
            user_log=labelled(table, "role", "log"),
            corpus_has_user_val=corpus_has_user_val,
            corpora=corpora,
            original=original,
            fingerprinted_content=numbers(fingerprints, "content"),
            fingerprinted_original=fingerprinted_original,
            group=group_clips(table, original, corpora, config.split.by_speaker),
            rank=_shuffled_ranks(content, config.split.seed or 0),
        )

    def __len__(self) -> int:
        return len(self.content)

    def grouped_with(self, chosen: Mask) -> Mask:
        """The chosen clips, and all others in their groups."""
        return np.isin(self.group, self.group[chosen])

    def copies_of(self, chosen: Mask | Rows) -> Mask:
        """The chosen clips, and all their copies."""
        return np.isin(self.original, self.original[chosen])

    def find_copies(self, content: Hashes) -> Mask:
        """Return which clips are copies of the clips with this `content`, whether those are present or not."""
        return np.isin(self.original, self.fingerprinted_original[np.isin(self.fingerprinted_content, content)])

    def select_distinct(self, chosen: Mask) -> Rows:
        """Return the first row of each distinct `content` among the `chosen` clips."""
        rows = np.flatnonzero(chosen)
        return rows[np.unique(self.content[rows], return_index=True)[1]]

    def create_intervals(self, rows: Rows, split: ArrayLike) -> Intervals:
        """Return an interval for all of each clip."""
        return Intervals.create(
            len(rows),
            content=self.content[rows],
            recording=self.recording_content[rows],
            name=self.name_key[rows],
            offset=self.start[rows],
            end=self.seconds[rows],
            split=split,
        )


def _shuffled_ranks(content: Hashes, seed: int) -> Hashes:
    """Scramble each hash with the seed. Unlike a shuffled list, this ranks a clip alike whichever others are there."""
    salt = np.uint64(xxh3_64_intdigest(str(seed).encode()))
    mixed = (content ^ salt) * _FIRST_MIXER
    mixed ^= mixed >> np.uint64(32)
    return np.asarray(mixed * _SECOND_MIXER)
