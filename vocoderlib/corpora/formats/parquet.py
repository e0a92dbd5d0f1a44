"""Parquet tables in the Hugging Face style. A row holds a file's bytes, a list of samples, or a path."""

import logging
import re
from collections.abc import Iterator
from itertools import compress, islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vocoderlib.audio.parquet_cells import (
    column_chunks,
    column_types,
    open_parquet,
    rate_column,
    sample_axes,
    small_batches,
)
from vocoderlib.corpora.aliases import simple_name
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.manifest import Manifest, Row
from vocoderlib.corpora.records import field_names, own_fields, records_table
from vocoderlib.errors import DataError
from vocoderlib.utils.columns import BATCH_ROWS, Mask
from vocoderlib.utils.watched_file import WatchedFile

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

log = logging.getLogger(__name__)
_SAMPLES_NAMES = ("array", "audioarray", "waveform", "samples", "audiosamples", "speech", "signal")
_CHANNEL_COUNT_NAME = re.compile(r"(num|n)?channels|channelcount")
# Where the audio is in the table, start and end only tell where the clip was cut from.
_EMBEDDED_FIELDS = ("speaker", "duration", "mel")


def _recognises(manifest: Manifest) -> bool:
    return manifest.name.endswith(".parquet")


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    try:
        with WatchedFile(manifest.location) as file:
            yield from _read_rows(manifest, open_parquet(file))
    except pa.ArrowException as error:
        raise DataError(f"{manifest.location}: not a whole Parquet file ({error}). Copy it again.") from None


def _read_rows(manifest: Manifest, parquet: "ParquetFile") -> Iterator[pa.Table]:
    """A row's audio is in the first of the audio columns that it fills, or else at its path."""
    fields = field_names(parquet.schema_arrow.names, manifest)
    audio_names = fields.pop("path", [])
    path_columns = _path_columns(parquet, audio_names)
    audio_columns = _bytes_columns(parquet, audio_names)
    audio_columns += _samples_columns(manifest, parquet, audio_names, has_other=bool(audio_columns or path_columns))
    if not audio_columns and not path_columns:
        names = ", ".join(parquet.schema_arrow.names)
        raise DataError(f"{manifest.location}: no column holds audio. Set `audio_field` to one of {names}.")

    # A name such as `samples` may stand for a field too.
    fields = {field: [name for name in names if name not in audio_columns] for field, names in fields.items()}
    filled = {column: _filled_rows(parquet, column) for column in audio_columns}
    sizes = {column: _mean_bytes(parquet, column, filled[column]) for column in audio_columns}
    embedded_columns = [name for field in _EMBEDDED_FIELDS for name in fields.get(field, [])]
    if any(mask.all() for mask in filled.values()):
        columns = embedded_columns
    else:
        columns = [*path_columns, *(name for names in fields.values() for name in names)]

    own = _own_fields(manifest, parquet, [*audio_names, *audio_columns])
    first = 0
    for batch in parquet.iter_batches(BATCH_ROWS, columns=columns):
        rows = np.arange(first, first + len(batch))
        extra = list(islice(own, len(batch))) if manifest.with_fields else []
        left = np.ones(len(batch), bool)
        tables = []
        for column in audio_columns:
            chosen = left & filled[column][rows]
            if count := int(chosen.sum()):
                each = {"path": manifest.location, "container": "parquet", "member": column, "size": sizes[column]}
                place: Row = {name: [value] * count for name, value in each.items()}
                place["position"] = rows[chosen]
                tables.append(_clips(manifest, batch.select(embedded_columns), rows, chosen, extra, place))
            left &= ~chosen
        if left.any():
            tables.append(_clips(manifest, batch, rows, left, extra, {}))
        yield tables[0] if len(tables) == 1 else pa.concat_tables(tables).sort_by("line")
        first += len(batch)


def _clips(
    manifest: Manifest, batch: pa.RecordBatch, rows: NDArray[np.int_], chosen: Mask, own: list[Row], place: Row
) -> pa.Table:
    """The chosen rows of a batch. `place` has the columns that say where embedded audio is."""
    records = list(compress(batch.to_pylist(), chosen))
    if manifest.with_fields:
        place = place | {"fields": list(compress(own, chosen))}
    return records_table(manifest, (rows[chosen] + 1).tolist(), records, **place)


