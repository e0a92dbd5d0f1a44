"""Names for the columns of a list that gives none, or unknown ones."""

import logging
import re
from collections import Counter

from vocoderlib.corpora.aliases import simple_name
from vocoderlib.corpora.audio_headers import read_header, same_length
from vocoderlib.corpora.audio_names import AmbiguousNameError
from vocoderlib.corpora.records import field_names
from vocoderlib.corpora.tables.cells import AFTER_ID, trimmed_cells
from vocoderlib.corpora.tables.columns import Column, tell_columns
from vocoderlib.corpora.tables.layout import TEXT_COLUMNS, Head, names_text
from vocoderlib.errors import DataError

log = logging.getLogger(__name__)
_OTHER_LABELS = {"label", "class", "category", "emotion", "style", "gender", "sex", "age", "accent", "lang", "language",
                 "locale", "split", "id", "index"}  # fmt: skip
_NUMBER = re.compile(r"\d{1,15}([.,]\d+)?")
_TWO_NUMBERS = re.compile(r"(?<!\S)\d[\d.,]*[\s:]+\d[\d.,]*(?!\S)")
_PROBED_FILES = 5
_SHORTEST_SEGMENT = 300  # in milliseconds


def name_columns(
    head: Head, start: int, delimiter: str, path_column: int, header: list[str] | None = None
) -> list[str]:
    """The header's names where they are known ones, and otherwise what each column holds."""
    rows = [trimmed_cells(line, delimiter) for _, line in head.lines[start:] if not line.startswith("# ")]
    rows = [cells for cells in rows if len(cells) > max(1, path_column)]
    if delimiter in AFTER_ID:
        if 2 * sum(bool(_TWO_NUMBERS.search(text)) for _, text in rows) > len(rows):
            raise _unnamed_times(head, start, ",")
        return [head.path_name, "text"]

    names = list(header or [""] * max(_usual_width(rows, delimiter), path_column + 1))
    names[path_column] = head.path_name
    whole_rows = [cells for cells in rows if len(cells) == len(names)]
    columns: dict[int, Column] = dict(enumerate(zip(*whole_rows, strict=True)))
    paths = columns.pop(path_column, ())
    # Under a header, a column with no name numbers the rows.
    unknown = {at: cells for at, cells in columns.items() if not header or not _is_known_or_empty(head, names[at])}

    if not header and (duration := _duration_column(head, paths, unknown)) is not None:
        names[duration] = "duration"
        del unknown[duration]
    if "offset" not in field_names(names, head.manifest) and _may_hold_times(paths, unknown, bool(header)):
        raise _unnamed_times(head, start, delimiter)

    transcripts = {at: cells for at, cells in columns.items() if names_text([names[at]])}
    labels = {at: cells for at, cells in unknown.items() if not _holds_decimals(cells)}
    for at, name in tell_columns(dict(sorted((labels | transcripts).items()))).items():
        if not header or (at in labels and _is_lacking(head, names, name)):
            names[at] = name
            if name == "speaker":
                log.info(
                    "%s: column %d is read as the speaker, such as %r", head.manifest.location, at + 1, labels[at][0]
                )
    return names if header or "text" in names else [*names, "text"]


def _is_known_or_empty(head: Head, name: str) -> bool:
    return simple_name(name) in {"", *TEXT_COLUMNS, *_OTHER_LABELS} or bool(field_names([name], head.manifest))


def _is_lacking(head: Head, names: list[str], name: str) -> bool:
    """Whether it is the text or the speaker, and the header has none."""
    if name == "text":
        return not names_text(names)
    return name == "speaker" and name not in field_names(names, head.manifest)


def _usual_width(rows: list[list[str]], delimiter: str) -> int:
    """Transcripts that are not quoted often hold commas, so there the fewest cells count, unless they are rare."""
    widths = Counter(map(len, rows))
    least = len(rows) / 10 if delimiter in ",;" else max(widths.values(), default=0)
    return min((width for width, count in widths.items() if count >= least), default=min(widths, default=1))


def _duration_column(head: Head, paths: Column, columns: dict[int, Column]) -> int | None:
    """The only column of numbers, if it holds the lengths of the files, as in CSS10."""
    decimals = [at for at, cells in columns.items() if _holds_decimals(cells)]
    if len(decimals) != 1 or _holds_numbers(columns.get(decimals[0] - 1, ())):
        return None
    agreed = []
    for name, cell in zip(paths[:_PROBED_FILES], columns[decimals[0]], strict=False):
        try:
            header = read_header(head.manifest.resolve_one(head.files.find(name)[0]))
        except AmbiguousNameError:
            continue
        if header and _NUMBER.fullmatch(cell):
            agreed.append(same_length(float(cell.replace(",", ".")), header.seconds))
    return decimals[0] if 2 * sum(agreed) > len(agreed) else None


def _holds_numbers(cells: Column) -> bool:
    return bool(cells) and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= 0.9 * len(cells)


def _holds_decimals(cells: Column) -> bool:
    """Not every cell need have them: a spreadsheet writes 2.0 as 2."""
    return _holds_numbers(cells) and any(_NUMBER.fullmatch(cell) and not cell.isdecimal() for cell in cells)


def _may_hold_times(paths: Column, columns: dict[int, Column], have_names: bool) -> bool:
    """Under a header, one column of decimals by itself is taken for a score."""
    if not have_names and any(map(_holds_decimals, columns.values())):
        return True
    numbers = {at: cells for at, cells in columns.items() if _holds_numbers(cells)}
    return any(_may_be_segments(paths, cells, numbers[at + 1]) for at, cells in numbers.items() if at + 1 in numbers)


def _may_be_segments(paths: Column, first: Column, second: Column) -> bool:
    """Whether two neighbouring columns of numbers could say where segments lie."""
    if _holds_decimals(first) or _holds_decimals(second):
        return True
    if len(set(zip(paths, first, second, strict=True))) > 1.1 * len(set(paths)):
        return True  # one file is listed with several pairs
    pairs = [pair for pair in zip(first, second, strict=True) if all(map(_NUMBER.fullmatch, pair))]
    far_apart = all(int(end) - int(start) >= _SHORTEST_SEGMENT for start, end in pairs)
    # A speaker's number and a length are far apart too, but speakers repeat.
    return far_apart and (set(first) == {"0"} or 2 * len(set(first)) > len(first))


def _unnamed_times(head: Head, start: int, delimiter: str) -> DataError:
    example = delimiter.join(["path", "offset", "duration"])
    message = f"the numbers here could be offsets or durations. Name the columns in a header line, such as {example}."
    return head.error(start, message)
