"""The migration of outputs from the releases that wrote no sidecar, and marked each file in its content instead.

Each function takes a file's location. It returns the inputs to record if such a release wrote the file, and otherwise
None. Where the inputs cannot be recovered they are empty, so the first run may replace the file, as those releases did.
"""

import os
import pickletools
import re
import zipfile
from collections.abc import Collection
from posixpath import basename, dirname

import xxhash

from vocoderlib.utils.files import has_format_stamp
from vocoderlib.utils.locations import exists
from vocoderlib.utils.watched_file import WatchedFile

Inputs = Collection[str] | None
_CARD_SEAL = "\n<!-- vocoderlib checksum "
_MANIFEST_SEAL_BYTES = 33
_PEEK_BYTES = 2**14
_TABLE_COLUMNS = ["corpus", "path", "status", "findings", "seconds"]
_RUN_JSON_KEYS = {"config.json": "corpora", "history.json": "phases", "evaluation.json": "format_version"}


def _adopt_if(is_marked: object) -> Inputs:
    return () if is_marked else None


def _read_head(location: str, size: int = _PEEK_BYTES) -> bytes:
    with WatchedFile(location) as file:
        return file.read(size)


def _read_tail(location: str, size: int = _PEEK_BYTES) -> bytes:
    with WatchedFile(location) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
        return file.read()


def adopt_wav(location: str) -> Inputs:
    return _adopt_if(re.search(rb"(?s)LIST....INFOISFT....vocoderlib\b", _read_tail(location, 256)))


def adopt_report(location: str) -> Inputs:
    head = _read_head(location)
    policy = b"default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
    return _adopt_if(head.lstrip().startswith(b"<!doctype html>") and policy in head)


def adopt_manifest(location: str) -> Inputs:
    """Its last line ends in 32 spaces and tabs, which spell the checksum of the rest in binary."""
    digest = xxhash.xxh32()
    with WatchedFile(location) as file:
        remaining = file.seek(0, os.SEEK_END) - _MANIFEST_SEAL_BYTES
        file.seek(0)
        while remaining > 0 and (chunk := file.read(min(remaining, 2**20))):
            digest.update(chunk)
            remaining -= len(chunk)
        seal = f"{digest.intdigest():032b}\n".encode().translate(bytes.maketrans(b"01", b" \t"))
        return _adopt_if(file.read() == seal)


def adopt_table(location: str) -> Inputs:
    """Of `check --table`. A spreadsheet or pandas saves either format differently."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(location)
    except pa.ArrowException:
        header = ",".join(f'"{name}"' for name in [*_TABLE_COLUMNS, "source_rate"]).encode()
        return _adopt_if(_read_head(location, len(header)) == header)
    has_columns = schema.names[: len(_TABLE_COLUMNS)] == _TABLE_COLUMNS
    return _adopt_if(has_columns and list(schema.metadata or ()) == [b"format_version"])


def adopt_export(location: str) -> Inputs:
    """Any file of an export, in any format."""
    name, config = basename(location), f"{dirname(location)}/config.json"
    if name == "README.md":
        card = _read_head(location, -1).decode(errors="replace")
        text, seal, checksum = card.partition(_CARD_SEAL)
        is_unedited = checksum == f"{xxhash.xxh3_64_hexdigest(text.encode())} -->\n" if seal else card.endswith("```\n")
        return _adopt_if(card.startswith("---\nlibrary_name: vocoderlib\n") and is_unedited)
    if name == "config.json":
        head = _read_head(location)
        return _adopt_if(head.startswith(b'{\n "format_version": 1,\n "model": {') or b'"vocoderlib_mel"' in head)
    if name.endswith(".onnx"):
        return _adopt_if(re.search(rb'(?s)vocoderlib.{1,4}\{"format_version"', _read_tail(location)))
    if name == "model.safetensors":
        return _adopt_if(b'"__metadata__":{"vocoderlib"' in _read_head(location))
    return _adopt_if(name == "g_00000000" and exists(config) and b'"vocoderlib_mel"' in _read_head(config))


def adopt_run_file(location: str) -> Inputs:
    """One at the top of a work directory."""
    if key := _RUN_JSON_KEYS.get(basename(location)):
        return _adopt_if(has_format_stamp(location, key))
    return _adopt_if(_read_head(location).replace(b'"', b"").startswith(b"corpus,manifest,line"))


def adopt_checkpoint(location: str) -> Inputs:
    """A renamed copy is the user's: the step inside it is not the one in its name. The pickle is only disassembled."""
    if not (name := re.fullmatch(r"step-(\d{9})\.(ckpt|damaged)", basename(location))):
        return None
    try:
        with zipfile.ZipFile(location) as archive:
            pickle = archive.read(next(member for member in archive.namelist() if member.endswith("/data.pkl")))
        values = (value for opcode, value, _ in pickletools.genops(pickle) if "PUT" not in opcode.name)
        return _adopt_if("step" in values and next(values) == int(name[1]))
    except (zipfile.BadZipFile, StopIteration, ValueError):  # it is damaged, which the trainer reports
        return ()


def adopt_sample(location: str) -> Inputs:
    return _adopt_if(re.search(r"/samples/(reference|epoch_\d+)/", location))
