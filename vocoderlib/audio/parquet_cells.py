"""Audio in the cells of a Parquet file: the bytes of a file, or a list of samples beside its rate."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.audio.stream import BLOCK_SAMPLES, Samples, Stream, unreadable

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData, ParquetFile

_BATCH_BYTES = 2**23
_MAX_BATCH_ROWS = 16
_MAX_CHANNELS = 64
_NO_ROWS = pa.Table.from_batches([], pa.schema([]))
_RATE_NAME = re.compile(r"(?i)(audio[\W_]?)?(sampl(e|ing)[\W_]?(rate|frequency)([\W_]?hz)?|rate|sr|fs)")
_FILE_SIGNATURES = (b"RIFF", b"RF64", b"FORM", b"fLaC", b"OggS", b"ID3")


def open_parquet(file: Any) -> "ParquetFile":
    """Opened so that a row group is read a page at a time, and never whole."""
    import pyarrow.parquet as pq  # it is slow to import

    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)


def column_types(parquet: "ParquetFile") -> dict[str, pa.DataType]:
    """A struct's fields count as columns, named like `audio.bytes`."""
    return {field.name: field.type for column in parquet.schema_arrow for field in column.flatten()}


def column_chunks(parquet: "ParquetFile", column: str) -> list["ColumnChunkMetaData"]:
    """The size and statistics of a column in each row group."""
    paths = [leaf.path for leaf in parquet.schema]
    index = next(index for index, path in enumerate(paths) if path == column or path.startswith(f"{column}."))
    return [parquet.metadata.row_group(group).column(index) for group in range(parquet.num_row_groups)]


def sample_axes(kind: pa.DataType) -> int:
    """1 for a list of numbers, 2 for a list of such lists, and 0 for any other type."""
    axes = 0
    kind = getattr(kind, "storage_type", kind)
    while pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = kind.value_type
        axes += 1
    return axes if axes <= 2 and (pa.types.is_integer(kind) or pa.types.is_floating(kind)) else 0


def rate_column(parquet: "ParquetFile", column: str) -> str | None:
    """The column with the rate of these samples: in their own struct, or else at the top level."""
    struct, dot, _ = column.rpartition(".")
    # "rate" may be a speaking rate, so a longer name comes first.
    names = sorted(column_types(parquet), key=len, reverse=True)
    for prefix in (struct + dot, ""):
        for name in names:
            if name.startswith(prefix) and _RATE_NAME.fullmatch(name.removeprefix(prefix)):
                return name
    return None


def small_batches(
    parquet: "ParquetFile", group: int, chunk: "ColumnChunkMetaData", columns: list[str]
) -> Iterator[pa.Table]:
    """A row group's rows, so few at a time that their audio, whose `chunk` this is, takes little memory."""
    decoded_bytes = max(chunk.total_uncompressed_size, 8 * chunk.num_values, 1)
    fitting_rows = _BATCH_BYTES * parquet.metadata.row_group(group).num_rows // decoded_bytes
    rows = max(1, min(fitting_rows, _MAX_BATCH_ROWS))
    for batch in parquet.iter_batches(rows, [group], columns, use_threads=False):
        yield pa.Table.from_batches([batch]).flatten()


