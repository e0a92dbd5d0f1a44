"""The stages that fill the store: plan shards, and decode or measure each."""

import logging
import shutil
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vocoderlib.audio.stream import READ_FAULT
from vocoderlib.config.settings import Config
from vocoderlib.errors import TransientError, VocoderError
from vocoderlib.prepare.upgrade import forget_doubtful_clips
from vocoderlib.store.decoder_pool import DecoderPool
from vocoderlib.store.measurements import TRANSIENT_CODES, measurements_to_make
from vocoderlib.store.remeasure import is_for_remeasuring, plan_remeasuring, remeasure
from vocoderlib.store.shards import Identities, identify, plan_shards
from vocoderlib.store.store import Store, open_store
from vocoderlib.utils.columns import Mask, find, labelled, lookup_rows, numbers
from vocoderlib.utils.files import DIGEST, PARTIAL_FILES, atomic_file, fingerprint, read_json, write_json
from vocoderlib.utils.parquet import read_table, write_table
from vocoderlib.utils.processes import usable_cores
from vocoderlib.utils.progress import Progress
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
# For files of unknown length, about how many seconds a byte holds.
_SECONDS_A_BYTE = {r"\.(wave?|sph|nist|aif.?|au|caf|w64|rf64)$": 1 / 88200, r"\.flac$": 1 / 50000}
_LOSSY_SECONDS_A_BYTE = 1 / 24000
_ABANDONED_AFTER_SECONDS = 24 * 3600


def worker_count(config: Config) -> int:
    return config.preparation.workers or usable_cores()


def plan(workdir: Workdir) -> dict[Path, int]:
    """Write shard files of the clips that the store lacks or must measure again, and give the size of each."""
    config = workdir.requested_config()
    store = open_store(config)
    measurements = measurements_to_make(config.needs_quality)
    clips = read_table(workdir.ingested)
    identities = identify(clips)
    if not workdir.dataset_file.exists():  # there are no earlier settings to keep, and `compact` needs some
        workdir.adopt_config(config)
    with atomic_file(workdir.pending_keys) as file:
        np.save(file, identities.key)
    with store.lock():  # so that a compaction sees these keys, or ends before they are looked up
        write_json(store.root / "users" / f"{fingerprint(workdir.root)}.json", {"workdir": str(workdir.root)})
        stored = store.lookup(identities.key)
        is_stored = find(identities.key, numbers(stored, "key")) >= 0
        is_stored &= ~forget_doubtful_clips(store, stored, clips, identities)
    _remove_abandoned_files(store, is_shared=config.store is not None)
    _check_free_space(store, clips, identities, ~is_stored & (identities.source_bytes >= 0))

    shutil.rmtree(workdir.shards, ignore_errors=True)
    write_json(workdir.shards / "before.json", {"packs": store.packs()}, durable=False)
    workers = worker_count(config)
    shards = _write_shards(workdir, plan_shards(clips, identities, ~is_stored, workers), 0)
    log.info("%s clips to decode; %s are in the store.", f"{sum(shards.values()):,}", f"{is_stored.sum():,}")
    to_remeasure = plan_remeasuring(clips, identities, stored, is_stored, workers, measurements)
    return shards | _write_shards(workdir, to_remeasure, len(shards))


def _write_shards(workdir: Workdir, shards: Iterable[pa.Table], first_number: int) -> dict[Path, int]:
    sizes = {}
    for number, shard in enumerate(shards, first_number):
        path = workdir.shards / f"{number:06d}.parquet"
        write_table(path, shard)
        sizes[path] = len(shard)
    return sizes


def _remove_abandoned_files(store: Store, is_shared: bool) -> None:
    """In a shared store, a recent half-written file may be another work folder's."""
    for partial in store.folder.glob(PARTIAL_FILES):
        with suppress(FileNotFoundError):  # its writer has just finished
            if not is_shared or time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                partial.unlink()


