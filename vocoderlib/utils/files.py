"""Durable writes, and the version stamp that every stored format carries."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import xxhash

from vocoderlib.errors import DamagedRecordError, DataError

FORMAT_VERSION = 1
DIGEST = "[0-9a-f]" * 16
"""A glob for the checksums and ids in the names of stored files."""
PARTIAL_FILES = f".*.{'[0-9a-f]' * 8}.partial"


def partial_name(name: str) -> str:
    return f".{name}.{secrets.token_hex(4)}.partial"


def sync_to_disk(path: str | Path) -> None:
    """Of a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folders_of(paths: Iterable[Path]) -> None:
    for folder in {path.parent for path in paths}:
        if folder.is_dir():
            sync_to_disk(folder)


@contextmanager
def atomic_file(
    path: Path, durable: bool = True, one_of_many: bool = False, rename: Callable[[Path, Path], object] = Path.replace
) -> Iterator[IO[bytes]]:
    """Write beside `path`, sync, rename: a reader sees the old file or the whole new one.

    Whoever writes `one_of_many` syncs their folder once, after the last. This is for private state: it replaces
    whatever is at `path`. Files in a user's directory go through `OutputWriter`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(partial_name(path.name))
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        rename(partial, path)
    except OSError as error:
        error.filename = str(path) if error.filename in (None, str(partial)) else error.filename
        raise
    finally:
        partial.unlink(missing_ok=True)
    if durable and not one_of_many:
        sync_to_disk(path.parent)


def write_bytes(path: Path, content: bytes, durable: bool = True) -> None:
    """A file that holds this already is left untouched."""
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return
    with atomic_file(path, durable) as file:
        file.write(content)


def remove_partial_files(folder: Path, name: str | None = None) -> None:
    """Clear what a killed writer left. The caller must be the only writer of the folder, or of that name in it."""
    for path in folder.glob(PARTIAL_FILES):
        if name is None or path.name.rsplit(".", 2)[0] == f".{name}":
            path.unlink(missing_ok=True)


def json_bytes(content: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1).encode()


def write_json(path: Path, content: dict[str, Any], durable: bool = True) -> None:
    write_bytes(path, json_bytes(content), durable)


def read_json(path: Path) -> dict[str, Any]:
    """A file from `write_json`; empty if there is none."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise DamagedRecordError(f"{path} is damaged ({error}). Restore it from a backup, or delete it.") from None
    check_format_version(content.pop("format_version", FORMAT_VERSION), path)
    return content


def has_format_stamp(location: str, key: str) -> bool:
    """Whether the file starts as one from `write_json` does, and has `key` near its start."""
    with open(location, "rb") as file:
        head = file.read(2**14)
    return bool(re.match(rb'\s*\{\s*"format_version"', head)) and f'"{key}"'.encode() in head


def check_format_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade vocoderlib."
        )


def fingerprint(*parts: object) -> str:
    """A short stable digest of JSON-like values."""
    return xxhash.xxh3_64_hexdigest(json.dumps(parts, sort_keys=True, default=str).encode())
