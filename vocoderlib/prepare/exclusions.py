"""Which clips the `exclude` settings name."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import translate
from glob import has_magic
from posixpath import dirname, normpath, splitext
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vocoderlib.config.filters import Filters, is_list_file
from vocoderlib.corpora.manifest import clip_names
from vocoderlib.corpora.text import numbered_lines
from vocoderlib.errors import ConfigError
from vocoderlib.utils.columns import BATCH_ROWS, Mask, labelled
from vocoderlib.utils.locations import exists, is_url

log = logging.getLogger(__name__)
_TABLE_ROW = re.compile(r'^\[?\{|[|\t]|\.\w{2,4}"?[;,]')
_MOST_GLOBS = 200  # each is compared with every clip

Places = dict[str, list[int]]
"""The files or folders that an entry fits, each with its rows."""


class _Entry(NamedTuple):
    origin: str
    """Where the user wrote it."""
    text: str
    folder: str
    """Where it starts, if it is a relative path in a list."""


def check_lists_exist(filters: Mapping[str, Filters]) -> None:
    """So that a misspelt name does not wait for the decoding."""
    for entry in {entry for own in filters.values() for entry in own.exclude}:
        if is_list_file(entry) and not exists(entry):
            raise ConfigError(f"{entry}: there is no such file, and `exclude` names it. Check the path.")


def excluded_clips(clips: pa.Table, filters: Mapping[str, Filters]) -> Mask:
    """`filters` are by corpus. An entry is matched among all the corpora to which it applies."""
    check_lists_exist(filters)
    corpora_of = defaultdict(list)
    for name, own in filters.items():
        for entry in own.exclude:
            corpora_of[entry].append(name)
    entries_for: dict[tuple[str, ...], list[_Entry]] = defaultdict(list)
    for entry, corpora in corpora_of.items():
        entries_for[tuple(corpora)] += _entries(entry)

    excluded = np.zeros(len(clips), bool)
    for applies_to, entries in entries_for.items():
        rows = np.flatnonzero(np.any([labelled(clips, "corpus", name) for name in applies_to], axis=0))
        matches = _matches(entries, clip_names(clips).take(rows))
        _report(entries, matches)
        excluded[rows[_rows_of(matches)]] = True
    return excluded


def is_excluded(names: pa.ChunkedArray, filters: Filters) -> Mask:
    """For clips that are gone, of which it is no fault that an entry names none or several."""
    excluded = np.zeros(len(names), bool)
    if len(names):
        entries = [entry for given in filters.exclude for entry in _entries(given)]
        excluded[_rows_of(_matches(entries, names))] = True
    return excluded


def _entries(given: str) -> list[_Entry]:
    return _listed_in(given) if is_list_file(given) else [_Entry("exclude", given, "")]


def _listed_in(location: str) -> list[_Entry]:
    entries = []
    for number, line in numbered_lines(location):
        text = line.strip(" \t,;").strip("\"'")  # a spreadsheet pads a lone column with separators
        if "\0" in text:
            raise ConfigError(f"{location}: `exclude` names this file, which is neither audio nor a list of paths.")
        if text and not text.startswith("#"):
            entries.append(_Entry(f"{location}:{number}", text, dirname(location)))
    return entries


def _matches(entries: list[_Entry], names: pa.ChunkedArray) -> list[Places]:
    """What each entry names. It is first taken as a whole path, then as the end of one, and then as a glob."""
    spellings = [_spellings(entry) for entry in entries]
    by_spelling = _places_by_spelling({spelling for each in spellings for spelling in each}, names)
    matches = []
    globs = 0
    for entry, own in zip(entries, spellings, strict=True):
        places = next((by_spelling[spelling] for spelling in own if spelling in by_spelling), {})
        if not places and _is_glob(entry):
            if (globs := globs + 1) > _MOST_GLOBS:
                raise ConfigError(f"{entry.origin}: `exclude` has over {_MOST_GLOBS} globs. List the files or folders.")
            rows = next(filter(None, (_globbed(pattern, names) for pattern in own)), None)
            places = {entry.text: rows} if rows else {}
        matches.append(places)
    return matches


def _rows_of(matches: list[Places]) -> list[int]:
    return [row for places in matches for rows in places.values() for row in rows]


def _is_glob(entry: _Entry) -> bool:
    """In a list, brackets alone are more likely part of a name, as in `talk [id].wav`."""
    if entry.folder:
        return "*" in entry.text and not _TABLE_ROW.search(entry.text)
    return has_magic(entry.text)


def _spellings(entry: _Entry) -> list[str]:
    text = os.path.expanduser(entry.text.replace("\\", "/"))
    if is_url(text):
        return [text.rstrip("/")]
    if not entry.folder or text.startswith("/"):
        return [normpath(text)]
    beside_list = f"{entry.folder}/{text}"
    return [beside_list if is_url(beside_list) else normpath(beside_list), normpath(text)]


def _places_by_spelling(wanted: set[str], names: pa.ChunkedArray) -> dict[str, Places]:
    last_parts = {spelling.rpartition("/")[2] for spelling in wanted}
    matches: dict[str, Places] = defaultdict(lambda: defaultdict(list))
    for row, name in _numbered(names):
        parts = name.split("/")
        stem = splitext(parts[-1])[0]
        for count, last in [*enumerate(parts, 1), (len(parts), stem)]:
            if last in last_parts:
                for start in range(count):
                    spelling = "/".join([*parts[start : count - 1], last])
                    if spelling in wanted:
                        matches[spelling]["/".join(parts[:count])].append(row)
    return matches


def _numbered(names: pa.ChunkedArray) -> Iterator[tuple[int, str]]:
    for start in range(0, len(names), BATCH_ROWS):
        for row, name in enumerate(names.slice(start, BATCH_ROWS).to_pylist(), start):
            if name:
                yield row, normpath(name) if "/../" in name and not is_url(name) else name


def _globbed(pattern: str, names: pa.ChunkedArray) -> list[int]:
    expression = re.compile(translate(pattern if pattern.startswith("/") or is_url(pattern) else f"*/{pattern}"))
    return [row for row, name in _numbered(names) if expression.match(name)]


def _report(entries: list[_Entry], matches: list[Places]) -> None:
    """A clip may have been deleted since it was listed, so an entry that names none is no error."""
    for entry, places in zip(entries, matches, strict=True):
        if len(places) > 1:
            first, second = sorted(places)[:2]
            raise ConfigError(f"{entry.origin}: '{entry.text}' could be {first} or {second}. Give more of its path.")
    unmatched = [entry for entry, places in zip(entries, matches, strict=True) if not places]
    for entry in unmatched:
        if entry.folder and _TABLE_ROW.search(entry.text):
            raise ConfigError(f"{entry.origin}: this is a row of a table. For `exclude`, keep only the paths.")
    if unmatched:
        more = f", nor do {len(unmatched) - 1:,} more entries" if len(unmatched) > 1 else ""
        log.warning("%s: '%s' names no clip%s.", unmatched[0].origin, unmatched[0].text, more)