def _own_fields(manifest: Manifest, parquet: "ParquetFile", audio_columns: list[str]) -> Iterator[Row]:
    """Each row's columns, except those that hold audio, its path or its times, or any bytes."""
    audio = {*audio_columns, *(column.partition(".")[0] for column in audio_columns)}
    holds_more = re.compile(r"binary|sampling_rate")  # anywhere in a nested type
    schema = parquet.schema_arrow
    names = [column.name for column in schema if column.name not in audio and not holds_more.search(str(column.type))]
    for batch in parquet.iter_batches(BATCH_ROWS, columns=names):
        yield from own_fields(batch.to_pylist(), manifest)


def _is_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _path_columns(parquet: "ParquetFile", audio_names: list[str]) -> list[str]:
    types = column_types(parquet)
    columns = [column for name in audio_names for column in (name, f"{name}.path") if column in types]
    return [column for column in columns if not _is_bytes(types[column]) and not sample_axes(types[column])]


def _bytes_columns(parquet: "ParquetFile", audio_names: list[str]) -> list[str]:
    types = column_types(parquet)
    columns = [column for name in audio_names for column in (name, f"{name}.bytes") if column in types]
    return [column for column in columns if _is_bytes(types[column])]


def _samples_columns(manifest: Manifest, parquet: "ParquetFile", audio_names: list[str], has_other: bool) -> list[str]:
    """The column with lists of samples, if there is one and its rate is given."""
    types = column_types(parquet)
    candidates = list(audio_names)
    structs = audio_names if manifest.source.audio_field else [*audio_names, "audio", ""]  # "" is the top level
    for name in types:
        struct, _, field = name.rpartition(".")
        if struct in structs and simple_name(field) in _SAMPLES_NAMES:
            candidates.append(name)
    column = next((name for name in candidates if name in types and sample_axes(types[name])), None)
    if column is None:
        return []
    if rate_column(parquet, column) is None:
        problem = f"{manifest.location}: no column gives the sample rate of '{column}'"
        if not has_other:
            raise DataError(f"{problem}. Add one named `sampling_rate`.")
        log.warning("%s, so that is not read. If it holds the audio, add a column named `sampling_rate`.", problem)
        return []
    if sample_axes(types[column]) == 1:
        _refuse_flattened_channels(manifest, parquet, column)
    return [column]


def _refuse_flattened_channels(manifest: Manifest, parquet: "ParquetFile", column: str) -> None:
    """One list for several channels may be interleaved, joined end to end, or mixed down."""
    struct = column.rpartition(".")[0]
    for name, kind in column_types(parquet).items():
        own_struct, _, field = name.rpartition(".")
        if own_struct == struct and _CHANNEL_COUNT_NAME.fullmatch(simple_name(field)) and pa.types.is_integer(kind):
            counts = parquet.read([name]).flatten()[name]
            if (row := pc.index(pc.greater(counts, 1), True).as_py()) >= 0:
                raise DataError(
                    f"{manifest.location}:{row + 1}: '{name}' is {counts[row]}, but '{column}' is one flat list. "
                    f"Store a list for each channel, or remove '{name}' if the samples are mono."
                )


def _filled_rows(parquet: "ParquetFile", column: str) -> Mask:
    """Which rows have audio in this column. The audio is read only where the file's statistics cannot tell."""
    parts = [np.zeros(0, bool)]
    for group, chunk in enumerate(column_chunks(parquet, column)):
        rows = parquet.metadata.row_group(group).num_rows
        statistics = chunk.statistics
        nulls = statistics.null_count if statistics else None
        if nulls == 0 and not (statistics.has_min_max and statistics.min == b""):
            parts.append(np.ones(rows, bool))
        elif nulls == chunk.num_values == rows:
            parts.append(np.zeros(rows, bool))
        else:
            parts += [_is_filled(batch[column].chunk(0)) for batch in small_batches(parquet, group, chunk, [column])]
    return np.concatenate(parts)


def _is_filled(cells: pa.Array) -> Mask:
    cells = getattr(cells, "storage", cells)
    lengths = pc.binary_length(cells.cast(pa.large_binary())) if _is_bytes(cells.type) else cells.value_lengths()
    return np.asarray(pc.greater(pc.fill_null(lengths, 0), 0))


def _mean_bytes(parquet: "ParquetFile", column: str, filled: Mask) -> int:
    """The size of a cell. Samples count as 16 bits each, so that the size tells the length as a WAV file's does."""
    chunks = column_chunks(parquet, column)
    if sample_axes(column_types(parquet)[column]):
        total: int = sum(2 * chunk.num_values for chunk in chunks)
    else:
        total = sum(chunk.total_uncompressed_size for chunk in chunks)
    return total // max(int(filled.sum()), 1)


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.NAME, recognises_file=_recognises)
