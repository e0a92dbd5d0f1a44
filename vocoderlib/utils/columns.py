"""Small operations on the columns of Arrow tables."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

BATCH_ROWS = 8192
LABEL = pa.dictionary(pa.int32(), pa.string())
Mask = NDArray[np.bool_]


def repeated(label: str, count: int) -> pa.Array:
    """A column of one label."""
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), pa.array([label], pa.string()))


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """Add or replace columns."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def numbers(table: pa.Table, name: str) -> NDArray[Any]:
    """A column as an array, with zeros for nulls."""
    column = table[name]
    values: NDArray[Any] = pc.fill_null(column, pa.scalar(0).cast(column.type)).to_numpy()
    return values


def labelled(table: pa.Table, name: str, label: str) -> Mask:
    """Which rows have this label in that column."""
    return np.asarray(pc.fill_null(pc.equal(table[name], label), False))


def lookup_rows(keys: NDArray[np.uint64], among: pa.Table) -> pa.Table:
    """The row of `among` for each key; nulls where it has none."""
    return among.take(pc.index_in(pa.array(keys), among["key"]))


def find(keys: NDArray[np.uint64], among: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Where each key first stands in `among`, or -1."""
    if not len(among):
        return np.full(len(keys), -1)
    order = np.argsort(among, kind="stable")
    places = find_in_sorted(keys, among[order])
    return np.where(places >= 0, order[places], -1)


def find_in_sorted(keys: NDArray[np.uint64], among: NDArray[np.uint64]) -> NDArray[np.int64]:
    """As `find`, where `among` is sorted and not empty."""
    places = np.searchsorted(among, keys).clip(max=len(among) - 1)
    return np.where(among[places] == keys, places, -1)


def concatenate_ranges(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `range(start, start + count)` for each pair, joined into one array."""
    return np.asarray(np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum()))
