"""A codec's tokens on disk: an .npz file for one clip, or a Parquet shard for many."""

import json
import logging
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import xxhash
from numpy.typing import NDArray

from vocoderlib.errors import DataError
from vocoderlib.inference.model import Model
from vocoderlib.utils.files import FORMAT_VERSION, check_format_version
from vocoderlib.utils.parquet import read_table, write_parquet

log = logging.getLogger(__name__)
MANIFEST_NAME = "manifest.json"
AUDIO_DIGEST_LENGTH = 32
"""The length of the prefix of `source` that determines the codes. The rest covers the rejecting thresholds."""
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)
_SCALARS = {
    "samples": pa.int64(),
    "sample_rate": pa.int32(),
    "gain": pa.float64(),
    "model": pa.string(),
    "source": pa.string(),
}


class Tokens(NamedTuple):
    codes: NDArray[Any]
    """(codebooks, frames)."""
    samples: int
    sample_rate: int
    gain: float
    model: str
    """The codec's identity."""
    source: str
    """A digest of the audio's file and of how it was encoded. While that stays the same, they are up to date."""


def codec_identity(model: Model) -> str:
    """Tokens mean nothing to another codec. Only biases count: folding weight norm rounds differently by machine."""
    model.check_has_tokens()
    biases = torch.cat(
        [tensor.flatten() for name, tensor in model.network.state_dict().items() if name.endswith("bias")]
    )
    return xxhash.xxh3_64_hexdigest(biases.cpu().numpy().tobytes())


def code_type(model: Model) -> type[np.signedinteger[Any]]:
    _, codebook_size = model.network.generator.codebook_shape()
    return np.int16 if 0 < codebook_size <= 2**15 else np.int32


def _unreadable(path: Path, error: Exception) -> DataError:
    return DataError(f"{path}: it is no token file ({error}). Make one with `vocoder encode`.")


def write_npz(file: IO[bytes], tokens: Tokens) -> None:
    np.savez(file, format_version=FORMAT_VERSION, **tokens._asdict())


def read_npz(path: Path) -> Tokens:
    try:
        with np.load(path, allow_pickle=False) as saved:
            check_format_version(int(saved["format_version"]), path)
            numbers = int(saved["samples"]), int(saved["sample_rate"]), float(saved["gain"])
            return Tokens(saved["codes"], *numbers, str(saved["model"]), str(saved.get("source", "")))
    except _DAMAGE as error:
        raise _unreadable(path, error) from None


def write_shard(
    file: IO[bytes], names: list[str], clips: list[Tokens | None], codes: type[np.signedinteger[Any]]
) -> None:
    """A clip that has no tokens keeps its row, with only its name."""
    codes_type = pa.list_(pa.list_(pa.from_numpy_dtype(codes)))
    columns = {"name": pa.array(names), "codes": pa.array([clip and list(clip.codes) for clip in clips], codes_type)}
    for name, kind in _SCALARS.items():
        columns[name] = pa.array([clip and getattr(clip, name) for clip in clips], kind)
    write_parquet(file, pa.table(columns), vocoderlib="tokens")


def is_token_shard(path: Path) -> bool:
    try:
        return bool((pq.read_schema(path).metadata or {}).get(b"vocoderlib") == b"tokens")
    except _DAMAGE:
        return False


def shard_names(path: Path) -> list[str | None]:
    """None for a row that has no tokens."""
    try:
        rows = read_table(path, ["name", "source"]).to_pydict()
        return [name if source else None for name, source in zip(rows["name"], rows["source"], strict=True)]
    except _DAMAGE as error:
        raise _unreadable(path, error) from None


def read_shard(path: Path) -> list[Tokens | None]:
    try:
        table = read_table(path)
        rows = zip(table["codes"], table.select(list(_SCALARS)).to_pylist(), strict=True)
        return [Tokens(_matrix(codes.values), **scalars) if codes.is_valid else None for codes, scalars in rows]
    except _DAMAGE as error:
        raise _unreadable(path, error) from None


def read_token_manifest(path: Path) -> Iterator[dict[str, Any]]:
    """The rows that have tokens."""
    failed_count = 0
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line) if line.strip() else {"tokens_filepath": None}
                tokens = row["tokens_filepath"]
            except (ValueError, LookupError, TypeError):
                raise DataError(
                    f"{path}:{number}: the row has no `tokens_filepath`. Give the manifest that `vocoder encode` wrote."
                ) from None
            if isinstance(tokens, str):
                yield row
            failed_count += "tokens_error" in row
    if failed_count:
        log.warning("%s: %s rows have no tokens, and are skipped. See their `tokens_error`.", path, f"{failed_count:,}")


def locate_tokens(manifest: Path, row: dict[str, Any]) -> Path:
    """Return the token file of `row`. One beside the manifest comes first, since the directory may be a copy."""
    parts = Path(row["tokens_filepath"]).parts
    # Earlier releases wrote only the absolute path, of which some suffix is relative to the manifest.
    names = (
        [row["tokens_relpath"]] if "tokens_relpath" in row else [Path(*parts[start:]) for start in range(1, len(parts))]
    )
    original = Path(os.path.abspath(manifest.parent / row["tokens_filepath"]))
    if original.is_relative_to(manifest.parent) and "tokens_relpath" not in row:
        return original
    return next(filter(Path.is_file, (manifest.parent / str(name) for name in names)), original)


def _matrix(codebooks: pa.ListArray) -> NDArray[Any]:
    matrix: NDArray[Any] = codebooks.flatten().to_numpy().reshape(len(codebooks), -1)
    return matrix
