"""Lists that begin with the folder that their paths start at, as fairseq's do."""

import os
import re

from vocoderlib.corpora.tables.cells import DELIMITERS
from vocoderlib.corpora.tables.layout import Head, Layout
from vocoderlib.corpora.tables.naming import name_columns
from vocoderlib.utils.locations import exists, is_audio, is_url

_ROOTED = re.compile(r"[/\\~]|\.\.?([/\\]|$)|[A-Za-z][A-Za-z0-9+]*:[/\\]")


def layout_with_root(head: Head) -> Layout | None:
    """A folder on a line of its own, then for each file its path from there, and usually its length in samples."""
    delimiter = max(DELIMITERS, key=lambda each: sum(head.names_audio(cells[0]) for cells in head.top_cells(each)))
    rows = head.top_cells(delimiter)
    start = next((index for index, cells in enumerate(rows) if head.names_audio(cells[0])), 0)
    if not start or not is_audio(rows[start][0]) or len(rows[start - 1]) > 1:
        return None
    name, *rest = rows[start]
    lines_above = [cells[0] for cells in rows[:start] if len(cells) == 1]
    root = next((line for line in lines_above if _ROOTED.match(line) or _holds_the_file(head, line, name)), None)
    if root is None:
        return None
    has_length = len(rest) == 1 and rest[0].isdecimal()
    columns = [head.path_name, ""] if has_length else name_columns(head, start, delimiter, 0)
    return Layout(start, delimiter, columns, root=_root_to_use(head, root, name))


def _holds_the_file(head: Head, line: str, name: str) -> bool:
    """Whether the line is a relative root, and not a title or the name of the only column."""
    if not re.fullmatch(r"[\w ./\\-]{1,80}", line) or name in head.files:
        return False
    return exists(head.manifest.resolve_one(f"{line}/{name}"))


def _root_to_use(head: Head, root: str, name: str) -> str:
    """`audio_dir` overrides the root, and so does a list that has moved together with its audio."""
    root = os.path.expanduser(root).rstrip("/\\") + "/"
    rooted = head.manifest.resolve_one(root + name)
    if head.manifest.source.audio_dir:
        return root if not _ROOTED.match(root) and exists(rooted) else ""
    beside = head.manifest.resolve_one(head.files.find(name)[0])
    if not exists(beside):
        return root
    if is_url(rooted) or not os.path.exists(rooted):
        return ""
    return "" if os.path.realpath(rooted) == os.path.realpath(beside) else root
