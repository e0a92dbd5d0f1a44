"""The table of measurements, and the columns of a pack's index that hold them.

To add one, write a function of a `StoredAudio` and give it a row in MEASUREMENT_TABLE. To change one, raise its
version. Either way, the next preparation measures the clips in the store again. Their samples stay as they are.

An index keeps each clip's version of `x` in the column `x_version`. Without that column, `x` is at version 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.audio.stream import READ_FAULT
from vocoderlib.store.quality import predicted_mos, require_quality_extra
from vocoderlib.utils.columns import Mask, find, numbers, with_columns
from vocoderlib.utils.files import fingerprint

if TYPE_CHECKING:
    from vocoderlib.store.stored_audio import StoredAudio


@dataclass(frozen=True)
class Measurement:
    name: str
    type: pa.DataType
    version: int
    function: "Callable[[StoredAudio], object] | None" = None
    """Measures a clip's stored samples, and gives a number, a text, a list or None.

    The decoding processes import it by name, so it must stand at the top level of a module, best one that is quick to
    import. With no function the measurement needs the source: `audio.measure.Meter` makes it while decoding.
    """
    on_request: bool = False
    """It is slow, so it is made only for those who ask for it."""

    @property
    def needs_source(self) -> bool:
        return self.function is None

    @property
    def version_column(self) -> str:
        return f"{self.name}_version"

    @property
    def outdated_column(self) -> str:
        return f"{self.name}_outdated"


MEASUREMENT_TABLE = [
    Measurement("peak", pa.float32(), version=1),
    Measurement("swing", pa.float32(), version=1),
    Measurement("level", pa.float32(), version=1),
    Measurement("mean", pa.float32(), version=1),
    Measurement("clipped_run", pa.int32(), version=1),
    Measurement("silent_share", pa.float32(), version=1),
    Measurement("leading_silence", pa.float32(), version=1),
    Measurement("trailing_silence", pa.float32(), version=1),
    Measurement("bandwidth", pa.float32(), version=2),
    Measurement("cancelled", pa.bool_(), version=1),
    Measurement("clipped_share", pa.float32(), version=1),
    Measurement("snr", pa.float32(), version=1),
    Measurement("speech_share", pa.float32(), version=1),
    Measurement("pause_seconds", pa.float32(), version=1),
    Measurement("pauses", pa.list_(pa.float64()), version=1),  # the start and the end of each, in seconds
    Measurement("fingerprint", pa.list_(pa.uint64()), version=1),
    Measurement("sound_seconds", pa.float32(), version=1),
    Measurement("channels", pa.int32(), version=1),  # how many were averaged
    Measurement("lossy", pa.bool_(), version=1),
    Measurement("quality", pa.float32(), version=1, function=predicted_mos, on_request=True),
]
_FOR_INTERNAL_USE = ("pauses", "fingerprint", "sound_seconds", "channels", "lossy")


def measurements_to_make(with_quality: bool) -> list[Measurement]:
    if with_quality:
        require_quality_extra()
    return [measurement for measurement in MEASUREMENT_TABLE if with_quality or not measurement.on_request]


def shown_measurements() -> list[str]:
    """The columns that users' tables have."""
    return ["source_rate", *(each.name for each in MEASUREMENT_TABLE if each.name not in _FOR_INTERNAL_USE)]


# These have no versions: the splits and the dataset's version rest on them, so they are never measured again.
_IDENTITY = {
    "key": pa.uint64(),  # changes with the clip's place, span, channel or file
    "code": pa.string(),  # why it could not be decoded
    "message": pa.string(),
    "content": pa.uint64(),  # hash of its samples, the same for a copy in any lossless format
    "recording_content": pa.uint64(),  # the same for the whole file that it was cut from
    "source_rate": pa.int32(),
    "seconds": pa.float64(),
}
_STORAGE = {"pack": pa.uint64(), "first_block": pa.int64(), "samples": pa.int64(), "stored_peak": pa.float32()}


