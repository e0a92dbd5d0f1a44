"""Numbered lines from a text file, which may be compressed or remote."""

import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vocoderlib.errors import DataError
from vocoderlib.utils.watched_file import WatchedFile

MAX_LINE = 2**24
_CHUNK = 2**20
_BLANK = " \t\ufeff\x00\x1a\xa0"


@contextmanager
def open_inflated(location: str) -> Iterator[Any]:
    """A binary file, decompressed if its name says so."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    with WatchedFile(location) as file:
        yield compr[infer_compression(location)](file, mode="rb")


def read_opening(location: str) -> str:
    """The first thousands of characters, less leading white space."""
    with open_inflated(location) as file:
        head: bytes = file.read(2**16)
    return head.decode(json.detect_encoding(head), errors="replace").lstrip()


def line_chunks(location: str) -> Iterator[tuple[int, list[str]]]:
    """Runs of lines, each with the number of its first."""
    first = 1
    try:
        with open_inflated(location) as file:
            encoding = json.detect_encoding(file.read(4))
            file.seek(0)
            text = io.TextIOWrapper(file, encoding, errors="replace")
            while chunk := text.read(_CHUNK):
                rest = text.readline(MAX_LINE)
                lines = (chunk + rest).removesuffix("\n").split("\n")
                if len(rest) == MAX_LINE:
                    raise DataError(
                        f"{location}:{first + len(lines) - 1}: a line is over 16 MB long. Write one clip a line."
                    )
                yield first, lines
                first += len(lines)
    except (EOFError, zlib.error) as error:
        raise DataError(f"{location}:{first}: the compressed file is damaged ({error}). Copy it again.") from None


def numbered_lines(location: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    for first, lines in line_chunks(location):
        for number, line in enumerate(lines, first):
            if not is_blank(line):
                yield number, line.strip("\ufeff\x1a")


def is_blank(line: str) -> bool:
    return not line.strip(_BLANK)
