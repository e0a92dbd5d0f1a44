"""Working out where a list's rows begin, what parts their cells, and what its columns are."""

from vocoderlib.corpora.tables.by_content import layout_by_content
from vocoderlib.corpora.tables.cells import AFTER_ID, DELIMITERS, trimmed_cells
from vocoderlib.corpora.tables.header import layout_with_known_header
from vocoderlib.corpora.tables.layout import Head, Layout
from vocoderlib.corpora.tables.root import layout_with_root
from vocoderlib.utils.locations import is_audio


def find_layout(head: Head) -> Layout:
    """If the lines hold bare names of files that are not near, `head.files` is also made to look in subfolders."""
    if layout := layout_with_root(head):
        return layout
    # Where most files are near, one of the same name elsewhere may be a synthesised or processed copy.
    if 4 * sum(_tells_where_its_file_is(head, line) for line in head.top) < len(head.top):
        head.files.look_in_subfolders()
    return layout_with_known_header(head) or layout_by_content(head)


def _tells_where_its_file_is(head: Head, line: str) -> bool:
    cells = [cell for delimiter in DELIMITERS + AFTER_ID for cell in trimmed_cells(line, delimiter)]
    return any(cell in head.files or (is_audio(cell) and ("/" in cell or "\\" in cell)) for cell in cells)