def index_schema() -> pa.Schema:
    """The columns of an index that this release knows, less the versions."""
    measured = {measurement.name: measurement.type for measurement in MEASUREMENT_TABLE}
    return pa.schema(_IDENTITY | measured | _STORAGE)


SHARD_COLUMNS = ["path", "container", "member", "position", "size", "cut", "offset", "duration", "channel"]
# These depend on the machine or the moment, so the store does not remember them.
TRANSIENT_CODES = [READ_FAULT, "missing", "io_error", "needs_extra", "decoder_crash", "decoder_timeout"]


def with_versions(measured: pa.Table, made: list[Measurement]) -> pa.Table:
    """The index for clips that have just been decoded. A measurement that was not made is at version 0."""
    versions = {each.version_column: each.version if each in made else 0 for each in MEASUREMENT_TABLE}
    columns = {name: np.full(len(measured), version, np.int32) for name, version in versions.items() if version != 1}
    return with_columns(measured, **columns)


def in_current_schema(index: pa.Table) -> pa.Table:
    """An index from any release, with this release's columns, and `x_outdated` for each measurement `x`.

    A value from a later release is not outdated, or two releases would take turns at measuring a shared store.
    """
    columns = {field.name: _column_or_nulls(index, field.name, field.type) for field in index_schema()}
    is_decoded = np.asarray(index["code"].is_null())
    for measurement in MEASUREMENT_TABLE:
        columns[measurement.outdated_column] = is_decoded & (_versions(index, measurement) < measurement.version)
    return pa.table(columns)


def with_every_measurement(clips: pa.Table) -> pa.Table:
    """A table that an earlier release validated, with nulls for the measurements that it lacks."""
    return with_columns(
        clips, **{each.name: _column_or_nulls(clips, each.name, each.type) for each in MEASUREMENT_TABLE}
    )


def is_outdated(stored: pa.Table, measurement: Measurement) -> Mask:
    """Of rows from `Store.lookup`."""
    return numbers(stored, measurement.outdated_column)


def with_new_values(index: pa.Table, measured: pa.Table, measurement: Measurement) -> pa.Table:
    """The index, with the values in `measured` for those of its clips that have an older version or none."""
    versions = _versions(index, measurement)
    new_rows = find(numbers(index, "key"), numbers(measured, "key"))
    is_replaced = (new_rows >= 0) & (versions < measurement.version)

    old_values = _column_or_nulls(index, measurement.name, measurement.type)
    old_then_new = pa.chunked_array([*old_values.chunks, *measured[measurement.name].chunks], measurement.type)
    values = old_then_new.take(np.where(is_replaced, len(index) + new_rows, np.arange(len(index))))
    versions = np.where(is_replaced, measurement.version, versions).astype(np.int32)
    return with_columns(index, **{measurement.name: values, measurement.version_column: versions})


def measurements_digest(stored: pa.Table) -> str:
    """Of rows from `Store.lookup`. It changes when the table does, and when an outdated clip is measured again."""
    outdated = {each.name: [each.version, int(is_outdated(stored, each).sum())] for each in MEASUREMENT_TABLE}
    return fingerprint(outdated)


def _has_column(index: pa.Table, name: str, type: pa.DataType) -> bool:
    place = index.schema.get_field_index(name)
    return bool(place >= 0 and index.schema.field(place).type == type)


def _column_or_nulls(index: pa.Table, name: str, type: pa.DataType) -> pa.ChunkedArray:
    if _has_column(index, name, type):
        return index[name].cast(type)  # Parquet gives a list's items another name
    return pa.chunked_array([pa.nulls(len(index), type)])


def _versions(index: pa.Table, measurement: Measurement) -> NDArray[np.int32]:
    """Each clip's version of the measurement, and 0 where it has none."""
    if not _has_column(index, measurement.name, measurement.type):
        return np.zeros(len(index), np.int32)
    if index.schema.get_field_index(measurement.version_column) < 0:
        return np.ones(len(index), np.int32)
    return numbers(index, measurement.version_column)
