"""Opening a file so that a fault in reading it cannot pass for its end, or for damage."""

import errno
import io
import os
from typing import Any

from vocoderlib.utils.locations import as_os_error, is_url, reaching


class WatchedFile(io.BufferedIOBase):
    """Remembers a fault in reading, and raises it when its `with` block ends, in place of any other outcome.

    libsndfile takes a failed read for the end of the file, and tarfile, zipfile and torch take one for damage.
    """

    def __init__(self, location: str, buffered: bool = True) -> None:
        self.name = location
        self._fault: OSError | None = None
        self._file: Any = io.BytesIO()  # so that there is something to close if opening fails
        if is_url(location):
            with reaching(location) as fs:
                self._file = fs.open(location, "rb")
                self._size = getattr(self._file, "size", None) or 0
        else:
            self._file = open(location, "rb", buffering=-1 if buffered else 0)  # noqa: SIM115
            self._size = os.fstat(self._file.fileno()).st_size

    @property
    def descriptor(self) -> int | None:
        """For a local file. Reads through it are not watched."""
        return None if is_url(self.name) else int(self._file.fileno())

    def check(self) -> None:
        if self._fault:
            raise self._fault

    def read(self, size: int | None = -1, /) -> bytes:
        self.check()
        size = -1 if size is None else size
        try:
            content: bytes = self._file.read(size)
            if len(content) != size and self._file.tell() < self._size:
                raise OSError(errno.EIO, f"reading ended at byte {self._file.tell():,} of {self._size:,}")
        except Exception as error:
            self._fault = as_os_error(error, self.name)
            raise self._fault from None
        return content

    read1 = read

    def readinto(self, buffer: Any, /) -> int:
        """C libraries call this, and cannot carry an exception: they get nothing, and the fault is raised later."""
        try:
            return super().readinto(buffer)
        except OSError:
            return 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        try:
            return int(self._file.seek(offset, whence))
        except ValueError as error:  # before the start, or in a download of unknown length
            raise as_os_error(error, self.name) from None

    def tell(self) -> int:
        return int(self._file.tell())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        self.close()
        if error is None or isinstance(error, Exception):
            self.check()
