"""The sidecar of an output directory: the checksum of each file that was written there, and the inputs it came from.

It is a JSON Lines journal. A line is appended before its file is renamed into place, so after a kill the file matches
either that line or an earlier one. Inputs are stored as digests, since the directory may be published.
"""

import fcntl
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

import xxhash

from vocoderlib.outputs.copying import replace_files
from vocoderlib.utils.files import FORMAT_VERSION, check_format_version, write_bytes
from vocoderlib.utils.locations import exists, is_url, signature
from vocoderlib.utils.watched_file import WatchedFile

SIDECAR_NAME = ".vocoderlib-outputs.jsonl"
Kind = Literal["audio", "tokens", "model", "report", "manifest", "table", "corpus", "config", "run"]
_CHUNK_BYTES = 2**20


class Entry(NamedTuple):
    name: str
    """The path relative to the directory."""
    kind: Kind
    size: int
    checksum: str
    inputs: tuple[str, ...]


def compute_checksum(location: str | Path) -> tuple[int, str]:
    """Return the file's size and its checksum."""
    digest, size = xxhash.xxh3_128(), 0
    with WatchedFile(str(location), buffered=False) as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            size += len(chunk)
    return size, digest.hexdigest()


class Sidecar:
    def __init__(self, directory: str | Path) -> None:
        self._directory = str(directory).rstrip("/")
        self.location = f"{self._directory}/{SIDECAR_NAME}"

    def exists(self) -> bool:
        """An empty file is only the lock of a first write that did not finish."""
        return exists(self.location) and signature(self.location)[0] > 0

    def read(self) -> dict[str, list[Entry]]:
        """Return the versions of each file, oldest first. A line that a failed write left incomplete is skipped."""
        entries = defaultdict(list)
        with suppress(FileNotFoundError, NotADirectoryError), WatchedFile(self.location) as file:
            for line in file.read().splitlines():
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    values = json.loads(line)
                    check_format_version(values.pop("format_version"), Path(self.location))
                    entry = Entry(**values | {"inputs": tuple(values["inputs"])})
                    path = PurePosixPath(entry.name)
                    if not path.is_absolute() and ".." not in path.parts:  # the directory may come from someone else
                        entries[entry.name].append(entry)
        return dict(entries)

    @contextmanager
    def append(self, entries: Iterable[Entry], durable: bool = True) -> Iterator[None]:
        """Record `entries`, and hold the lock while the caller moves their files into place."""
        if is_url(self.location):
            self._rewrite([*(entry for versions in self.read().values() for entry in versions), *entries])
            yield
            return
        entries = list(entries)
        if not self.exists():
            with self._lock():
                if not self.exists():  # its first entries appear together, since adoption ends once it exists
                    self._rewrite(entries)
                    entries = []
        with self._lock() as file:
            is_torn = os.pread(file.fileno(), 1, file.seek(0, os.SEEK_END) - 1) != b"\n"
            file.write(b"\n" * is_torn + _serialize(entries))
            file.flush()
            if durable:
                os.fsync(file.fileno())
            yield

    def compact(self, removed: Iterable[str] = ()) -> None:
        """Keep only the version of each file that is in place, and forget the `removed` names."""
        removed = set(removed)
        with nullcontext() if is_url(self.location) else self._lock():
            entries = self.read()
            if removed & entries.keys() or any(len(versions) > 1 for versions in entries.values()):
                self._rewrite(self._find_current(entries[name]) for name in sorted(entries.keys() - removed))

    def _find_current(self, versions: list[Entry]) -> Entry:
        if len({entry.checksum for entry in versions}) > 1:
            with suppress(FileNotFoundError):
                _, checksum = compute_checksum(f"{self._directory}/{versions[0].name}")
                versions = [entry for entry in versions if entry.checksum == checksum] or versions
        return versions[-1]

    def _rewrite(self, entries: Iterable[Entry]) -> None:
        if not is_url(self.location):
            write_bytes(Path(self.location), _serialize(entries) or b"\n")
            return
        with tempfile.TemporaryDirectory() as scratch:
            write_bytes(source := Path(scratch, SIDECAR_NAME), _serialize(entries), durable=False)
            replace_files({SIDECAR_NAME: source}, self._directory)

    @contextmanager
    def _lock(self) -> Iterator[IO[bytes]]:
        os.makedirs(self._directory or "/", exist_ok=True)
        while True:
            with open(self.location, "a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(file.fileno()), os.stat(self.location)):  # else a compaction replaced it
                    yield file
                    return


def _serialize(entries: Iterable[Entry]) -> bytes:
    lines = (json.dumps({"format_version": FORMAT_VERSION, **entry._asdict()}) + "\n" for entry in entries)
    return "".join(lines).encode()
