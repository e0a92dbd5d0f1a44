"""64-bit hashes of the names of clips."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from vocoderlib.utils.columns import BATCH_ROWS, labelled

Hashes = NDArray[np.uint64]


def name_keys(table: pa.Table) -> Hashes:
    """Hash each clip's path and its place in a container. The segments of one file share a name."""
    # `position` counts only for a Parquet row. In a tar it is a byte, which moves when an earlier member changes.
    parquet_row = pc.if_else(labelled(table, "container", "parquet"), table["position"], None)
    return text_hashes(table["path"], table["member"], parquet_row)


def text_hashes(first: pa.ChunkedArray, *others: pa.ChunkedArray) -> Hashes:
    """Hash the columns together, row by row. The hash is 0 where the first column is null."""
    hashes = np.zeros(len(first), np.uint64)
    if first.null_count == len(first):
        return hashes
    for start in range(0, len(first), BATCH_ROWS):
        head, *rest = (column.slice(start, BATCH_ROWS).cast(pa.string()) for column in (first, *others))
        rest = [pc.fill_null(column, "") for column in rest]
        texts = pc.binary_join_element_wise(head, *rest, "\0").to_pylist()
        hashes[start : start + len(texts)] = [xxh3_64_intdigest(text.encode()) if text else 0 for text in texts]
    return hashes
