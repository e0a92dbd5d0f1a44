"""CSV, TSV and pipe-separated lists, with a header or without."""

from collections.abc import Iterator
from itertools import chain, islice

import pyarrow as pa

from vocoderlib.corpora.aliases import simple_name
from vocoderlib.corpora.audio_names import AmbiguousNameError, AudioNames
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.manifest import Manifest, Row, batched, is_absolute
from vocoderlib.corpora.records import field_names, records_table
from vocoderlib.corpora.tables import find_layout
from vocoderlib.corpora.tables.cells import DELIMITERS, loose_cells, strict_cells
from vocoderlib.corpora.tables.layout import TEXT_COLUMNS, Head, Layout, Line
from vocoderlib.corpora.text import numbered_lines
from vocoderlib.utils.locations import is_audio

_HEAD_LINES = 500
_MAX_CELL_LINES = 20
Cells = tuple[int, list[str]]
"""A row's line number, and its cells."""


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    lines = ((number, line) for number, line in numbered_lines(manifest.location) if line.strip(DELIMITERS + '" '))
    head = list(islice(lines, _HEAD_LINES))
    if not head:
        return
    files = AudioNames(manifest.audio_dir)
    layout = find_layout(Head(manifest, head, files))
    path_column = layout.columns.index(field_names(layout.columns, manifest)["path"][0])
    for batch in batched(_rows(chain(head[layout.start :], lines), layout, path_column, files)):
        yield _table(manifest, layout, batch, files)


def _table(manifest: Manifest, layout: Layout, batch: list[Cells], files: AudioNames) -> pa.Table:
    columns = layout.columns
    fields = {field: names[0] for field, names in field_names(columns, manifest).items()}
    path_name, speaker_name = fields["path"], fields.get("speaker")
    needed = max(columns.index(fields[field]) for field in ("path", "offset", "duration", "end") if field in fields)
    records: list[Row] = []
    problems = {}
    folder_speakers: list[str | None] = [None] * len(batch)
    for index, (_, cells) in enumerate(batch):
        if len(cells) > len(columns):
            problems[index] = (
                f"it has {len(cells)} cells under {len(columns)} columns. Quote cells that hold {layout.delimiter!r}"
            )
        if len(cells) <= needed:
            problems[index] = f"it ends before the column '{columns[needed]}'. Complete it, or remove it"
        records.append(record := dict(zip(columns, cells, strict=False)))
        if not (name := record.get(path_name, "").strip()):
            continue
        if layout.root:
            record[path_name] = name if is_absolute(name) else layout.root + name
            continue
        try:
            speaker = record.get(speaker_name, "").strip() if speaker_name else ""
            record[path_name], folder_speakers[index] = files.find(name, speaker)
        except AmbiguousNameError as error:
            problems[index] = str(error)
    given = {"speaker": folder_speakers} if not speaker_name and any(folder_speakers) else {}
    numbers = [number for number, _ in batch]
    return records_table(manifest, numbers, records, problems=problems, decimal_comma=layout.delimiter == ";", **given)


def _rows(lines: Iterator[Line], layout: Layout, path_column: int, files: AudioNames) -> Iterator[Cells]:
    """A quoted cell may span lines, but an unclosed quote never swallows a line that is a row itself."""
    delimiter, width = layout.delimiter, len(layout.columns)
    text_columns = [index for index, name in enumerate(layout.columns) if simple_name(name) in TEXT_COLUMNS]
    ahead: list[Line] = []
    while current := (ahead.pop(0) if ahead else next(lines, None)):
        number, line = current
        if line.startswith("#") and not (is_audio(first := line.split(delimiter)[0]) or first in files):
            continue
        cells = strict_cells(line, delimiter)
        if cells is None and delimiter != "|":
            ahead += islice(lines, _MAX_CELL_LINES - len(ahead))
            for count, (_, following) in enumerate(ahead, 1):
                own = loose_cells(following, delimiter)
                name = own[min(path_column, len(own) - 1)].strip()
                if is_audio(name) or name in files or (len(own) >= width and " " not in name):
                    break
                if cells := strict_cells(" ".join([line, *(text for _, text in ahead[:count])]), delimiter):
                    del ahead[:count]
                    break
        if cells is None or (delimiter == "|" and '"' in line and '""' not in line and not line.startswith('"')):
            cells = _with_quotes_kept(line, delimiter, text_columns)
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if text_columns and (surplus := len(cells) - width) > 0:
            transcript = slice(text_columns[0], text_columns[0] + surplus + 1)  # it holds delimiters
            cells[transcript] = [delimiter.join(cells[transcript])]
        if cells != layout.header:  # files that were joined repeat it
            yield number, cells


def _with_quotes_kept(line: str, delimiter: str, text_columns: list[int]) -> list[str]:
    """LJSpeech and Common Voice quote no cell, so the quotation marks in their transcripts are part of the text."""
    cells, as_written = loose_cells(line, delimiter), line.split(delimiter)
    if len(cells) != len(as_written):
        return cells
    return [as_written[at] if at in text_columns else cell for at, cell in enumerate(cells)]


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.DEFAULT, recognises_file=lambda manifest: True)
