"""Parquet files that carry checksums and the format version."""

import io
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from vocoderlib.utils.files import FORMAT_VERSION, atomic_file, check_format_version


def write_parquet(file: IO[bytes], table: pa.Table, **metadata: object) -> None:
    stamped = {key: str(value) for key, value in {"format_version": FORMAT_VERSION, **metadata}.items()}
    pq.write_table(table.replace_schema_metadata(stamped), file, row_group_size=2**16, write_page_checksum=True)


def write_table(path: Path, table: pa.Table, **metadata: object) -> None:
    with atomic_file(path) as file:
        write_parquet(file, table, **metadata)


def table_bytes(table: pa.Table) -> bytes:
    content = io.BytesIO()
    write_parquet(content, table)
    return content.getvalue()


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        check_format_version(int(file.schema_arrow.metadata[b"format_version"]), path)
        return file.read(columns)
