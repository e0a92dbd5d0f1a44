"""Splitting a line into cells."""

import csv

DELIMITERS = "|\t;,"
AFTER_ID = ": "
"""These only part an id from its transcript, as in JSUT and LibriSpeech. Nothing in such a line is quoted."""


def strict_cells(line: str, delimiter: str) -> list[str] | None:
    """None if the quotes do not pair up."""
    if delimiter in AFTER_ID:
        return line.strip().split(delimiter, 1)
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        return None


def loose_cells(line: str, delimiter: str) -> list[str]:
    return strict_cells(line, delimiter) or [cell.strip().strip('"') for cell in line.split(delimiter)]


def trimmed_cells(line: str, delimiter: str) -> list[str]:
    """Without white space around the cells, and without empty ones at the end."""
    cells = [cell.strip() for cell in loose_cells(line, delimiter)]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells
