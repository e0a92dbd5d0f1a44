"""The store: packs of decoded audio at one rate, each with an index of what was measured on its clips."""

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import BaseFileLock, FileLock
from numpy.typing import NDArray

from vocoderlib.config.settings import Config
from vocoderlib.store.measurements import Measurement, in_current_schema, index_schema, with_new_values
from vocoderlib.store.packs import Pack
from vocoderlib.utils.columns import find_in_sorted, numbers
from vocoderlib.utils.files import DIGEST
from vocoderlib.utils.locations import is_transient
from vocoderlib.utils.parquet import read_table, write_table

_OPEN_PACKS = 200  # each holds a file descriptor


class Store:
    def __init__(self, root: Path, sample_rate: int) -> None:
        self.root = root
        self.sample_rate = sample_rate
        self.folder = root / str(sample_rate)
        self.pack: Callable[[int], Pack] = lru_cache(_OPEN_PACKS)(lambda pack: Pack(self.path(pack)))
        self._watched: dict[int, bool] = {}

    def path(self, pack: int, suffix: str = ".pcm") -> Path:
        return self.folder / f"{pack:016x}{suffix}"

    def lock(self) -> BaseFileLock:
        """Held to compact the store or to change an index. A new pack needs no lock."""
        self.root.mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".lock", timeout=3600)

    def packs(self) -> list[int]:
        return sorted(int(path.stem, 16) for path in self.folder.glob(f"{DIGEST}.parquet"))

    def index(self, pack: int) -> pa.Table | None:
        """With all its columns, whichever release wrote them. None unless the index and the pack are both whole."""
        try:
            table = read_table(self.path(pack, ".parquet"))
            is_whole = self.path(pack).stat().st_size == int(table.schema.metadata[b"pack_bytes"])
        except (OSError, pa.ArrowException, KeyError, TypeError) as error:
            # pyarrow tells of damage with an OSError that has no errno.
            if isinstance(error, OSError) and error.errno and is_transient(error):
                raise
            return None
        self._watched[pack] = table.schema.metadata.get(b"watched") == b"True"
        return table.replace_schema_metadata() if is_whole else None

    def was_watched(self, pack: int) -> bool:
        """Of a pack whose index has been read. Version 0.1.0 could take a fault in reading for a file's end."""
        return self._watched[pack]

    def lookup(self, keys: NDArray[np.uint64]) -> pa.Table:
        """The measurements of those of these clips that the store holds, and which of them are outdated."""
        wanted = np.unique(keys)
        found = [index_schema().empty_table()]
        for pack in self.packs() if len(wanted) else ():
            index = self.index(pack)
            if index is None:
                continue
            is_wanted = find_in_sorted(numbers(index, "key"), wanted) >= 0
            if is_wanted.any():
                found.append(index.filter(is_wanted))
        # Most indexes have the same columns, and converting them together is quicker.
        alike = [pa.concat_tables(tables) for _, tables in groupby(found, lambda table: table.schema)]
        return pa.concat_tables([in_current_schema(table) for table in alike])

    def commit(self, pack: int, index: pa.Table, watched: bool = True) -> None:
        """A pack counts once its index is written. `watched` says that no fault in reading went unseen."""
        size = self.path(pack).stat().st_size
        write_table(self.path(pack, ".parquet"), index, pack_bytes=size, watched=watched)

    def update(self, measured: pa.Table, measurements: list[Measurement]) -> None:
        """Write new values of these measurements into the indexes of the clips' packs.

        Each index is read afresh under the lock, so what other work folders have added to it is kept.
        """
        with self.lock():
            packs = np.unique(numbers(measured, "pack")).tolist()
            if not all(self.path(pack, ".parquet").exists() for pack in packs):  # a compaction has moved clips
                packs = np.unique(numbers(self.lookup(numbers(measured, "key")), "pack")).tolist()
            for pack in packs:
                index = self.index(pack)
                if index is None:
                    continue
                for measurement in measurements:
                    index = with_new_values(index, measured, measurement)
                self.commit(pack, index, self.was_watched(pack))

    def forget(self, pack: int, keys: NDArray[np.uint64]) -> None:
        """Drop clips from a pack's index, so that they are decoded again. The caller holds the lock."""
        index = self.index(pack)
        if index is not None:
            is_kept = ~np.isin(numbers(index, "key"), keys)
            self.commit(pack, index.filter(is_kept), self.was_watched(pack))

    def remove(self, pack: int) -> None:
        for suffix in (".parquet", ".pcm"):
            self.path(pack, suffix).unlink(missing_ok=True)

    def discard_unfinished(self, pack: int) -> None:
        """Clear what a failed decoding process left of a pack."""
        for path in [*self.folder.glob(f".{pack:016x}.*"), *self.folder.glob(f"{pack:016x}.pcm")]:
            path.unlink(missing_ok=True)


def open_store(config: Config) -> Store:
    return Store(config.store_folder, config.sample_rate)
