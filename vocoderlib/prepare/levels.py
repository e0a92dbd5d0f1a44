"""The one gain of each clip. It is set by the whole clip, so a quiet crop stays quiet."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.audio.loudness import LOUDNESS_SECONDS, gain_for, loudness
from vocoderlib.config.recipe import Architecture
from vocoderlib.store.packs import Pack
from vocoderlib.store.store import Store
from vocoderlib.utils.columns import find, numbers
from vocoderlib.utils.parquet import read_table, write_table
from vocoderlib.utils.processes import usable_cores
from vocoderlib.utils.progress import Progress

_PIECES = 30  # evenly spaced, by which a long clip is measured
_CLIPS_PER_UPDATE = 256  # of the progress bar


def clip_gains(clips: pa.Table, recipe: Architecture, store: Store, cache: Path) -> NDArray[np.float32]:
    """The factor that brings each clip to the level that the model's `normalize` asks for."""
    lufs = _loudnesses(clips, store, cache) if recipe.normalize == "loudness" else None
    gains = gain_for(recipe, numbers(clips, "stored_peak"), lufs)
    has_paired_mel = numbers(clips, "mel_start") >= 0  # which fixes the level
    return np.where(has_paired_mel, 1, gains).astype(np.float32)


def stored_lengths(clips: pa.Table, sample_rate: int) -> NDArray[np.int64]:
    """Of each whole stored clip, whatever is trimmed from it. One sample less allows for rounding in resampling."""
    lengths = (numbers(clips, "seconds") * sample_rate).astype(np.int64)
    return np.asarray(lengths - 1).clip(0)


def _loudnesses(clips: pa.Table, store: Store, cache: Path) -> NDArray[np.float64]:
    """Each clip's loudness in LUFS. Only the clips that the cache lacks are measured."""
    content = numbers(clips, "content")
    lufs = _cached_loudnesses(content, cache)
    missing = np.flatnonzero(np.isnan(lufs))
    if len(missing):
        lufs[missing] = _measure_clips(clips, missing, store)
        write_table(cache, pa.table({"content": content, "lufs": lufs}))
    return lufs


def _cached_loudnesses(content: NDArray[np.uint64], cache: Path) -> NDArray[np.float64]:
    """NaN for a clip that is not in the cache."""
    lufs = np.full(len(content), np.nan)
    if cache.exists():
        cached = read_table(cache)
        places = find(content, numbers(cached, "content"))
        found = places >= 0
        lufs[found] = numbers(cached, "lufs")[places[found]]
    return lufs


def _measure_clips(clips: pa.Table, rows: NDArray[np.int64], store: Store) -> NDArray[np.float64]:
    packs = numbers(clips, "pack")[rows]
    first_blocks = numbers(clips, "first_block")[rows]
    lengths = stored_lengths(clips, store.sample_rate)[rows]

    def measure(index: int) -> float:
        return _measure(store.pack(int(packs[index])), int(first_blocks[index]), int(lengths[index]), store.sample_rate)

    lufs = np.empty(len(rows))
    by_pack = np.argsort(packs, kind="stable")  # so that each pack is opened once
    with Progress("Measuring loudness", "clips", len(rows)) as progress, ThreadPoolExecutor(usable_cores()) as threads:
        for batch in np.array_split(by_pack, len(rows) // _CLIPS_PER_UPDATE + 1):
            lufs[batch] = list(threads.map(measure, batch.tolist()))
            progress.advance(len(batch))
    return lufs


def _measure(pack: Pack, first_block: int, length: int, sample_rate: int) -> float:
    """The loudness of a stored clip of `length` samples, from at most `LOUDNESS_SECONDS` of it."""
    most = LOUDNESS_SECONDS * sample_rate
    piece_count = 1 if length <= most else _PIECES
    piece_size = min(length, most) // piece_count
    pieces = [pack.read(first_block, index * length // piece_count, piece_size) for index in range(piece_count)]
    return loudness(np.concatenate(pieces), sample_rate)
