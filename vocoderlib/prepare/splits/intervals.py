"""A table of intervals of clips, each with its split and its frame hashes. The split record is such a table."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.prepare.splits.keys import Hashes
from vocoderlib.prepare.splits.split import Split, Splits
from vocoderlib.utils.columns import Mask, concatenate_ranges

TIME_TOLERANCE = 1e-3
"""Times that differ by fewer seconds are equal, since manifests round them."""
Rows = NDArray[np.int64]
Seconds = NDArray[np.float64]
_LIST_COLUMNS = ("hashes", "weak_bits")


@dataclass(frozen=True)
class Intervals:
    """Each array has one element for each interval. The field names are the columns of dataset/splits.parquet."""

    content: Hashes
    recording: Hashes
    """0 if it is unknown."""
    name: Hashes
    """The hash of the path at which the clip was last seen."""
    offset: Seconds
    """Where the clip starts in its recording."""
    start: Seconds
    end: Seconds
    """Both are relative to the clip."""
    split: Splits
    hashes: NDArray[np.object_]
    """An array of frame hashes, or None if the audio has not been hashed. Held-out audio is hashed as a query."""
    weak_bits: NDArray[np.object_]
    """None for trained audio."""

    @classmethod
    def create(cls, count: int = 0, **columns: Any) -> Self:
        """Broadcast each given column to `count` values. The others are zeros, or None."""
        types = dict.fromkeys(("content", "recording", "name"), "u8") | dict.fromkeys(("offset", "start", "end"), "f8")
        arrays = {name: np.full(count, columns.get(name, 0), kind) for name, kind in (types | {"split": "i1"}).items()}
        return cls(**arrays, hashes=np.full(count, None), weak_bits=np.full(count, None))

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        columns = {name: table[name].to_numpy() for name in table.column_names if name not in _LIST_COLUMNS}
        lists = {name: table[name].to_numpy(zero_copy_only=False) for name in _LIST_COLUMNS}
        return cls(**columns, **lists)

    def to_table(self) -> pa.Table:
        lists = {name: pa.array(getattr(self, name), pa.large_list(pa.uint32())) for name in _LIST_COLUMNS}
        return pa.table(vars(self) | lists)

    def __len__(self) -> int:
        return len(self.content)

    def __getitem__(self, selection: Mask | Rows) -> Self:
        return replace(self, **{name: column[selection] for name, column in vars(self).items()})

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return replace(self, **{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names})

    @property
    def is_trained(self) -> Mask:
        return np.asarray(self.split == Split.TRAIN)

    @property
    def is_hashed(self) -> Mask:
        return np.fromiter((hashes is not None for hashes in self.hashes), bool, len(self))

    def join(self, content: Hashes) -> tuple[Rows, Self]:
        """Return the intervals of each of these clips, and for each interval the index of its clip in `content`."""
        order = np.lexsort((self.start, self.content))
        first = np.searchsorted(self.content[order], content)
        counts = np.searchsorted(self.content[order], content, "right") - first
        positions = concatenate_ranges(first, counts)
        return np.repeat(np.arange(len(content)), counts), self[order[positions]]
