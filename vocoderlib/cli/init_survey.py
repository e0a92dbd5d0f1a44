"""What `vocoder init` learns of the corpora, by decoding all of a small one and a sample of a large one."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.config.loading import source_at
from vocoderlib.corpora import read_sources
from vocoderlib.errors import DataError
from vocoderlib.prepare.standalone_check import measured_clips
from vocoderlib.store.decoder_pool import started_pool
from vocoderlib.store.measurements import measurements_to_make
from vocoderlib.store.shards import identify
from vocoderlib.utils.columns import labelled, numbers, with_columns

_MOST_CLIPS = 5000
_MOST_BYTES = 2**29


@dataclass(frozen=True)
class Survey:
    """What a corpus holds."""

    clips: int
    speakers: int
    scale: float
    """Its clips, over those that were decoded."""
    sample_rate: int
    seconds: float
    median_seconds: float


def survey_corpora(corpora: dict[str, list[str]]) -> tuple[dict[str, Survey], pa.Table]:
    """Also gives the decoded clips, with their measurements."""
    with started_pool() as decoders:
        tables = {name: read_sources([(name, "train", source_at(paths))]) for name, paths in corpora.items()}
        readable = {name: table.filter(table["code"].is_null()) for name, table in tables.items()}
        samples = pa.concat_tables(map(_sample, readable.values()))
        measured = measured_clips(samples, measurements_to_make(with_quality=False), None, decoders)

    surveys = {}
    for name, table in tables.items():
        tried = measured.filter(labelled(measured, "corpus", name))
        decoded = tried.filter(tried["code"].is_null())
        if not len(decoded):
            path = corpora[name][0]
            raise DataError(f"{path}: none of the clips tried can be read. `vocoder check {path}` tells why.")
        scale = len(readable[name]) / len(tried)
        seconds = numbers(decoded, "seconds")
        rates, rate_numbers = np.unique(numbers(decoded, "source_rate"), return_inverse=True)
        surveys[name] = Survey(
            clips=len(table),
            speakers=pc.count_distinct(table["speaker"]).as_py(),
            scale=scale,
            sample_rate=int(rates[np.bincount(rate_numbers, seconds).argmax()]),
            seconds=scale * float(seconds.sum()),
            median_seconds=float(np.median(seconds)),
        )
    return surveys, with_columns(measured, excluded=np.zeros(len(measured), bool))


def _sample(clips: pa.Table) -> pa.Table:
    """Clips from all over the corpus. The segments of a file come together, as one decode serves them all."""
    chance = np.random.default_rng(0)
    clips = clips.take(np.sort(chance.permutation(len(clips))[:_MOST_CLIPS]))
    identities = identify(clips)
    first_rows = np.sort(np.unique(identities.source, return_index=True)[1])
    shuffled = chance.permutation(first_rows)
    sizes = identities.source_bytes[shuffled].clip(0)
    chosen = shuffled[np.cumsum(sizes) - sizes < _MOST_BYTES]
    return clips.filter(np.isin(identities.source, identities.source[chosen]))
