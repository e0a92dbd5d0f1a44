"""Validate corpora with no config, and write nothing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.audio.stream import READ_FAULT
from vocoderlib.config.data import Checks, Source
from vocoderlib.config.filters import Filters
from vocoderlib.corpora import read_sources
from vocoderlib.prepare.exclusions import excluded_clips
from vocoderlib.prepare.findings import apply_rules, attach, log_downmixed_corpora
from vocoderlib.prepare.missing_files import missing_files_hint
from vocoderlib.prepare.rule import Clips
from vocoderlib.prepare.summary import summarise
from vocoderlib.records.validation import Summary
from vocoderlib.store.decoder_pool import DecoderPool
from vocoderlib.store.measurements import Measurement, index_schema, measurements_to_make
from vocoderlib.store.shards import identify, plan_shards
from vocoderlib.utils.columns import labelled, with_columns
from vocoderlib.utils.processes import usable_cores
from vocoderlib.utils.progress import Progress


@dataclass(frozen=True)
class Checked:
    clips: pa.Table
    """Every row, with its measurements."""
    findings: pa.Table
    summary: Summary
    hints: list[str]


def check_corpora(
    sources: dict[str, Source],
    checks: Checks,
    sample_rate: int | None,
    decoders: DecoderPool,
    filters: Filters | None = None,
    with_fields: bool = False,
) -> Checked:
    """Decode every clip, and apply the rules that need no model. It ends the pool's processes."""
    filters = filters or Filters()
    by_corpus = dict.fromkeys(sources, filters)
    with decoders:
        decoders.timeout_seconds = checks.decoder_timeout_seconds
        measurements = measurements_to_make(checks.quality or bool(filters.min_quality))
        clips = read_sources(((name, "train", source) for name, source in sources.items()), with_fields=with_fields)
        clips = with_columns(clips, excluded=excluded_clips(clips, by_corpus))
        clips = measured_clips(clips, measurements, sample_rate, decoders)
    log_downmixed_corpora(clips)
    findings = apply_rules(Clips(clips, checks, by_corpus, sample_rate))
    summary = summarise(clips, findings, list(sources))
    hints = [
        missing_files_hint(clips.filter(labelled(clips, "corpus", name)), source)
        for name, source in sources.items()
        if "missing" in summary[name].codes
    ]
    return Checked(clips, findings, summary, [hint for hint in hints if hint])


def measured_clips(
    clips: pa.Table, measurements: list[Measurement], sample_rate: int | None, decoders: DecoderPool
) -> pa.Table:
    """The rows with their measurements. It ends the pool's processes."""
    workers = usable_cores()
    with ThreadPoolExecutor(workers) as threads, decoders:  # the pool ends first, which releases the threads
        identities = identify(clips)
        total = len(np.unique(identities.key[identities.source_bytes >= 0]))
        with Progress("Decoding", "clips", total) as progress:
            decoders.advance = progress.advance
            shards = plan_shards(clips, identities, np.ones(len(clips), bool), workers)
            measure = partial(decoders.measure_sources, measurements=measurements, sample_rate=sample_rate)
            measured = pa.concat_tables([index_schema().empty_table(), *threads.map(measure, shards)])
    clips = attach(clips, identities.key, measured)
    # No later run will try again, so a fault in reading is a finding here.
    return with_columns(clips, code=pc.replace_substring(clips["code"], READ_FAULT, "io_error"))
