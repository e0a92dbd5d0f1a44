"""The layout of a list that has no header, or one whose name for the audio's column is unknown."""

import re

from vocoderlib.corpora.tables.cells import AFTER_ID, DELIMITERS, loose_cells
from vocoderlib.corpora.tables.header import columns_with_audio, is_unknown_header, refuse_repeated_names
from vocoderlib.corpora.tables.layout import Head, Layout
from vocoderlib.corpora.tables.naming import name_columns
from vocoderlib.errors import DataError
from vocoderlib.utils.locations import exists, is_audio

_TITLE_LINES = 2


def layout_by_content(head: Head) -> Layout:
    """Find the column that names audio files. Lines above the rows are titles, and perhaps a header."""
    place = _audio_column(head)
    if place is None and 2 * sum("|" in line for line in head.top) <= len(head.top):
        raise _no_audio_column(head)
    delimiter, column = place or ("|", 0)  # ids whose files are all missing
    rows = head.top_cells(delimiter)
    names = [cells[column] if column < len(cells) else "" for cells in rows]
    found = [index for index, name in enumerate(names) if head.names_audio(name)]
    like_rows = [index for index, name in enumerate(names) if name and " " not in name and len(rows[index]) > 1]
    if not found and not like_rows:
        raise _no_audio_column(head)

    below = found[0] if found else like_rows[0] + 1
    if below and delimiter in DELIMITERS and is_unknown_header(head, rows[below - 1], rows[below:], column):
        return _layout_under_header(head, below, delimiter, column)
    if column and not is_audio(names[below]) and " " in rows[below][0]:
        raise _no_audio_column(head)  # a word of a transcript may be a file's name by chance
    # Where the files have suffixes, a line without one is a title.
    start = found[0] if found and is_audio(names[found[0]]) else min(found + like_rows)
    return Layout(start, delimiter, name_columns(head, start, delimiter, column))


def _layout_under_header(head: Head, start: int, delimiter: str, column: int) -> Layout:
    header = loose_cells(head.top[start - 1], delimiter)
    rows = head.top_cells(delimiter)
    if head.manifest.source.audio_field or len(columns_with_audio(rows[start:], len(header))) > 1:
        names = ", ".join(rows[start - 1])
        raise head.error(
            start - 1, f"it is not clear which column holds the audio. Set `audio_field` to one of {names}."
        )
    columns = name_columns(head, start, delimiter, column, header)
    refuse_repeated_names(head, start - 1, columns)
    return Layout(start, delimiter, columns, header)


def _no_audio_column(head: Head) -> DataError:
    return head.error(
        0,
        f"no column names audio files that are in {head.manifest.audio_dir} or below it. Set `audio_dir` to a folder "
        "above the audio, add a header line with a column called `audio_filepath` or `path`, or set `audio_field` to "
        "the column's name.",
    )


def _audio_column(head: Head) -> tuple[str, int] | None:
    """The delimiter and the column under which most lines name audio. Of equals, the first."""
    found: dict[tuple[str, int], list[str]] = {}
    for delimiter in DELIMITERS + AFTER_ID:
        for cells in head.top_cells(delimiter):
            for at, cell in enumerate(cells if delimiter in DELIMITERS else cells[:1]):
                if head.names_audio(cell) and not (len(cells) == 1 and _is_row_that_ends_in_a_path(head, cell)):
                    found.setdefault((delimiter, at), []).append(cell)
    places = [(delimiter, at) for (delimiter, at), names in found.items() if at == 0 or _are_no_accident(head, names)]
    return max(places, key=lambda place: (len(found[place]), -place[1]), default=None)


def _are_no_accident(head: Head, names: list[str]) -> bool:
    """A speaker's number or a one-word transcript may also be the stem of a file."""
    if all(map(is_audio, names)):
        return True
    ids = {name for name in names if not name.isdecimal()}
    return 2 * len(ids) >= len(head.top) - _TITLE_LINES and bool(ids)


def _is_row_that_ends_in_a_path(head: Head, line: str) -> bool:
    """As opposed to a path with a comma in it."""
    first, *others = re.split("[;,]", line)
    if not others or line in head.files or ("/" in first and not is_audio(first)):
        return False
    return len(line.encode()) > 255 or not exists(head.manifest.resolve_one(line))
