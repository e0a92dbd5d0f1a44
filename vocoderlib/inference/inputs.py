"""Finding the inputs that a command names, and naming their outputs."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from vocoderlib.audio.decode import Row
from vocoderlib.corpora.folders import list_files
from vocoderlib.errors import DataError
from vocoderlib.outputs.single_file import compute_input_digest


def files_at(location: str, suffixes: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Those that have one of the suffixes, as absolute paths; and the names of all that a folder holds."""
    if not os.path.isdir(location):
        return [os.path.abspath(location)] if location.lower().endswith(suffixes) else [], []
    names = list_files(location)
    return [os.path.abspath(f"{location}/{name}") for name in names if name.lower().endswith(suffixes)], names


def check_any(count: int, locations: list[str]) -> None:
    if not count:
        raise DataError(f"{', '.join(locations) or 'No input was given'}: there is nothing to work on. Check the path.")


def output_stems(places: Iterable[tuple[str | None, str | None]]) -> list[str]:
    """From each input's path and member: its own stem. Where two would clash, all keep their folders.

    Segments of one file are numbered.
    """
    paths = [PurePosixPath(path or "", *(member or "").replace("..", "_").split("/")) for path, member in places]
    stems = [path.stem for path in paths]
    if len(set(stems)) < len(stems):
        root = os.path.commonpath([str(PurePosixPath("/", path).parent) for path in paths])
        stems = [os.path.relpath(PurePosixPath("/", path).parent / path.stem, root) for path in paths]
    counts, seen = Counter(stems), Counter[str]()
    for index, stem in enumerate(stems):
        if counts[stem] > 1:
            seen[stem] += 1
            while f"{stem}~{seen[stem]}" in counts:  # another file's own name
                seen[stem] += 1
            stems[index] = f"{stem}~{seen[stem]}"
    return stems


def failure_message(failed: int, total: int, folder: Path) -> str:
    others = f" The others are in {folder}." if failed < total else ""
    return f"{failed:,} of {total:,} inputs failed.{others}"


def about(row: Row, error: str) -> str:
    """The error, with the place of its input."""
    if row.get("code"):
        return f"{row['manifest']}:{row['line']}: {row['message']}."
    line = f"{row['manifest']}:{row['line']}: " if row.get("line") else ""
    return line + (error if error.startswith(row["path"]) else f"{row['path']}: {error}")


def identify_input(row: Row) -> str:
    """Return the digest by which a sidecar knows the clip or file of `row`. An edit of its audio keeps it."""
    parquet_row = row["position"] if row.get("container") == "parquet" else None  # in a tar it is a byte, which moves
    segment = None if row.get("offset") is None else (row["offset"], row["duration"])
    location = row.get("named_as") or row["path"] or ""
    return compute_input_digest(location, row.get("member"), parquet_row, segment, row.get("channel"))
