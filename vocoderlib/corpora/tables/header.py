"""Telling a header from a row."""

import re
from collections import Counter

from vocoderlib.corpora.aliases import simple_name
from vocoderlib.corpora.records import field_names
from vocoderlib.corpora.tables.cells import AFTER_ID, DELIMITERS, loose_cells, trimmed_cells
from vocoderlib.corpora.tables.layout import Head, Layout, names_text
from vocoderlib.utils.locations import is_audio

_COLUMN_NAME = re.compile(r"[^\W\d][\w ()]{0,30}|")


def layout_with_known_header(head: Head) -> Layout | None:
    """A header that has a known name for the audio's column. Lines above it are titles."""
    best, best_score = None, (0, 0)
    top = head.top
    for index, (line, following) in enumerate(zip(top, [*top[1:], ""], strict=True)):
        # Once the rows have begun, words in a transcript are no header.
        if _is_row(head, line, following):
            break
        for delimiter in DELIMITERS:
            header = loose_cells(line, delimiter)
            names = list(header)
            if simple_name(names[0]) == "id" and "path" not in field_names(names, head.manifest):
                names[_id_or_audio_column(head, head.top_cells(delimiter)[index + 1 :], len(names))] = "path"
            fields = field_names(names, head.manifest)
            named = "path" in fields and (delimiter == "|" or "|" not in line)
            # Below the first column, a transcript that is the one word "file" must not pass for a header.
            if named and (len(fields) > 1 or index == 0 or names[0] in fields["path"] or names_text(names)):
                refuse_repeated_names(head, index, names)
                if (score := (len(fields), len(names))) > best_score:
                    best, best_score = Layout(index + 1, delimiter, names, header), score
    return best


def is_unknown_header(head: Head, cells: list[str], rows_below: list[list[str]], column: int) -> bool:
    """Whether these cells are no data: they have a word in the column where the rows name files."""
    rows_below = [row for row in rows_below if len(row) > column]
    rows_below = [row for row in rows_below if head.names_audio(row[column])] or rows_below
    below = [row[column] for row in rows_below]
    if not below or len(cells) <= column or len(cells) < min(map(len, rows_below)):
        return False
    name = cells[column]
    if is_audio(below[0]):
        # A title may have a comma in it, but its parts are longer than names.
        return "/" not in name and all(len(cell.split()) <= 3 for cell in cells)
    # With bare ids, it may be the row of a file that is missing.
    if len(cells) == 1 or _shape(name) in map(_shape, below) or not all(map(_COLUMN_NAME.fullmatch, cells)):
        return False
    only_ids_have_digits = _shape(name) == name and all(_shape(each) != each for each in below)
    return only_ids_have_digits or names_text(cells) or bool(field_names(cells, head.manifest))


def refuse_repeated_names(head: Head, index: int, names: list[str]) -> None:
    for matches in field_names(names, head.manifest).values():
        if names.count(matches[0]) > 1:
            raise head.error(index, f"two columns are named {matches[0]!r}. Remove one.")


def columns_with_audio(rows: list[list[str]], width: int) -> list[int]:
    """Those in which most cells end as the names of audio files do."""
    counts = Counter(at for cells in rows for at, cell in enumerate(cells[:width]) if is_audio(cell))
    return sorted(at for at, count in counts.items() if 2 * count > len(rows))


def _is_row(head: Head, line: str, following: str) -> bool:
    """Whether the line names audio, or has an id like the next line's, as the row of a missing file does."""
    has_delimiter = "|" in line or "\t" in line
    for delimiter in DELIMITERS if has_delimiter else DELIMITERS + AFTER_ID:
        cells = trimmed_cells(line, delimiter)
        if delimiter in DELIMITERS and any(map(is_audio, cells)):
            return True
        if cells[0] in head.files and not field_names(cells[:1], head.manifest):  # there may be an audio.wav
            return True
        next_id = trimmed_cells(following, delimiter)[0]
        if next_id in head.files and _shape(next_id) != next_id and _shape(cells[0]) == _shape(next_id):
            return True
    return False


def _shape(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _id_or_audio_column(head: Head, rows: list[list[str]], width: int) -> int:
    """The ids stand for the files, unless they name none and one other column does."""
    holding = columns_with_audio(rows, width)
    ids_name_files = any(cells[0] in head.files for cells in rows)
    return holding[0] if len(holding) == 1 and not ids_name_files else 0
