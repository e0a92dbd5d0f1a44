"""Lengths and tables as people read them."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vocoderlib.utils.redaction import printable

if TYPE_CHECKING:
    from rich.table import Table

_UNLIMITED = 10**6  # columns and lines: rich wraps or cuts what does not fit its console


def length_text(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.2f} h"
    if seconds >= 60:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.1f} s"


def size_text(size: int) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def table_text(rows: list[dict[str, str]]) -> str:
    """Indented columns, under the keys of the first row."""
    from rich.table import Table

    header = list(rows[0])
    table = Table.grid(padding=(0, 0, 0, 2), collapse_padding=False, pad_edge=True)
    return _rendered(table, [header, *(row.values() for row in rows)])


def fields_text(fields: dict[str, str]) -> str:
    """A line for each name, with the values in a column."""
    from rich.table import Table

    return _rendered(Table.grid(padding=(0, 2)), fields.items())


def show_table(title: str, rows: list[dict[str, str]]) -> None:
    """Log rows as aligned text. Handlers that can draw a table find them under `table` on the record."""
    if rows:
        logging.getLogger("vocoderlib").info("%s\n%s", title, table_text(rows), extra={"table": (title, rows)})


def _rendered(table: "Table", rows: Iterable[Iterable[str]]) -> str:
    """Plain text, the same on a terminal, in a pipe and in a log."""
    from rich.console import Console
    from rich.text import Text

    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # rich would read markup in a str
    console = Console(width=_UNLIMITED, height=_UNLIMITED)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
