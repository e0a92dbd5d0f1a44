"""metrics.csv: one row a step, each step once."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from vocoderlib.utils.files import atomic_file

Row = dict[str, float]


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns = ["step"]
        if path.exists() and path.stat().st_size:
            with path.open() as file:
                self._columns = file.readline().strip().split(",")

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which a resume or a rollback will make again."""
        self._rewrite(step)

    def _rewrite(self, last_step: int, new_columns: Sequence[str] = ()) -> None:
        self._columns += new_columns
        empty_cells = b"," * len(new_columns)
        self._path.touch()
        with self._path.open("rb") as old, atomic_file(self._path) as new:
            old.readline()
            new.write(",".join(self._columns).encode() + b"\n")
            for step, line in _whole_rows(old):
                if step > last_step:
                    break
                new.write(line.removesuffix(b"\n") + empty_cells + b"\n")

    def append(self, rows: list[Row]) -> None:
        names = dict.fromkeys(name for row in rows for name in row)
        if new_columns := [name for name in names if name not in self._columns]:
            self._rewrite(int(rows[0]["step"]) - 1, new_columns)
        with self._path.open("a") as file:
            for row in rows:
                file.write(",".join(_text(row.get(name)) for name in self._columns) + "\n")

    def pop_row(self, step: int) -> Row:
        """Remove a step's row and give it, so that a validation that was put off can join it."""
        row: Row = {"step": step}
        with self._path.open() as file:
            for line in file:
                if line.startswith(f"{step},"):
                    cells = zip(self._columns[1:], line.strip().split(",")[1:], strict=False)
                    row |= {name: float(cell) for name, cell in cells if cell}
        self.rewind(step - 1)
        return row

    def sync(self) -> None:
        with self._path.open("a") as file:
            os.fsync(file.fileno())


def copy_rows_after(last_step: int, source: Path, new: IO[bytes]) -> None:
    """Keep elsewhere the rows that a rewind to `last_step` would drop."""
    with source.open("rb") as old:
        new.write(old.readline())
        new.writelines(line for step, line in _whole_rows(old) if step > last_step)


def _whole_rows(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each further line with its step, up to any that a crash left torn."""
    for line in file:
        step = line.partition(b",")[0]
        if not (step.isdigit() and line.endswith(b"\n")):
            return
        yield int(step), line


def _text(value: float | None) -> str:
    if value is None:
        return ""
    return str(int(value)) if float(value).is_integer() else f"{value:.6g}"


class Means:
    """Means of the finite values of each metric."""

    def __init__(self) -> None:
        self._sums = defaultdict[str, float](float)
        self._counts = Counter[str]()

    def add(self, row: Row) -> None:
        for name, value in row.items():
            if math.isfinite(value):
                self._sums[name] += value
                self._counts[name] += 1

    def take(self) -> Row:
        """Give the means, and start again."""
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        return means
