"""Which clips need decoding, and how to deal them into shards."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from vocoderlib.store.measurements import SHARD_COLUMNS
from vocoderlib.utils.columns import BATCH_ROWS, Mask, with_columns
from vocoderlib.utils.locations import RETRY_PAUSES_SECONDS, is_transient, signature
from vocoderlib.utils.progress import Progress

_MAX_SHARD_COST = 2**28  # bytes of source audio
_MIN_SHARD_COST = 2**21
_COST_OF_A_CLIP = 2**15  # its fixed overhead, as bytes
_PROBED_ROWS = 64
_SLOW_STAT_SECONDS = 2e-4

Signature = tuple[int, str]
"""A file's size, or -1 if it is not there, and a text that changes when the file does."""


class Identities(NamedTuple):
    """For each row of a table of clips."""

    key: NDArray[np.uint64]
    source: NDArray[np.uint64]
    """The same for clips that one decode serves."""
    source_bytes: NDArray[np.int64]
    """-1 for a file that is not there."""


def signature_or_missing(path: str | None) -> Signature:
    """A fault of the storage is raised: without a signature, a later change to the file would go unseen."""
    if not path:
        return -1, ""
    retries = 0
    while True:
        try:
            return signature(path)
        except (FileNotFoundError, NotADirectoryError):
            return -1, ""
        except (OSError, ValueError) as error:
            if isinstance(error, ValueError) or not is_transient(error):
                return 0, ""  # decoding will meet the same error, and name it
            if retries == len(RETRY_PAUSES_SECONDS):
                raise
            time.sleep(RETRY_PAUSES_SECONDS[retries])
            retries += 1


def identify(clips: pa.Table) -> Identities:
    """Look at each file's size and times, so that a clip's key changes when its file does."""
    count = len(clips)
    identities = Identities(np.empty(count, np.uint64), np.empty(count, np.uint64), np.empty(count, np.int64))
    # Threads hide a network's delay, and only slow a local disk. A small first batch tells which this is.
    use_threads = False
    start = 0
    with Progress("Looking for changes", "clips", count) as progress, ThreadPoolExecutor(32) as threads:
        while start < count:
            is_probe = start == 0
            batch = clips.slice(start, _PROBED_ROWS if is_probe else BATCH_ROWS)
            paths = pc.if_else(batch["code"].is_null(), batch["path"], None).to_pylist()
            distinct = list(dict.fromkeys(paths))

            began = time.monotonic()
            map_paths = threads.map if use_threads else map
            signatures = dict(zip(distinct, map_paths(signature_or_missing, distinct), strict=True))
            if is_probe:
                use_threads = time.monotonic() - began > _SLOW_STAT_SECONDS * len(distinct)

            for whole, part in zip(identities, _identify_batch(batch, paths, signatures), strict=True):
                whole[start : start + len(batch)] = part
            start += len(batch)
            progress.advance(len(batch))
    return identities


def _identify_batch(batch: pa.Table, paths: list[str | None], signatures: dict[str | None, Signature]) -> Identities:
    """Stores hold clips by these hashes, so what goes into them must never change."""
    places_in_file = _joined(batch["member"], batch["position"], batch["cut"])
    sources = [
        xxh3_64_intdigest(f"{path}\0{signatures[path][1]}\0{place}".encode())
        for path, place in zip(paths, places_in_file, strict=True)
    ]

    segment_seconds = pc.if_else(batch["offset"].is_null(), None, batch["duration"])  # with no offset it is all read
    spans = _joined(batch["offset"], segment_seconds, batch["channel"])
    keys = [xxh3_64_intdigest(span.encode(), source) for span, source in zip(spans, sources, strict=True)]

    file_sizes = np.array([signatures[path][0] for path in paths])
    member_sizes = pc.fill_null(batch["size"], -1).to_numpy()
    sizes = np.where((file_sizes >= 0) & (member_sizes >= 0), member_sizes, file_sizes)
    return Identities(np.array(keys, np.uint64), np.array(sources, np.uint64), sizes)


def _joined(*columns: pa.ChunkedArray) -> list[str]:
    """Each row's values as one text."""
    if all(column.null_count == len(column) for column in columns):
        return ["\0" * (len(columns) - 1)] * len(columns[0])
    texts = [pc.fill_null(column.cast(pa.string()), "") for column in columns]
    joined: list[str] = pc.binary_join_element_wise(*texts, "\0").to_pylist()
    return joined


def plan_shards(
    clips: pa.Table, identities: Identities, wanted: Mask, workers: int, extra_columns: pa.Table | None = None
) -> Iterator[pa.Table]:
    """Each wanted clip once. A source's clips stay together, and a container's members in order."""
    rows = np.flatnonzero(wanted & (identities.source_bytes >= 0))
    _, first_of_each_key = np.unique(identities.key[rows], return_index=True)
    rows = np.sort(rows[first_of_each_key])
    if not len(rows):
        return
    table = clips.select(SHARD_COLUMNS).take(rows)
    table = with_columns(table, source=identities.source[rows], key=identities.key[rows])
    if extra_columns is not None:
        table = with_columns(table, **{name: extra_columns[name].take(rows) for name in extra_columns.column_names})
    order = pc.sort_indices(table, [(name, "ascending") for name in ("path", "position", "source")]).to_numpy()
    for shard in _cut_into_shards(identities.source[rows[order]], identities.source_bytes[rows[order]], workers):
        yield table.take(order[shard])


def _cut_into_shards(sources: NDArray[np.uint64], source_bytes: NDArray[np.int64], workers: int) -> Iterator[slice]:
    """Cut rows that are grouped by source. Shards shrink towards the end, so that the workers finish together."""
    count = len(sources)
    starts_a_source = np.r_[True, sources[1:] != sources[:-1]]
    possible_ends = np.r_[np.flatnonzero(starts_a_source), count]
    cost_so_far = np.cumsum(_COST_OF_A_CLIP + np.where(starts_a_source, source_bytes, 0))
    start = 0
    while start < count:
        spent = cost_so_far[start - 1] if start else 0
        budget = np.clip((cost_so_far[-1] - spent) // (2 * workers), _MIN_SHARD_COST, _MAX_SHARD_COST)
        end_by_cost = np.clip(np.searchsorted(cost_so_far, spent + budget), start + 1, count)
        end = int(possible_ends[np.searchsorted(possible_ends, end_by_cost)])
        yield slice(start, end)
        start = end
