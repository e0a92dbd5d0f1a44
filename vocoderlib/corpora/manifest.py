"""What every format is given, a `Manifest`, and the table of clips that it gives back."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from posixpath import basename, dirname
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.config.data import Source
from vocoderlib.corpora.text import read_opening
from vocoderlib.utils.columns import BATCH_ROWS, LABEL, repeated
from vocoderlib.utils.locations import is_folder, is_url

SCHEMA = pa.schema({
    "manifest": LABEL,
    "line": pa.int32(),
    "path": pa.large_string(),
    "offset": pa.float64(),  # null: the clip is the whole file
    "duration": pa.float64(),
    "channel": pa.int32(),
    "speaker": pa.string(),
    "recording": pa.string(),  # joins clips that are one recording though their files differ
    "mel": pa.string(),
    "container": pa.string(),  # "tar", "parquet" or "cut", for audio that is not a file of its own
    "member": pa.string(),  # its name in the tar, its Parquet column, or its cut's id
    "position": pa.int64(),  # its byte in the tar, or its Parquet row
    "size": pa.int64(),
    "cut": pa.large_string(),  # JSON for Lhotse to load
    "code": pa.string(),  # set, with a message, on a row that is rejected
    "message": pa.string(),
})  # fmt: skip
OWN_FIELDS = pa.field("fields", pa.large_string())
"""Read only on request: a JSON object of what else the row held, such as its text. Null if there was no such row."""
ORIGIN_COLUMNS = ["manifest", "line", "member", "offset", "speaker"]
"""Those by which a table for users tells where a clip came from."""
TIME_DECIMALS = 6  # of a second in a manifest that we write, which tells every sample from the next
_ABSOLUTE = re.compile(r"^([A-Za-z][A-Za-z0-9+]*:)?[/\\]")
Row = dict[str, Any]


def batched[Item](items: Iterable[Item], size: int = BATCH_ROWS) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def rejection(code: str, message: str, **row: Any) -> Row:
    return {"code": code, "message": message, **row}


@dataclass(frozen=True)
class Manifest:
    """A file or folder to read, and the user's options for it."""

    location: str
    source: Source
    one_of_many: bool = False
    """Among several folders, each one's name tells its speaker."""
    with_fields: bool = False
    """Whether each row's own fields are wanted. A reader gives them as a dict, under `fields`."""

    @property
    def name(self) -> str:
        """The last part of the location, in lower case."""
        return basename(self.location).lower()

    @cached_property
    def is_folder(self) -> bool:
        return is_folder(self.location)

    @cached_property
    def opening(self) -> str:
        """The start of the file as text. It is read once, however many formats look at it."""
        return read_opening(self.location)

    @cached_property
    def time_units(self) -> dict[str, str]:
        """The units that were worked out for fields whose names state none. Every batch of rows gets the same."""
        return {}

    @property
    def audio_dir(self) -> str:
        return (self.source.audio_dir or dirname(self.location)).rstrip("/")

    def resolve(self, paths: pa.Array) -> pa.Array:
        """Remap prefixes, and start relative paths at `audio_dir`. The current folder plays no part."""
        paths = pc.replace_substring(pc.utf8_trim_whitespace(paths), "\\", "/")
        remapped = paths
        for old in sorted(self.source.remap, key=len):  # the longest prefix wins
            prefix = old.replace("\\", "/").rstrip("/") + "/"
            moved = pc.utf8_replace_slice(paths, 0, len(prefix), self.source.remap[old].rstrip("/") + "/")
            remapped = pc.if_else(pc.starts_with(paths, prefix), moved, remapped)
        paths = pc.if_else(pc.starts_with(remapped, "./"), pc.utf8_replace_slice(remapped, 0, 2, ""), remapped)
        absolute = pc.match_substring_regex(paths, _ABSOLUTE.pattern)
        return pc.if_else(absolute, paths, pc.utf8_replace_slice(paths, 0, 0, self.audio_dir + "/"))

    def resolve_one(self, path: str) -> str:
        return str(self.resolve(pa.array([path]))[0].as_py())

    def table(self, count: int, **columns: Any) -> pa.Table:
        """Fill in the columns that a reader left out."""
        if self.source.channel is not None and "channel" not in columns:
            columns["channel"] = np.full(count, self.source.channel)
        columns["manifest"] = repeated(self.location, count)
        arrays = [
            _column(columns[field.name], field.type) if field.name in columns else pa.nulls(count, field.type)
            for field in SCHEMA
        ]
        table = pa.table(arrays, schema=SCHEMA)
        if not self.with_fields:
            return table
        texts = map(_as_json, columns.get("fields", [None] * count))
        return table.append_column(OWN_FIELDS, pa.array(texts, OWN_FIELDS.type))

    def tables(self, rows: Iterable[Row]) -> Iterator[pa.Table]:
        """From rows whose paths are already resolved."""
        for batch in batched(rows):
            columns = {name: [row.get(name) for row in batch] for name in set().union(*batch)}
            yield self.table(len(batch), **columns)


def _column(values: Any, kind: pa.DataType) -> pa.Array:
    return values.cast(kind) if isinstance(values, pa.Array) else pa.array(values, kind)


def _as_json(fields: Row | str | None) -> str | None:
    """Values that JSON has no type for, such as Parquet's dates, become text."""
    return json.dumps(fields, default=str) if isinstance(fields, dict) else fields


def is_absolute(path: str) -> bool:
    return bool(_ABSOLUTE.match(path))


def is_command(source: str) -> bool:
    return source.startswith("pipe:") or source.rstrip().endswith("|") or (is_url(source) and "::" in source)


def refused_command(command: str, **row: Any) -> Row:
    """Only the program is named: its arguments may hold a password."""
    program = re.search(r"(?:^|[\s:])([\w./-]+)(?=[\s:|]|$)", command.removeprefix("pipe:")[:500])
    message = (
        f"the source is a command or a chained address ({program[1] if program else ''} ...), "
        "and those are never run. Run it once yourself, save the audio, and list that file"
    )
    return rejection("command_source", message, **row)


def clip_names(clips: pa.Table) -> pa.ChunkedArray:
    """A clip's file, and its name within that if it is a container."""
    member = clips["member"].cast(pa.large_string())
    slash = pa.scalar("/", pa.large_string())
    path_and_member = pc.binary_join_element_wise(clips["path"], member, slash)  # null where there is no member
    return pc.coalesce(path_and_member, clips["path"])