class AudioColumn:
    """One column of audio. Rows that are asked for in order cost one pass over their row groups."""

    def __init__(self, file: Any, name: str, heartbeat: Callable[[], None]) -> None:
        self._parquet = open_parquet(file)
        self._name = name
        self._heartbeat = heartbeat
        self._chunks = column_chunks(self._parquet, name)
        self._rate_name = None
        self._stated_peak = 0.0
        if sample_axes(column_types(self._parquet)[name]):
            self._rate_name = rate_column(self._parquet, name)
            self._stated_peak = _stated_peak(self._chunks)
        group_rows = [self._parquet.metadata.row_group(group).num_rows for group in range(len(self._chunks))]
        self._group_starts = np.cumsum([0, *group_rows])
        self._group: int | None = None
        self._batches: Iterator[pa.Table] = iter(())
        self._batch = _NO_ROWS
        self._batch_start = 0

    def read(self, row: int) -> bytes | Stream:
        self._advance_to(row)
        cell = self._batch[self._name][row - self._batch_start]
        if not self._rate_name and (content := cell.as_py()):
            return bytes(content)
        if not self._rate_name or not cell.is_valid:
            raise unreadable("its cell is empty")
        rate = self._batch[self._rate_name][row - self._batch_start].as_py()
        values = _frames_by_channels(cell.value if isinstance(cell, pa.ExtensionScalar) else cell)
        if values.dtype == np.uint8 and values[:4].tobytes().startswith(_FILE_SIGNATURES):
            return values.tobytes()  # some writers store a file's bytes as a list
        return Stream(_whole_rate(rate), _blocks(values, self._stated_peak))

    def _advance_to(self, row: int) -> None:
        group = int(np.searchsorted(self._group_starts, row, "right")) - 1
        if group != self._group or row < self._batch_start:
            columns = [self._name, self._rate_name] if self._rate_name else [self._name]
            self._batches = small_batches(self._parquet, group, self._chunks[group], columns)
            self._group = group
            self._batch = _NO_ROWS
            self._batch_start = int(self._group_starts[group])
        while row >= self._batch_start + len(self._batch):
            self._batch_start += len(self._batch)
            self._batch = next(self._batches)
            self._heartbeat()


def _stated_peak(chunks: list["ColumnChunkMetaData"]) -> float:
    """The column's largest magnitude, as far as the file's statistics tell."""
    stated = [chunk.statistics for chunk in chunks if chunk.statistics and chunk.statistics.has_min_max]
    bounds = [bound for statistics in stated for bound in (statistics.min, statistics.max)]
    return max((abs(bound) for bound in bounds if isinstance(bound, int)), default=0)


def _whole_rate(rate: object) -> int:
    if not re.fullmatch(r"[1-9]\d{0,8}(\.0*)?", str(rate)):
        raise unreadable(f"its row gives the sample rate as {str(rate)[:40]}")
    return int(str(rate).partition(".")[0])


def _frames_by_channels(cell: pa.Scalar) -> NDArray[Any]:
    """Libraries differ in which axis comes first. The channels are the shorter one."""
    values = cell.values
    if not sample_axes(values.type):
        mono: NDArray[Any] = values.to_numpy(zero_copy_only=False)
        return mono[:, None]
    lengths = values.value_lengths().unique()
    if len(lengths) > 1 or lengths.null_count:
        raise unreadable("its lists of samples differ in length")
    flat: NDArray[Any] = values.flatten().to_numpy(zero_copy_only=False)
    if not len(flat):
        return flat[:, None]
    matrix = flat.reshape(len(values), -1)
    if min(matrix.shape) > _MAX_CHANNELS:
        raise unreadable(f"it holds {matrix.shape[0]} by {matrix.shape[1]} numbers, which is no waveform")
    return matrix.T if matrix.shape[0] < matrix.shape[1] else matrix


def _blocks(values: NDArray[Any], stated_peak: float) -> Iterator[Samples]:
    silence, full_scale = _pcm_range(values, stated_peak)
    length = BLOCK_SAMPLES // min(values.shape[1], 4)
    for start in range(0, len(values), length):
        block = np.ascontiguousarray(values[start : start + length], np.float32)
        yield (block - np.float32(silence)) / np.float32(full_scale)


def _pcm_range(values: NDArray[Any], stated_peak: float) -> tuple[int, int]:
    """The value of silence, and the distance from it to full scale."""
    if values.dtype.kind == "f" or not values.size:
        return 0, 1
    half_range = 2 ** (8 * values.itemsize - 1)
    if values.dtype.kind == "u":
        return half_range, half_range
    if values.itemsize <= 2:
        return 0, half_range
    # Python's integers are saved as 64 bits whatever the audio had, so the depth is the least that fits the column.
    peak = max(stated_peak, -int(values.min()), int(values.max()))
    return 0, next((scale for scale in (2**15, 2**23) if peak <= scale), 2**31)
