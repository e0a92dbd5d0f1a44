"""Which clips a model was trained on, as far as that was recorded."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from vocoderlib.audio.frame_hashes import hash_query_samples
from vocoderlib.evaluation.clips import CLIP_SECONDS, Clip
from vocoderlib.model_io.lineage import Lineage
from vocoderlib.prepare.copies import FINGERPRINT_COLUMNS, Fingerprints, first_copies
from vocoderlib.prepare.splits.intervals import Intervals
from vocoderlib.prepare.splits.overlaps import find_contaminated
from vocoderlib.prepare.splits.record import find_source_workdirs, read_trained_intervals
from vocoderlib.prepare.splits.split import Split
from vocoderlib.utils.columns import Mask, numbers
from vocoderlib.utils.locations import hash_path
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import Workdir

MEASURED_COLUMNS = ["key", "offset", "recording_content", "seconds", *FINGERPRINT_COLUMNS]
"""Those that are needed to look a clip up."""
_SEARCH_RATE = 16000


@dataclass(frozen=True)
class TrainingData:
    """Of a model, and of the models that it started from."""

    workdirs: list[Workdir]
    corpus_digests: set[str]
    """Of the corpus paths of models whose work directory is not found. Their splits are unknown."""
    is_complete: bool

    def includes_corpus(self, location: str) -> bool:
        return hash_path(location) in self.corpus_digests

    def includes(self, clips: list[Clip], measured: pa.Table) -> Mask:
        """Return which `clips` share audio with a trained interval. `measured` has a row for each."""
        if not self.workdirs:
            return np.zeros(len(clips), bool)
        return find_contaminated(_create_queries(clips, measured), self._trained) | self._find_unhashed_copies(measured)

    @cached_property
    def _trained(self) -> Intervals:
        return read_trained_intervals(self.workdirs)

    def _find_unhashed_copies(self, measured: pa.Table) -> Mask:
        """A migrated record has only a whole-clip fingerprint of the clips that had left the store."""
        unhashed = self._trained.content[~self._trained.is_hashed]
        tables = [measured.select(FINGERPRINT_COLUMNS)]
        for path in (workdir.fingerprints for workdir in self.workdirs if workdir.fingerprints.exists()):
            recorded = read_table(path).cast(tables[0].schema)
            tables.append(recorded.filter(np.isin(numbers(recorded, "content"), unhashed)))
        originals = first_copies(Fingerprints.of(pa.concat_tables(tables)))
        return np.isin(originals[: len(measured)], originals[len(measured) :])


def training_data(location: str, lineage: Lineage) -> TrainingData:
    workdirs: list[Workdir] = []
    digests: set[str] = set()
    is_complete = True
    ancestors = find_source_workdirs(location)
    while True:
        if ancestors:
            workdirs.append(ancestors.pop(0))
        else:
            is_complete = False
            digests |= {hash_path(path) for paths in lineage.get("corpora", {}).values() for path in paths}
        if not (lineage := lineage.get("started_from") or {}):
            return TrainingData(workdirs, digests, is_complete)
        if not ancestors and os.path.isabs(lineage["source"]):
            ancestors = find_source_workdirs(lineage["source"])


def _create_queries(clips: list[Clip], measured: pa.Table) -> Intervals:
    """Return the interval of each clip that would be scored."""
    offsets = numbers(measured, "offset")
    starts = np.array([clip.start or 0.0 for clip in clips]) - offsets
    durations = np.minimum([clip.seconds or np.inf for clip in clips], numbers(measured, "seconds") - starts)
    queries = Intervals.create(
        len(clips),
        content=numbers(measured, "content"),
        recording=numbers(measured, "recording_content"),
        offset=offsets,
        start=starts,
        end=starts + durations.clip(max=CLIP_SECONDS),
        split=Split.VAL,
    )
    for index, clip in enumerate(clips):
        queries.hashes[index], queries.weak_bits[index] = hash_query_samples(clip.read(_SEARCH_RATE), _SEARCH_RATE)
    return queries
