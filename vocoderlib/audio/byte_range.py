"""A stretch of a file that can be read as a file of its own."""

import io
import re
from collections.abc import Callable, Iterator
from typing import Any

_SEARCH_BYTES = 2**16
_LONGEST_MATCH = 64
_FARTHEST_SEEK = 2**40  # a damaged header can ask for more, and the disk's refusal would pass for a fault of its own


class ByteRange(io.RawIOBase):
    """Shares its position with the file, which a decoder may also move through the file's descriptor."""

    def __init__(self, file: Any, start: int, end: int, heartbeat: Callable[[], None] = lambda: None) -> None:
        self.name = getattr(file, "name", "")  # FFmpeg takes the suffix as a hint
        self.size = end - start
        self._file = file
        self._start = start
        self._heartbeat = heartbeat

    def part(self, start: int, end: int) -> "ByteRange":
        """The bytes from `start` to `end` of this range."""
        return ByteRange(self._file, self._start + start, self._start + end, self._heartbeat)

    def at(self, position: int, count: int) -> bytes:
        """Up to `count` bytes, and none if the position lies outside the range."""
        if not 0 <= position < self.size:
            return b""
        self._heartbeat()  # a search of a long remote file can take minutes, and gives no audio meanwhile
        self._file.seek(self._start + position)
        content: bytes = self._file.read(min(count, self.size - position))
        return content

    def matches(self, pattern: re.Pattern[bytes], start: int) -> Iterator[int]:
        """Each position from `start` on where the pattern matches."""
        for position in range(start, self.size, _SEARCH_BYTES):
            for match in pattern.finditer(self.at(position, _SEARCH_BYTES + _LONGEST_MATCH)):
                if match.start() < _SEARCH_BYTES:
                    yield position + match.start()

    def read(self, size: int = -1, /) -> bytes:
        left = max(self.size - self.tell(), 0)
        content: bytes = self._file.read(left if size < 0 else min(size, left))
        return content

    def readinto(self, buffer: Any, /) -> int:
        left = max(self.size - self.tell(), 0)
        return int(self._file.readinto(memoryview(buffer)[:left]))

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_CUR:
            offset += self.tell()
        elif whence == io.SEEK_END:
            offset += self.size
        offset = min(max(offset, 0), _FARTHEST_SEEK)
        return int(self._file.seek(self._start + offset)) - self._start

    def tell(self) -> int:
        return int(self._file.tell()) - self._start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
