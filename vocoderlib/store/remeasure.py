"""Bringing stored clips up to date with the table of measurements. Only indexes are written, never packs."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from vocoderlib.errors import StoreDamagedError
from vocoderlib.store.decoder_pool import DecoderPool
from vocoderlib.store.measurements import MEASUREMENT_TABLE, Measurement, is_outdated
from vocoderlib.store.shards import Identities, plan_shards
from vocoderlib.store.store import Store
from vocoderlib.utils.columns import Mask, lookup_rows, numbers, with_columns

log = logging.getLogger(__name__)
_PLACE_COLUMNS = ["pack", "first_block", "samples"]


def plan_remeasuring(
    clips: pa.Table, identities: Identities, stored: pa.Table, is_stored: Mask, workers: int, needed: list[Measurement]
) -> Iterator[pa.Table]:
    """Shards of the stored clips that lack a measurement, or have an older version of one.

    A shard is measured either from sources or from packs. It has `x_outdated` for each measurement `x` that it is for.
    """
    outdated = [measurement for measurement in needed if is_outdated(stored, measurement).any()]
    from_sources = [measurement for measurement in outdated if measurement.needs_source]
    from_packs = [measurement for measurement in outdated if not measurement.needs_source]
    for origin, measurements in (("their sources", from_sources), ("the store", from_packs)):
        if not measurements:
            continue
        flags = [measurement.outdated_column for measurement in measurements]
        entries = lookup_rows(identities.key, stored.select(["key", *_PLACE_COLUMNS, *flags]))
        wanted = is_stored & np.any([is_outdated(entries, measurement) for measurement in measurements], axis=0)
        if wanted.any():
            names = ", ".join(measurement.name for measurement in measurements)
            log.info("%s stored clips to measure from %s, for %s.", f"{np.count_nonzero(wanted):,}", origin, names)
        yield from plan_shards(clips, identities, wanted, workers, entries.drop_columns("key"))


def is_for_remeasuring(shard: pa.Table) -> bool:
    return "pack" in shard.column_names


def remeasure(shard: pa.Table, store: Store, decoders: DecoderPool) -> None:
    measurements = [
        measurement
        for measurement in MEASUREMENT_TABLE
        if measurement.outdated_column in shard.column_names and is_outdated(shard, measurement).any()
    ]
    if any(measurement.needs_source for measurement in measurements):
        measured = _from_sources(shard, decoders)
    else:
        measured = _from_packs(shard, measurements, store, decoders)
    packs = lookup_rows(numbers(measured, "key"), shard)["pack"]
    store.update(with_columns(measured, pack=packs), measurements)


def _from_sources(shard: pa.Table, decoders: DecoderPool) -> pa.Table:
    """A source that fails this time costs no clip, as its samples are in the store. The next run tries again."""
    measured = decoders.measure_sources(shard, measurements=[])
    failed = measured.filter(measured["code"].is_valid())
    if len(failed):
        path = lookup_rows(numbers(failed, "key"), shard)["path"][0]
        count = f"{len(failed):,}"
        log.warning("%s clips keep their earlier measurements, such as %s: %s.", count, path, failed["message"][0])
    return measured.filter(measured["code"].is_null())


def _from_packs(shard: pa.Table, measurements: list[Measurement], store: Store, decoders: DecoderPool) -> pa.Table:
    try:
        return decoders.measure_stored(shard, measurements, store)
    except StoreDamagedError:
        # A compaction since the plan may have moved the clips to other packs. Real damage takes them out of the store.
        keys = numbers(shard, "key")
        with store.lock():
            moved = lookup_rows(keys, store.lookup(keys))
        if moved["key"].null_count:
            raise
        return decoders.measure_stored(moved, measurements, store)
