"""Encoding one shard of a corpus. Clips whose tokens are up to date are left as they are."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from vocoderlib.audio.decode import Row
from vocoderlib.config.data import Checks
from vocoderlib.errors import DataError
from vocoderlib.inference import inputs
from vocoderlib.inference.audio_reader import AudioReader
from vocoderlib.inference.model import Model
from vocoderlib.inference.overlap import Blocks, Input, Outcome, Read, Way, run_overlapped
from vocoderlib.inference.tokens import (
    AUDIO_DIGEST_LENGTH,
    Tokens,
    code_type,
    codec_identity,
    read_npz,
    read_shard,
    shard_names,
    write_npz,
    write_shard,
)
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.utils.parquet import read_table

_SAVE_SECONDS = 60


class _Destination(Protocol):
    def read(self, index: int) -> Tokens | None:
        """Return what a previous run wrote for the clip."""

    def write(self, index: int, tokens: Tokens | None) -> None:
        """None removes the clip's tokens."""

    def save(self) -> None: ...


class _NpzFiles:
    def __init__(self, rows: list[Row], writer: OutputWriter) -> None:
        self._rows, self._writer = rows, writer

    def read(self, index: int) -> Tokens | None:
        with suppress(DataError):
            return read_npz(Path(self._writer.locate(self._rows[index]["target"])))
        return None

    def write(self, index: int, tokens: Tokens | None) -> None:
        row = self._rows[index]
        if not tokens:
            self._writer.remove(row["target"])
            return
        with self._writer.open(row["target"], [row["input"]], one_of_many=True) as file:
            write_npz(file, tokens)

    def save(self) -> None:
        self._writer.sync()


class _ParquetShard:
    def __init__(self, rows: list[Row], writer: OutputWriter, model: Model) -> None:
        self._rows, self._writer, self._code_type = rows, writer, code_type(model)
        path = Path(writer.locate(rows[0]["target"]))
        previous: list[Tokens | None] = []
        with suppress(DataError):
            previous = read_shard(path)
        by_audio = {tokens.source[:AUDIO_DIGEST_LENGTH]: tokens for tokens in previous if tokens}
        # Older tokens stay until they are replaced, as files do. Their audio may be out of reach only for now.
        by_name = dict(zip(shard_names(path), previous, strict=True)) if previous else {}
        self._clips = [by_audio.get(row["source"][:AUDIO_DIGEST_LENGTH]) or by_name.get(row["name"]) for row in rows]

    def read(self, index: int) -> Tokens | None:
        return self._clips[index]

    def write(self, index: int, tokens: Tokens | None) -> None:
        self._clips[index] = tokens

    def save(self) -> None:
        clips = list(self._clips)
        digests = [row["input"] for row, tokens in zip(self._rows, clips, strict=True) if tokens]
        with self._writer.open(self._rows[0]["target"], digests) as file:
            write_shard(file, [row["name"] for row in self._rows], clips, self._code_type)
        self._writer.sync()


def encode_shard(model: Model, plan: Path, advance: Callable[[int], None]) -> pa.Table:
    """`plan` holds clips, each with a `name`, an `input`, a `source` and a `target`.

    Return each one's `samples` or `error`.
    """
    table = read_table(plan)
    rows, metadata = table.to_pylist(), table.schema.metadata
    # `encode_files` has validated every target, and holds the directory's lock.
    writer = OutputWriter(os.fsdecode(metadata[b"directory"]), "tokens", on_conflict="replace")
    is_npz = rows[0]["target"].endswith(".npz")
    destination: _Destination = _NpzFiles(rows, writer) if is_npz else _ParquetShard(rows, writer, model)
    samples, reusable = {}, {}
    for index, row in enumerate(rows):
        if (tokens := destination.read(index)) and tokens.source == row["source"]:
            samples[index] = tokens.samples
        elif tokens and tokens.source[:AUDIO_DIGEST_LENGTH] == row["source"][:AUDIO_DIGEST_LENGTH]:
            reusable[index] = tokens  # the clip must be checked again, but need not be encoded again
    pending = {index: row for index, row in enumerate(rows) if index not in samples}
    advance(len(samples))

    identity = codec_identity(model)
    way = Way(
        together=lambda items: model.encode([item.whole() for item in items], [item.gain for item in items]),
        alone=lambda item: model.encode_blocks(item.blocks(), item.gain),
    )
    reuse = Way(
        together=lambda items: [reusable[item.number].codes for item in items],
        alone=lambda item: [reusable[item.number].codes],
    )

    def read_source(read: Read) -> list[Input | Outcome]:
        return [
            item._replace(way=reuse) if isinstance(item, Input) and item.number in reusable else item for item in read()
        ]

    def write(item: Input, parts: Blocks) -> None:
        codes = np.concatenate(list(parts), -1).astype(code_type(model))
        tokens = Tokens(codes, item.samples, model.sample_rate, item.gain, identity, rows[item.number]["source"])
        destination.write(item.number, tokens)
        samples[item.number] = item.samples

    errors = {}
    save_at = time.monotonic() + _SAVE_SECONDS
    try:
        with AudioReader(model, way, pending, Checks.model_validate_json(metadata[b"checks"]), False) as reader:
            reads = [partial(read_source, read) for read in reader.list_reads()]
            for index, error in run_overlapped(reads, write, model.device):
                if error:
                    errors[index] = inputs.about(rows[index], error)
                if index in reader.rejected_indices:
                    destination.write(index, None)
                advance(1)
                if (began := time.monotonic()) > save_at:
                    destination.save()
                    # A shard of long recordings is slow to save, and so is saved less often.
                    save_at = began + max(_SAVE_SECONDS, 20 * (time.monotonic() - began))
    finally:
        destination.save()
    indices = range(len(rows))
    return pa.table({
        "samples": pa.array(map(samples.get, indices), pa.int64()),
        "error": pa.array(map(errors.get, indices), pa.string()),
        "is_new": [index in pending and index not in reusable for index in indices],
        "is_downmixed": [index in reader.downmixed_indices for index in indices],
    })  # fmt: skip
