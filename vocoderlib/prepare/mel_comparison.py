"""Paired mels against their audio: each clip's for whether it is the right one, and each corpus's for its kind."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from vocoderlib.audio.mel_files import BadMelError, read_array
from vocoderlib.audio.stream import Samples
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.settings import Config
from vocoderlib.errors import DataError
from vocoderlib.mels.named import changes_from
from vocoderlib.mels.predicted import OtherKind, difference, other_kind
from vocoderlib.mels.solver.pairs import MOST_SECONDS, SHORTEST_SECONDS, Pair
from vocoderlib.mels.spectrogram import evenly_spaced
from vocoderlib.prepare.levels import stored_lengths
from vocoderlib.store.store import open_store
from vocoderlib.utils.columns import labelled, numbers
from vocoderlib.utils.files import read_json, write_json
from vocoderlib.utils.progress import Progress

log = logging.getLogger(__name__)
_SAMPLED_CLIPS = 8


class _Clips:
    def __init__(self, clips: pa.Table, config: Config) -> None:
        self._clips, self._store, self._rate = clips, open_store(config), config.sample_rate
        self._packs, self._first_blocks = numbers(clips, "pack"), numbers(clips, "first_block")
        self._lengths = stored_lengths(clips, self._rate).clip(1)

    def in_store_order(self) -> list[int]:
        return list(np.lexsort([self._first_blocks, self._packs]).tolist())

    def audio(self, row: int) -> Samples:
        count = min(int(self._lengths[row]), MOST_SECONDS * self._rate)
        return self._store.pack(int(self._packs[row])).read(int(self._first_blocks[row]), 0, count)

    def pair(self, row: int) -> Pair:
        """With the mel as it is in its file."""
        clip = self._clips.slice(row, 1).select(["mel", "seconds", "stored_peak", "source_rate"]).to_pylist()[0]
        pair = Pair.of(self.audio(row), self._rate, read_array(clip["mel"]))
        return replace(pair, seconds=clip["seconds"], peak=clip["stored_peak"], recorded_rate=clip["source_rate"])


def compare_mels(clips: pa.Table, packed: Path, frames: list[int | str], config: Config) -> dict[int, str]:
    """Why some clips' mels cannot be used, by row. `frames` has each mel's length in `packed`, unless it is faulty.

    Raises if a corpus's mels are of another kind.
    """
    record_file = packed.with_suffix(".json")
    record = read_json(record_file)
    audio_digest = xxhash.xxh3_64_hexdigest(numbers(clips, "content").tobytes())
    if record.get("compared_with") != audio_digest:
        reader = _Clips(clips, config)
        for name in config.corpora:
            _check_kind(name, np.flatnonzero(labelled(clips, "corpus", name)).tolist(), reader, config.model.mel)
        record |= {"compared_with": audio_digest, "differences": _differences(reader, packed, frames, config.model.mel)}
        write_json(record_file, record)
    most = config.checks.mel_difference
    return {
        row: f"its mel, {clips['mel'][row].as_py()}, differs from the audio's own by {found:.2f} of its deviation, "
        f"over the {most:g} of `checks.mel_difference`. It may be another clip's, or predicted with other durations"
        for row, found in enumerate(record["differences"])
        if found > most
    }


def _differences(reader: _Clips, packed: Path, frames: list[int | str], spec: MelSpec) -> list[float]:
    counts = [count if isinstance(count, int) else 0 for count in frames]
    differences = [0.0] * len(counts)
    if not any(counts):
        return differences
    mels, ends = np.memmap(packed, np.float32, "r").reshape(-1, spec.bands), np.cumsum(counts)
    with Progress("Comparing mels with their audio", "mels", len(counts)) as progress:
        for row in reader.in_store_order():
            if counts[row]:
                mel = mels[ends[row] - counts[row] : ends[row]].T
                differences[row] = round(difference(reader.audio(row), mel, spec), 3)
            progress.advance()
    return differences


def _check_kind(corpus: str, rows: list[int], reader: _Clips, spec: MelSpec) -> None:
    pairs = []
    for index in evenly_spaced(0, len(rows), _SAMPLED_CLIPS):
        with suppress(BadMelError):  # each is told with its clip
            pairs.append(reader.pair(rows[index]))
    pairs = [pair for pair in pairs if pair.audio.any() and pair.seconds >= SHORTEST_SECONDS]
    if not pairs or not (other := other_kind(pairs, spec)):
        return
    if other.found.peak:
        raise DataError(
            f"The mels of corpus '{corpus}' seem to be of clips that were each scaled to a peak, and the audio is not. "
            "The vocoder could not learn a level from that. Save the audio at the level that the mels were made from."
        )
    if changes_from(spec, other.found.spec).keys() <= {"window", "epsilon", "power_floor", "floor"}:
        log.warning(
            "%s", _advice(corpus, other, "a little different from the model's, which training will make up for")
        )
    else:
        raise DataError(_advice(corpus, other, "of another kind than the model takes"))


def _advice(corpus: str, other: OtherKind, verdict: str) -> str:
    surer = "" if other.is_exact else (
        " They are the nearest to mels that are predicted; `vocoder mel-check` gives exact ones from a mel that your "
        "system computed from audio."
    )  # fmt: skip
    return (
        f"The mels of corpus '{corpus}' are {verdict}. These settings fit them (with `init_from`, also set "
        f"`adapt_mel: true`).{surer}\n{other.found.yaml()}"
    )
