"""Audio that is no file of its own: tar members, Parquet cells, and Lhotse cuts."""

import bz2
import gzip
import json
import lzma
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from vocoderlib.audio.lhotse_sources import audio_sources
from vocoderlib.audio.stream import DecodeError, Stream, truncated, unreadable
from vocoderlib.utils.watched_file import WatchedFile

if TYPE_CHECKING:
    from vocoderlib.audio.parquet_cells import AudioColumn

MAX_MEMBER_BYTES = 2**31
_SEEK_STEP = 2**26
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7z": lzma}


class Containers(ExitStack):
    """Keeps the last container open, so that members asked for in order cost one pass over it."""

    def __init__(self, heartbeat: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self.heartbeat = heartbeat
        self._path: str | None = None
        self._file: Any = None
        self._columns: dict[str, AudioColumn] = {}

    def read(self, kind: str, path: str, member: str, position: int, size: int) -> bytes | Stream:
        """The bytes of an audio file, or the samples of a Parquet cell that holds them decoded."""
        if size > MAX_MEMBER_BYTES:
            raise unreadable("it is over 2 GB, the limit for audio inside a container")
        try:
            if path != self._path:
                self._open(path)
            return self._tar_member(position, size) if kind == "tar" else self._parquet_cell(member, position)
        except DecodeError:
            raise
        except Exception as error:  # decompressors and pyarrow each have errors of their own
            self._path = None
            self.close()  # this raises a fault in reading, if that was the cause
            if isinstance(error, OSError) and error.errno:
                raise
            raise unreadable(f"its container is damaged ({error})") from None

    def _open(self, path: str) -> None:
        self._path = None
        self.close()
        self._file = self.enter_context(WatchedFile(path))
        if compression := _COMPRESSIONS.get(self._file.read(3)):
            self._file.seek(0)
            self._file = self.enter_context(compression.open(self._file))
        self._path = path
        self._columns = {}

    def _tar_member(self, position: int, size: int) -> bytes:
        try:
            self._seek(position)
            content: bytes = self._file.read(size)
        except (EOFError, zlib.error):
            content = b""
        if len(content) < size:
            raise truncated("the tar ends inside it")
        return content

    def _seek(self, position: int) -> None:
        """In steps, with heartbeats: in a compressed tar a seek inflates all before it, which can take minutes."""
        current = self._file.tell()
        start = current if current <= position else 0
        for place in [*range(start, position, _SEEK_STEP), position]:
            self._file.seek(place)
            self.heartbeat()

    def _parquet_cell(self, column: str, row: int) -> bytes | Stream:
        from vocoderlib.audio.parquet_cells import AudioColumn  # a decoder starts quicker without pyarrow

        if column not in self._columns:
            self._columns[column] = AudioColumn(self._file, column, self.heartbeat)
        return self._columns[column].read(row)


def open_cut(description: str) -> Stream:
    """A cut with transforms, several files or a mix. Its sources were checked for commands when it was read."""
    from lhotse import set_current_audio_backend
    from lhotse.cut.set import deserialize_cut

    set_current_audio_backend("LibsndfileBackend")  # the default would put a SPHERE file's name into a shell command
    for is_last_try in (False, True):
        try:
            cut = deserialize_cut(json.loads(description)["cut"])
            audio = cut.load_audio()
            break
        except Exception as error:  # Lhotse passes on whatever its back ends raise
            for source in audio_sources(json.loads(description)["cut"]):
                _read_through(source["source"])  # this raises if the storage is to blame
            if is_last_try:
                raise DecodeError("io_error", f"Lhotse could not load it: {str(error)[:300]}") from None
    return Stream(cut.sampling_rate, iter([np.ascontiguousarray(audio.T, np.float32)]))


def _read_through(location: str) -> None:
    with WatchedFile(location) as file:
        while file.read(2**24):
            pass
