"""A pack: one immutable file of the store. 16-bit samples, then a table of their blocks, then a trailer."""

import mmap
import struct
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from vocoderlib.audio.stream import Samples
from vocoderlib.errors import StoreDamagedError
from vocoderlib.utils.files import FORMAT_VERSION, check_format_version

BLOCK = 2**15
_ROW = struct.Struct("<qifQ")  # of the block table: start, count, scale, checksum
_TRAILER = struct.Struct("<QQ8sI")  # samples, blocks, mark, format version
_MARK = b"VOCPACK\0"
_EXACT = np.float32(1 / 32768)
Block = tuple[int, int, float, int]
"""A row of the block table."""


def _checksum(pcm: memoryview, scale: float) -> int:
    return xxh3_64_intdigest(pcm, hash(scale))  # a float's hash is the same in every process


class PackWriteError(Exception):
    """Carries an OSError past the decoder, which would blame it on the file that it is reading."""


class PackWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._samples = 0
        self._blocks: list[Block] = []

    def append(self, pcm: memoryview, scale: float) -> Block:
        """Write one block's samples. It can be read once `add_clip` has put it in the table."""
        try:
            self._file.write(pcm)
        except OSError as error:
            raise PackWriteError from error
        start = self._samples
        self._samples += len(pcm)
        return start, len(pcm), scale, _checksum(pcm, scale)

    def add_clip(self, blocks: list[Block]) -> int:
        """Give the number of its first block. Overlapping clips interleave their samples, but not their rows."""
        first_block = len(self._blocks)
        self._blocks += blocks
        return first_block

    def finish(self) -> None:
        self._file.write(b"".join(_ROW.pack(*block) for block in self._blocks))
        self._file.write(_TRAILER.pack(self._samples, len(self._blocks), _MARK, FORMAT_VERSION))


class ClipWriter:
    """Cuts one clip's samples into blocks, and writes them to a pack."""

    def __init__(self, pack: PackWriter, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self._pack = pack
        self._blocks: list[Block] = []
        self._rest = np.empty(0, np.float32)
        self._peak = 0.0

    def write(self, samples: Samples) -> None:
        samples = np.concatenate([self._rest, samples]) if len(self._rest) else samples
        whole = len(samples) // BLOCK * BLOCK
        for start in range(0, whole, BLOCK):
            self._store(samples[start : start + BLOCK])
        self._rest = samples[whole:]

    def _store(self, samples: Samples) -> None:
        """16-bit audio is kept exactly. Anything else is scaled to its own peak, so nothing clips."""
        high = float(samples.max())
        low = float(samples.min())
        peak = max(high, -low)
        self._peak = max(self._peak, peak)
        scale = _EXACT
        pcm = _as_exact_pcm(samples, low, high)
        if pcm is None:
            scale = np.float32(max(peak / 32767, 1e-30))
            pcm = np.rint(samples / scale).astype(np.int16)
        self._blocks.append(self._pack.append(pcm.data, float(scale)))

    def close(self) -> dict[str, Any]:
        if len(self._rest):
            self._store(self._rest)
        samples = sum(block[1] for block in self._blocks)
        return {"first_block": self._pack.add_clip(self._blocks), "samples": samples, "stored_peak": self._peak}


def _as_exact_pcm(samples: Samples, low: float, high: float) -> NDArray[np.int16] | None:
    """None unless every sample lies on the 16-bit grid. The extremes rule out most other audio cheaply."""
    if low < -1 or high >= 1 or not (high * 32768).is_integer():
        return None
    scaled = samples / _EXACT
    pcm = scaled.astype(np.int16)
    return pcm if np.array_equal(pcm, scaled) else None


class Pack:
    """Reads a pack, and checks each block when it is first read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            samples, count, mark, version = _TRAILER.unpack(self._map[-_TRAILER.size :])
            if mark != _MARK:
                raise ValueError("it is cut short")
        except (FileNotFoundError, ValueError, struct.error) as error:
            raise self._damaged(str(error)) from None
        check_format_version(version, path)
        table_start = 2 * samples
        if len(self._map) != table_start + count * _ROW.size + _TRAILER.size:
            raise self._damaged("its trailer does not match its size")
        content = memoryview(self._map)  # quicker to slice than an array
        self._pcm = content[:table_start].cast("h")
        self._table = content[table_start : -_TRAILER.size]
        self._checked = bytearray(count)

    def _damaged(self, cause: str) -> StoreDamagedError:
        # With its index gone, the next preparation decodes this pack's clips again.
        self._path.with_suffix(".parquet").unlink(missing_ok=True)
        return StoreDamagedError(
            f"The store is damaged at {self._path} ({cause}). `vocoder prepare` rebuilds that part."
        )

    def block(self, number: int) -> tuple[memoryview, float]:
        start, count, scale, checksum = _ROW.unpack_from(self._table, number * _ROW.size)
        pcm = self._pcm[start : start + count]
        if not self._checked[number]:
            if _checksum(pcm, scale) != checksum:
                raise self._damaged(f"block {number} fails its checksum")
            self._checked[number] = 1
        return pcm, scale

    def pieces(self, first_block: int, start: int, count: int) -> list[tuple[memoryview, float]]:
        """`count` samples from `start` of the clip that begins at `first_block`, each block's with its scale."""
        number, skip = divmod(start, BLOCK)
        pcm, scale = self.block(first_block + number)
        pieces = [(pcm[skip : skip + count], scale)]
        left = count - len(pieces[0][0])
        while left > 0:
            if len(pcm) < BLOCK:
                raise self._damaged(f"the clip at block {first_block} is shorter than its index says")
            pcm, scale = self.block(first_block + number + len(pieces))
            pieces.append((pcm[:left], scale))
            left -= len(pcm)
        return pieces

    def read(self, first_block: int, start: int, count: int) -> Samples:
        """The same, joined and scaled."""
        pieces = self.pieces(first_block, start, count)
        return np.concatenate([np.multiply(pcm, np.float32(scale)) for pcm, scale in pieces])

    def unmap_pages(self) -> None:
        """Keep a scan of the whole store from growing the process's resident memory. The page cache is unaffected."""
        self._map.madvise(mmap.MADV_DONTNEED)

    def ask_for(self, first_block: int, start: int, count: int) -> None:
        """Have the operating system fetch these blocks, without waiting for them."""
        for number in range(first_block + start // BLOCK, first_block + (start + count - 1) // BLOCK + 1):
            first, length = _ROW.unpack_from(self._table, number * _ROW.size)[:2]
            page = 2 * first // mmap.PAGESIZE * mmap.PAGESIZE
            if 0 <= page < len(self._map) and length > 0:
                self._map.madvise(mmap.MADV_WILLNEED, page, 2 * (first + length) - page)