def _check_free_space(store: Store, clips: pa.Table, identities: Identities, wanted: Mask) -> None:
    store.folder.mkdir(parents=True, exist_ok=True)
    needed = 2 * store.sample_rate * _estimated_seconds(clips, identities.source_bytes)[wanted].sum()
    free = shutil.disk_usage(store.folder).free
    if needed > free:
        raise VocoderError(
            f"The decoded audio needs about {needed / 1e9:.3g} GB, and {store.root} has {free / 1e9:.3g} GB free. "
            "Free some space, or set `store` to a folder on a larger disk."
        )


def _estimated_seconds(clips: pa.Table, source_bytes: NDArray[np.int64]) -> NDArray[np.float64]:
    """On the low side, so that a job that fits is never refused."""
    seconds_a_byte = np.full(len(clips), _LOSSY_SECONDS_A_BYTE)
    for pattern, seconds in _SECONDS_A_BYTE.items():
        matches = pc.match_substring_regex(clips["path"], pattern, ignore_case=True)
        seconds_a_byte[np.asarray(pc.fill_null(matches, False))] = seconds
    seconds_a_byte[np.asarray(clips["container"].is_valid())] = min(_SECONDS_A_BYTE.values())
    # A duration in the wrong unit is a finding for later, so the file's size caps it.
    stated: NDArray[np.float64] = np.minimum(numbers(clips, "duration"), source_bytes / 500)
    is_stated = np.asarray(clips["duration"].is_valid())
    return np.where(is_stated, stated, source_bytes * seconds_a_byte)


def decode_shard(workdir: Workdir, shard: Path, decoders: DecoderPool) -> None:
    """Failures that the store does not remember are left beside the shard. A fault in reading is raised."""
    clips = read_table(shard)
    config = workdir.requested_config()
    store = open_store(config)
    if is_for_remeasuring(clips):
        remeasure(clips, store, decoders)
        return
    measured = decoders.decode(clips, store, measurements_to_make(config.needs_quality))

    other_codes = pa.array([code for code in TRANSIENT_CODES if code != READ_FAULT])
    failed = measured.filter(pc.is_in(measured["code"], other_codes))
    if len(failed):
        write_table(shard.with_suffix(f".{len(clips)}.failed"), failed)  # a retry has fewer clips, so another name

    faults = measured.filter(labelled(measured, "code", READ_FAULT))
    if len(faults):
        unread = clips.filter(pc.is_in(clips["key"], faults["key"]))
        write_table(shard, unread)  # all that a retry has left to do
        decoders.advance(-len(unread))
        first_path = lookup_rows(numbers(faults, "key")[:1], unread)["path"][0]
        more = f" Nor could {len(unread) - 1:,} more clips." if len(unread) > 1 else ""
        raise TransientError(
            f"{first_path}: {faults['message'][0]}.{more} "
            "Nothing was rejected. If this lasts, mend the storage or take the file out of its corpus, and run again."
        )


def undo_decoding(workdir: Workdir) -> None:
    """Refused data leaves nothing behind, except in a shared store, where other work folders may have taken it up."""
    config = workdir.requested_config()
    store = open_store(config)
    users = list((store.root / "users").glob(f"{DIGEST}.json"))
    if config.store is None and len(users) == 1:
        packs = store.packs()
        packs_before = read_json(workdir.shards / "before.json").get("packs", packs)
        for pack in set(packs) - set(packs_before):
            store.remove(pack)
    clear_pending(workdir)


def clear_pending(workdir: Workdir) -> None:
    shutil.rmtree(workdir.pending, ignore_errors=True)


def transient_failures(workdir: Workdir) -> Iterator[pa.Table]:
    """The rejections of this run that the store does not remember."""
    return (read_table(path).replace_schema_metadata() for path in sorted(workdir.shards.glob("*.failed")))


def decode_here(workdir: Workdir) -> None:
    """Plan and decode with no orchestrator."""
    config = workdir.requested_config()
    shards = plan(workdir)
    with (
        Progress("Decoding", "clips", sum(shards.values())) as progress,
        ThreadPoolExecutor(worker_count(config)) as threads,
        DecoderPool(config.checks.decoder_timeout_seconds, progress.advance) as decoders,
    ):
        list(threads.map(lambda shard: decode_shard(workdir, shard, decoders), shards))
