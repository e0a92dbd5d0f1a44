"""The corpus formats. Each is one file in this folder, which defines `FORMAT`.

The file's name is the format's name, as `format:` and `--format` take it. Every file here is imported to recognise a
corpus, so a library that is slow to import, or optional, is imported by the function that reads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from importlib import import_module

import pyarrow as pa

from vocoderlib.config.data import format_names
from vocoderlib.corpora.manifest import Manifest
from vocoderlib.errors import DataError

_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip")


class RecognisedBy(IntEnum):
    """Formats are tried in this order, and equal ones in alphabetical order. The first to recognise a path reads it."""

    NAME = 1
    """The file's name, or the names of the files in the folder."""
    CONTENT = 2
    """Something in `Manifest.opening` that only this format has."""
    SYNTAX = 3
    """A syntax that other formats use too, such as JSON."""
    DEFAULT = 4
    """Whatever is left."""


def _never(manifest: Manifest) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class CorpusFormat:
    read: Callable[[Manifest], Iterator[pa.Table]]
    """Gives the clips. `Manifest.tables` makes the tables from rows, and `records_table` from named fields."""
    recognised_by: RecognisedBy
    recognises_file: Callable[[Manifest], bool] = _never
    recognises_folder: Callable[[Manifest], bool] = _never
    """`read` is given folders only if this is set."""


def read_manifest(manifest: Manifest) -> Iterator[pa.Table]:
    """Read a file or folder in the format that the user named, or else in the first that recognises it."""
    if manifest.source.format is None:
        return _recognise(manifest).read(manifest)
    named = _load(manifest.source.format)
    if manifest.is_folder and named.recognises_folder is _never:
        return _load("folder").read(manifest)  # the name then applies to the files in it
    return named.read(manifest)


def _recognise(manifest: Manifest) -> CorpusFormat:
    if manifest.is_folder:
        return next(candidate for candidate in _formats_in_order() if candidate.recognises_folder(manifest))
    for candidate in _formats_in_order():
        if candidate.recognised_by is not RecognisedBy.NAME and manifest.name.endswith(_UNREAD_SUFFIXES):
            # No format knows the name, and the bytes might pass for text.
            raise DataError(f"{manifest.location} is a spreadsheet or a zip file. Save it as CSV, or unpack it.")
        if candidate.recognises_file(manifest):
            return candidate
    raise AssertionError("the `table` format takes any file")


def _load(name: str) -> CorpusFormat:
    corpus_format: CorpusFormat = import_module(f"{__name__}.{name}").FORMAT
    return corpus_format


@cache
def _formats_in_order() -> list[CorpusFormat]:
    return sorted(map(_load, format_names()), key=lambda corpus_format: corpus_format.recognised_by)
